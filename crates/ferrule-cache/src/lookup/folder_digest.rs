//! One digest over the stamps of some files in a folder, or over the folder's listing.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::hash::{Hash, Hasher};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::facts::inputs::{listing, listing_of};
use crate::{Digest, Stamp, os};

#[derive(Serialize, Deserialize)]
pub(crate) struct FolderDigest {
    folder: OsString,
    subject: Subject,
    digest: Digest,
}

#[derive(Serialize, Deserialize)]
enum Subject {
    /// The stamps of these names in the folder. A NUL follows each name.
    Stamps(String),
    Listing,
}

impl FolderDigest {
    /// Digests the stamps of `names`, or gives `None` if one is too new to be relied on.
    pub fn stamps(folder: &OsStr, names: impl IntoIterator<Item: AsRef<str>>) -> Option<Self> {
        let names: String = names.into_iter().map(|it| format!("{}\0", it.as_ref())).collect();
        let mut is_settled = true;
        let digest = digest_of(folder.as_ref(), &names, |stamp| is_settled &= stamp.is_settled());
        is_settled.then(|| Self { folder: folder.into(), subject: Subject::Stamps(names), digest })
    }

    pub fn listing(folder: &OsStr, entries: &BTreeSet<OsString>) -> Self {
        Self { folder: folder.into(), subject: Subject::Listing, digest: listing_of(entries) }
    }

    pub fn holds(&self) -> bool {
        let folder = Path::new(&self.folder);
        match &self.subject {
            Subject::Stamps(names) => digest_of(folder, names, |_| {}) == self.digest,
            Subject::Listing => listing(folder).is_ok_and(|found| found == self.digest),
        }
    }

    /// An estimate of how many files `holds` looks at.
    pub fn rough_count(&self) -> usize {
        if let Subject::Stamps(names) = &self.subject { names.len() / 16 } else { 1 }
    }
}

fn digest_of(folder: &Path, names: &str, mut inspect: impl FnMut(&Stamp)) -> Digest {
    let mut bytes = Bytes(Vec::with_capacity(names.len() * 8));
    let names = names.split_terminator('\0');
    // Open the folder only for three names or more, since opening and closing it cost two calls.
    let stamp_in = names.clone().nth(2).map(|_| os::stamps_in(folder));
    for name in names {
        let stamp = match &stamp_in {
            Some(stamp_in) => stamp_in(name),
            None => Stamp::at(&folder.join(name)).ok(),
        };
        stamp.inspect(&mut inspect).hash(&mut bytes);
    }
    Digest::of(&bytes.0)
}

/// Collects what would be hashed, for a stronger hash than `Hasher`'s 64 bits.
struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}
