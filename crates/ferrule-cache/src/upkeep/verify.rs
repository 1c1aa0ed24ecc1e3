//! Checks a whole store against its digests.

use std::path::{Path, PathBuf};

use crate::file_io::entries;
use crate::record::{self, ReadError};
use crate::store::bucket::Bucket;
use crate::{Digest, Item, Store, open_regular};

impl Store {
    /// Checks an item against its digest by reading every byte, whatever its stamp. Sets the
    /// damaged files aside and gives their paths, or gives `None` if this kind of item has no
    /// digest.
    pub fn verify(&self, item: &Item) -> Option<Vec<PathBuf>> {
        let mut files = vec![item.path.clone()];
        match item.bucket {
            Bucket::Artifacts(_) if item.path.is_dir() => {
                files = entries(&item.path);
                files.retain(|file| differs(file, &item.digest_text()));
            }
            Bucket::Artifacts(_) => files.retain(|file| file.symlink_metadata().is_ok()),
            Bucket::FactSets => files.retain(|file| match record::read::<()>(file) {
                Ok((digest, ())) => digest.to_string() != item.digest_text(),
                Err(error) => error == ReadError::Damaged,
            }),
            Bucket::Manifests(_) | Bucket::Stamps | Bucket::Notes => {
                files.retain(|file| record::read::<()>(file) == Err(ReadError::Damaged));
            }
            _ => return None,
        }
        files.iter().for_each(|file| self.set_aside(file));
        Some(files)
    }
}

fn differs(file: &Path, digest: &str) -> bool {
    match open_regular(file).and_then(Digest::of_reader) {
        Ok(found) => found.to_string() != digest,
        Err(error) => ReadError::from(error) == ReadError::Damaged,
    }
}
