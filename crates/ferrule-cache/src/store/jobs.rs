//! A list of running jobs that all processes share. An entry lasts only as long as its process.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::bucket::Bucket;
use crate::{Attempt, Key, Lock, Store, record};

pub struct Job {
    entry: PathBuf,
    _lock: Attempt,
}

impl Store {
    /// Lists a job as running until the result is dropped. No other job may use the same `key`.
    pub fn register_job(&self, key: Key, details: &impl Serialize) -> Job {
        let entry = self.bucket(Bucket::Jobs).join(key.to_string());
        let _lock = self.try_lock(key);
        let _ = record::encode(details).and_then(|(_, bytes)| self.write(&entry, &bytes));
        Job { entry, _lock }
    }

    pub fn running_jobs<T: DeserializeOwned>(&self) -> Vec<T> {
        let read = |entry: PathBuf| {
            let lock = Lock::try_at(self.bucket(Bucket::Locks).join(entry.file_name()?));
            if let Attempt::Acquired(_) = lock {
                let _ = fs_err::remove_file(&entry);
                return None;
            }
            Some(record::read(&entry).ok()?.1)
        };
        self.hexadecimal(Bucket::Jobs, &[64]).into_iter().filter_map(read).collect()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = fs_err::remove_file(&self.entry);
    }
}
