//! A manifest ties an artifact to the facts that it was built from. Publishing one makes it findable.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::file_io::entries;
use crate::store::bucket::Bucket;
use crate::{Artifact, Index, Inputs, Key, Store, record};

/// How many manifests a key keeps. It gains one for each state of its inputs, and the least
/// recently used are removed first.
const MANIFESTS_PER_KEY: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// One entry for each piece of work behind the artifact, each with roots of its own.
    pub inputs: Vec<Inputs>,
    pub artifact: Artifact,
    /// What an object's compiler printed, or an extension's encoded [`crate::PortableManifest`] and
    /// then what its compilers printed, or nothing. It is decoded only on demand, since few hits need it.
    pub attachment: Vec<u8>,
}

impl Manifest {
    pub fn new(inputs: Vec<Inputs>, artifact: Artifact) -> Self {
        Self { inputs, artifact, attachment: Vec::new() }
    }
}

impl Store {
    /// Makes a result findable under `key`. Store its artifact and fact lists first: a reader that
    /// sees the manifest must find all that it names.
    pub fn publish(&self, index: Index, key: Key, manifest: &Manifest) -> io::Result<()> {
        let folder = self.entry(Bucket::Manifests(index), key.digest());
        let (digest, bytes) = record::encode(manifest)?;
        manifest.inputs.iter().for_each(|inputs| self.renew(inputs));
        self.write(&folder.join(digest.to_string()), &bytes)?;
        for (rank, file) in newest_first(&folder).iter().enumerate() {
            // Remove any older manifest for the same inputs, so that a result that was rebuilt
            // cannot be served again.
            let is_replaced = |(found, old): (_, Manifest)| {
                let is_alike = index != Index::Imported || old.attachment == manifest.attachment;
                found != digest && old.inputs == manifest.inputs && is_alike
            };
            if rank >= MANIFESTS_PER_KEY || record::read(file).is_ok_and(is_replaced) {
                let _ = fs_err::remove_file(file);
            }
        }
        Ok(())
    }
}

/// The manifest files in one key's folder, the most recently used first.
pub(crate) fn newest_first(folder: &Path) -> Vec<PathBuf> {
    let mut files = entries(folder);
    files.retain(|file| file.file_name().is_some_and(|name| name.len() == 64));
    files.sort_by_cached_key(|file| Reverse(file.metadata().and_then(|it| it.modified()).ok()));
    files
}
