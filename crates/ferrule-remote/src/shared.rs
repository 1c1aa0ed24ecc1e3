//! The remote cache that machines share. Results are downloaded into the local store, and used from
//! there.

use std::collections::HashSet;
use std::fmt;
use std::io::{self, BufReader, Read, Write};
use std::sync::Mutex;
use std::time::Duration;

use ferrule_cache::{Blob, Checker, Index, Key, Manifest, Miss, Roots, Workspace, open_regular};
use ferrule_sys::{Cancel, Env, Error, lock};
use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::Backend;
use crate::entry::{Entry, LARGEST_RECORD, Secret};
use crate::{Address, Failure, Keys, Timeouts};

pub const REMOTE_CACHE: &str = "FERRULE_REMOTE_CACHE";
const SECRET: &str = "FERRULE_REMOTE_SECRET";
const TRUST_NETWORK: &str = "FERRULE_REMOTE_TRUST_NETWORK";
/// The first part of every remote file's name. A new format must get another.
const VERSION: &str = "v1";
const RESULTS_PER_KEY: usize = 8;
/// The most that S3 takes in one request.
const LARGEST_ARTIFACT: u64 = 5 << 30;
const DEFAULT_TIMEOUTS: Timeouts = Timeouts { wait: Duration::from_secs(3), min_speed: 250_000.0 };

/// The results for one key, the newest first. Each comes with the size of its artifact.
type Results = Vec<(Manifest, u64)>;

pub struct SharedCache<'a> {
    backend: Backend<'a>,
    secret: Option<Secret>,
    keys: Keys,
    pub is_writable: bool,
    /// The blobs that this build has sent.
    sent: Mutex<HashSet<String>>,
}

impl<'a> SharedCache<'a> {
    /// The remote cache that the environment configures, if any. This makes no request.
    pub fn from_env(env: &Env, cancel: &'a Cancel) -> Result<Option<Self>, Error> {
        let Some(text) = env.get(REMOTE_CACHE) else { return Ok(None) };
        let wait = env.seconds("FERRULE_REMOTE_TIMEOUT")?.unwrap_or(DEFAULT_TIMEOUTS.wait);
        let timeouts = Timeouts { wait, ..DEFAULT_TIMEOUTS };
        let mut backend =
            Backend::new(&text.to_string_lossy(), REMOTE_CACHE, timeouts, env, cancel)?;
        // Trim the secret: one that was read from a file may end in a line break.
        let secret = env.unless_empty(SECRET)?;
        let secret = secret.map(|it| Secret::new(it.as_encoded_bytes().trim_ascii()));
        let keys = Keys::from_env(env)?;
        if secret.is_none() && !keys.checks_signatures() && !env.is_on(TRUST_NETWORK) {
            if backend.is_open_to_network() {
                return Err(Error::Invalid(format!(
                    "{REMOTE_CACHE} leads to `{}` over plain HTTP, so the network could supply any \
                     code: use https, set {SECRET} or FERRULE_TRUSTED_KEYS, or set \
                     {TRUST_NETWORK}=1 if you trust that network",
                    backend.base()
                )));
            }
            backend.refuse_redirects_to_plain_http();
        }
        Ok(Some(Self {
            backend,
            secret,
            keys,
            is_writable: env.is_on("FERRULE_REMOTE_WRITE"),
            sent: Mutex::default(),
        }))
    }

    /// Makes it go on however slow the server is.
    #[must_use]
    pub fn patient(mut self) -> Self {
        self.backend.is_patient = true;
        self
    }

    pub fn is_slow(&self) -> bool {
        self.backend.is_slow()
    }

    /// Downloads a result whose facts hold on this machine, and publishes it locally. If there is
    /// none, gives the reason why the newest result does not fit.
    pub fn fetch(
        &self,
        (index, key): (Index, Key),
        roots: &[&Roots],
        workspace: &Workspace,
    ) -> Result<Result<Manifest, Miss>, Failure> {
        let (store, mut misses) = (workspace.store, Vec::new());
        'results: for (manifest, size) in self.results(index, key, workspace)? {
            // Check the project's own files first. They often rule a result out, and need no
            // download.
            let mut verdict = Checker::new(store).check_own_files(&manifest.inputs, roots);
            for blob in manifest.blobs() {
                let is_list = matches!(blob, Blob::List(_));
                if !is_list {
                    verdict = verdict
                        .and_then(|()| Checker::new(store).check_all(&manifest.inputs, roots));
                }
                let limit = if is_list { LARGEST_RECORD } else { size.min(LARGEST_ARTIFACT) };
                // A blob may be gone, since a server deletes files without regard to the entries
                // that name them.
                if verdict.is_ok() && !self.download(&blob, limit, workspace)? {
                    verdict = Err(Miss::Removed);
                }
                if let Err(miss) = verdict {
                    misses.push(miss);
                    continue 'results;
                }
            }
            store.publish(index, key, &manifest)?;
            return Ok(Ok(manifest));
        }
        Ok(Err(misses.into_iter().next().unwrap_or(Miss::Unknown)))
    }

    /// Uploads a result: first its blobs, and then the entry that names them. If two machines write
    /// an entry at once, one result is lost, which only costs a compile. Gives `false` if the
    /// local store no longer has the blobs.
    pub fn share(
        &self,
        (index, key): (Index, Key),
        manifest: &Manifest,
        workspace: &Workspace,
    ) -> Result<bool, Failure> {
        let scratch = workspace.scratch()?;
        for blob in manifest.blobs().iter().filter(|blob| !lock(&self.sent).contains(&blob.name()))
        {
            let Some(path) = workspace.store.find_blob(blob) else { return Ok(false) };
            let draft = tempfile::tempfile_in(scratch.path())?;
            let mut encoder = ZlibEncoder::new(draft, Compression::new(3));
            io::copy(&mut open_regular(&path)?, &mut encoder)?;
            self.backend.put(&format!("{VERSION}/{}", blob.name()), &encoder.finish()?)?;
            lock(&self.sent).insert(blob.name());
        }
        let mut results = match self.results(index, key, workspace) {
            // Drop an entry that is damaged or wrongly signed, so that its results are never signed
            // again.
            Err(Failure::Wrong(_) | Failure::TooLarge(_)) => Vec::new(),
            results => results?,
        };
        results.retain(|(other, _)| other.inputs != manifest.inputs);
        results.truncate(RESULTS_PER_KEY - 1);
        let size = fs_err::metadata(workspace.store.path(&manifest.artifact))?.len();
        results.insert(0, (manifest.clone(), size));
        self.put_entry(&entry_name(index, key), key, &results, workspace).map(|()| true)
    }

    /// Reads a note: a record that only explains results, so that none depends on it.
    pub fn note<T: DeserializeOwned>(
        &self,
        key: Key,
        workspace: &Workspace,
    ) -> Result<Option<T>, Failure> {
        self.get_entry(&note_name(key), key, workspace)
    }

    pub fn set_note(
        &self,
        key: Key,
        note: &impl Serialize,
        workspace: &Workspace,
    ) -> Result<(), Failure> {
        self.put_entry(&note_name(key), key, note, workspace)
    }

    /// Tries a read, and also a write if this machine may write.
    pub fn check(&self, workspace: &Workspace) -> Result<(), Failure> {
        self.results(Index::Extensions, Key::builder("never stored").finish(), workspace)?;
        if matches!(self.backend.base(), Address::Local(folder) if !folder.is_dir()) {
            return Err(Failure::Absent);
        }
        if !self.is_writable {
            return Ok(());
        }
        let key = Key::builder("write test").finish();
        self.set_note(key, &(), workspace)?;
        self.note(key, workspace)?.ok_or(Failure::Wrong("it did not keep what was written".into()))
    }

    fn results(&self, index: Index, key: Key, workspace: &Workspace) -> Result<Results, Failure> {
        let results: Option<Results> = self.get_entry(&entry_name(index, key), key, workspace)?;
        Ok(results.into_iter().flatten().take(RESULTS_PER_KEY).collect())
    }

    fn get_entry<T: DeserializeOwned>(
        &self,
        name: &str,
        key: Key,
        workspace: &Workspace,
    ) -> Result<Option<T>, Failure> {
        let scratch = workspace.scratch()?;
        let found = self.backend.get(name, LARGEST_RECORD, scratch.path())?;
        let (Some(mut file), mut bytes) = (found, Vec::new()) else { return Ok(None) };
        file.read_to_end(&mut bytes)?;
        let entry = Entry::decode(&bytes, key, self.secret.as_ref(), &self.keys);
        Ok(Some(entry.map_err(Failure::Wrong)?.value))
    }

    fn put_entry(
        &self,
        name: &str,
        key: Key,
        value: &impl Serialize,
        workspace: &Workspace,
    ) -> Result<(), Failure> {
        let scratch = workspace.scratch()?;
        let mut file = tempfile::tempfile_in(scratch.path())?;
        file.write_all(&Entry { key, value }.encode(self.secret.as_ref(), &self.keys)?)?;
        self.backend.put(name, &file)
    }

    /// Downloads a blob unless the local store has it. Gives `false` if the remote cache lacks it.
    fn download(&self, blob: &Blob, limit: u64, workspace: &Workspace) -> Result<bool, Failure> {
        if workspace.store.find_blob(blob).is_some() {
            return Ok(true);
        }
        let scratch = workspace.scratch()?;
        // Allow for incompressible data, which zlib makes a little larger.
        let (name, packed_limit) = (format!("{VERSION}/{}", blob.name()), limit + limit / 8 + 1024);
        let Some(file) = self.backend.get(&name, packed_limit, scratch.path())? else {
            return Ok(false);
        };
        let received = workspace.receive(blob, ZlibDecoder::new(BufReader::new(file)), limit);
        received.map(|()| true).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData
            | io::ErrorKind::InvalidInput
            | io::ErrorKind::UnexpectedEof => {
                Failure::Wrong(format!("a file is damaged ({error})"))
            }
            _ => Failure::Local(error),
        })
    }
}

/// Shows the cache's address, without any secret.
impl fmt::Display for SharedCache<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.backend.base().fmt(formatter)
    }
}

fn entry_name(index: Index, key: Key) -> String {
    format!("{VERSION}/{}/{key}", if index == Index::Objects { "objects" } else { "extensions" })
}

fn note_name(key: Key) -> String {
    format!("{VERSION}/notes/{key}")
}
