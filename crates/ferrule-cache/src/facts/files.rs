//! Hashes files, and caches each digest with the file's stamp so that an unchanged file is not read
//! again. The cache is saved as one record for each folder.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use ferrule_sys::lock;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{FileHeader, Note, ProgramHeader};
use object::{Endianness, ReadCache};
use serde::{Deserialize, Serialize};

use crate::{Digest, FileId, FileKind, Key, Moment, Stamp, file_io, os, record};

/// Shared libraries of this size or more are identified by their build ID and not hashed, because
/// torch's take over a gigabyte.
const LARGE_LIBRARY: u64 = 16 << 20;
const TRUST_STAMPS_FROM: u64 = 32 << 20;
/// A folder's digests are saved only if its files total this many bytes. Below that, hashing them
/// again is as quick as reading the record.
const WORTH_SAVING: u64 = 64 << 10;
/// The size limit for a source or header, which is read into memory. The largest amalgamations are
/// a tenth of this.
pub const LARGEST_SOURCE: u64 = 256 << 20;

/// The digests of the stored files that this process has hashed itself. Only use `try_lock` on it:
/// after a fork, the mutex may belong to a thread that no longer exists.
static VERIFIED: LazyLock<Mutex<HashMap<Stamp, Digest>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Method {
    Whole,
    BuildId,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CachedDigest {
    pub stamp: Stamp,
    method: Method,
    digest: Digest,
}

struct Folder {
    known: HashMap<OsString, CachedDigest>,
    unsaved: bool,
}

pub struct Files {
    bucket: PathBuf,
    folders: Mutex<HashMap<OsString, Folder>>,
    /// Each state in which this request has seen a file, the earliest first.
    seen: Mutex<HashMap<FileId, Vec<(Stamp, Digest)>>>,
}

impl Files {
    pub(crate) fn new(bucket: PathBuf) -> Self {
        Self { bucket, folders: Mutex::default(), seen: Mutex::default() }
    }

    /// Identifies the content of an input, and gives the stamp that it had then.
    pub fn fingerprint(&self, path: &Path) -> io::Result<(Digest, Stamp)> {
        let stamp = regular_file(path)?;
        let is_library = || path.file_name().is_some_and(|it| it.to_string_lossy().contains(".so"));
        let is_large_library = stamp.size >= LARGE_LIBRARY && is_library();
        let method = if is_large_library { Method::BuildId } else { Method::Whole };
        let (digest, after) = self.hash(path, stamp, method)?;
        if after == stamp {
            self.note_seen(stamp, digest);
        }
        Ok((digest, after))
    }

    /// The stamp and digest that this request last saw for `file`, among those that predate
    /// `moment`.
    pub(crate) fn seen_before(&self, file: FileId, moment: Moment) -> Option<(Stamp, Digest)> {
        let seen = lock(&self.seen);
        seen.get(&file)?.iter().rfind(|(stamp, _)| !stamp.changed_since(moment)).copied()
    }

    fn note_seen(&self, stamp: Stamp, digest: Digest) {
        let mut seen = lock(&self.seen);
        let states = seen.entry(stamp.id).or_default();
        if states.last() != Some(&(stamp, digest)) {
            states.push((stamp, digest));
        }
    }

    /// The digest of the whole file, even if it is a large library.
    pub(crate) fn digest(&self, path: &Path) -> io::Result<Digest> {
        Ok(self.hash(path, regular_file(path)?, Method::Whole)?.0)
    }

    /// Like `digest`, but each process hashes a small file once whatever its stamp says. That
    /// catches damage which leaves the stamp unchanged.
    pub(crate) fn verify(&self, path: &Path) -> io::Result<Digest> {
        let before = regular_file(path)?;
        if before.size >= TRUST_STAMPS_FROM {
            return self.digest(path);
        }
        if let Some(digest) = verified(before) {
            return Ok(digest);
        }
        let (was_settled, file) = (before.is_settled(), file_io::open_regular(path)?);
        let digest = Digest::of_reader(&file)?;
        if was_settled
            && os::stamp_of_open(&file)? == before
            && let Ok(mut all) = VERIFIED.try_lock()
        {
            all.insert(before, digest);
        }
        Ok(digest)
    }

    /// Reads a file whole, and gives its digest and the stamp that it had once read.
    pub fn read(&self, path: &Path) -> io::Result<(Vec<u8>, Digest, Stamp)> {
        let before = regular_file(path)?;
        let was_settled = before.is_settled();
        let mut file = fs_err::File::open(path)?;
        let bytes = file_io::read_whole(&mut file, LARGEST_SOURCE)?;
        let (digest, stamp) = (Digest::of(&bytes), os::stamp_of_open(&file)?);
        if stamp == before {
            self.note_seen(stamp, digest);
            if was_settled {
                self.remember(path, CachedDigest { stamp, method: Method::Whole, digest });
            }
        }
        Ok((bytes, digest, stamp))
    }

    fn hash(&self, path: &Path, before: Stamp, method: Method) -> io::Result<(Digest, Stamp)> {
        if let Some(digest) = verified(before).filter(|_| method == Method::Whole) {
            return Ok((digest, before));
        }
        if let Some(known) = self.known(path).filter(|it| it.stamp == before && it.method == method)
        {
            return Ok((known.digest, before));
        }
        let was_settled = before.is_settled();
        let mut file = fs_err::File::open(path)?;
        let shortcut = (method == Method::BuildId).then(|| by_build_id(file.file(), before.size));
        let digest = match shortcut.flatten() {
            Some(digest) => digest,
            None => file.rewind().and_then(|()| Digest::of_reader(&file))?,
        };
        let stamp = os::stamp_of_open(&file)?;
        if was_settled && stamp == before {
            self.remember(path, CachedDigest { stamp, method, digest });
        }
        Ok((digest, stamp))
    }

    pub(crate) fn known(&self, path: &Path) -> Option<CachedDigest> {
        self.with_folder(path, |folder, name| folder.known.get(name).copied())
    }

    fn remember(&self, path: &Path, known: CachedDigest) {
        self.with_folder(path, |folder, name| {
            let old = folder.known.insert(name.into(), known);
            folder.unsaved |=
                old.is_none_or(|it| (it.stamp, it.digest) != (known.stamp, known.digest));
        });
    }

    fn with_folder<T>(&self, path: &Path, act: impl FnOnce(&mut Folder, &OsStr) -> T) -> T {
        let parent = path.parent().unwrap_or(path).as_os_str();
        let mut folders = lock(&self.folders);
        let folder = folders.entry(parent.into()).or_insert_with_key(|parent| {
            let known = record::read(&self.record_path(parent)).map(|(_, known)| known);
            Folder { known: known.unwrap_or_default(), unsaved: false }
        });
        act(folder, path.file_name().unwrap_or_default())
    }

    /// Passes each folder's record to `write`, if it has changed and is worth keeping.
    pub(crate) fn save(&self, write: impl Fn(&Path, &[u8]) -> io::Result<()>) {
        let mut folders = lock(&self.folders);
        for (path, folder) in folders.iter_mut().filter(|(_, folder)| folder.unsaved) {
            let size: u64 = folder.known.values().map(|known| known.stamp.size).sum();
            if size >= WORTH_SAVING
                && let Ok((_, bytes)) = record::encode(&folder.known)
            {
                folder.unsaved = write(&self.record_path(path), &bytes).is_err();
            }
        }
    }

    fn record_path(&self, folder: &OsStr) -> PathBuf {
        self.bucket.join(Digest::of(folder.as_encoded_bytes()).to_string())
    }
}

fn verified(stamp: Stamp) -> Option<Digest> {
    VERIFIED.try_lock().ok()?.get(&stamp).copied()
}

/// The stamp of a regular file. Pipes and devices are refused, since a read would drain them or
/// hang.
fn regular_file(path: &Path) -> io::Result<Stamp> {
    let stamp = Stamp::at(path)?;
    if stamp.kind != FileKind::Regular {
        return Err(file_io::not_regular(path));
    }
    Ok(stamp)
}

fn by_build_id(file: &std::fs::File, size: u64) -> Option<Digest> {
    // Read only the program headers. A full parse would load tens of megabytes of symbol tables.
    let reader = &ReadCache::new(file);
    let header = FileHeader64::<Endianness>::parse(reader).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, reader).ok()?.iter();
    let notes = segments.filter_map(|it| it.notes(endian, reader).ok()?).flatten();
    let is_id =
        |note: &Note<_>| note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID;
    let id = notes.map_while(Result::ok).find(is_id)?.desc();
    Some(
        Key::builder("build id")
            .bytes("id", id)
            .bytes("size", &size.to_le_bytes())
            .finish()
            .digest(),
    )
}
