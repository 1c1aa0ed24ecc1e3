//! Entries that no result depends on, so any may be lost: notes for later builds, cached digests
//! and logs.

use std::io;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::bucket::Bucket;
use crate::{Digest, Key, Store, record};

impl Store {
    /// Reads the note under `key`. Notes carry no type, so all keys with one purpose must use the
    /// same `T`.
    pub fn note<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        let path = self.entry(Bucket::Notes, key.digest());
        let (_, note) = record::read(&path).ok()?;
        self.mark_used(&path);
        Some(note)
    }

    pub fn set_note(&self, key: Key, note: &impl Serialize) {
        let path = self.entry(Bucket::Notes, key.digest());
        let _ = self
            .create()
            .and_then(|()| record::encode(note))
            .and_then(|(_, bytes)| self.write(&path, &bytes));
    }

    /// Saves the digests of the files that this request hashed, so that later ones need not hash them.
    pub fn save_stamps(&self) {
        if self.root().exists() {
            self.files().save(|path, bytes| self.write(path, bytes));
        }
    }

    pub fn save_log(&self, name: &str, text: &[u8]) -> io::Result<PathBuf> {
        let digest = Digest::of(text).to_string();
        let path = self.bucket(Bucket::Logs).join(format!("{name}-{}.log", &digest[..12]));
        self.write(&path, text).map(|()| path)
    }
}
