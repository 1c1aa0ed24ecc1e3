//! Counts of events, which many processes add to without a lock.
//!
//! Each event appends a line with its kind, its reason, a count and a time, separated by tabs. No
//! result depends on them, so errors and damaged lines are ignored.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::store::bucket::Bucket;
use crate::{Store, os, read_at_most};

const FILE_NAME: &str = "counts";
/// A store's file of this size is replaced by its totals.
const SUMMED_FROM: u64 = 128 << 10;
const LARGEST_FILE: u64 = 256 << 20;

/// For each kind and reason, the number of events and their time in milliseconds.
#[derive(Debug, Default)]
pub struct Counts(pub BTreeMap<(String, String), (u64, u64)>);

impl Counts {
    pub fn one(kind: &str, reason: &str, milliseconds: u64) -> Self {
        Self([((kind.into(), reason.replace(['\t', '\n'], " ")), (1, milliseconds))].into())
    }

    pub fn read(file: &Path) -> Self {
        let (bytes, mut this) =
            (read_at_most(file, LARGEST_FILE).unwrap_or_default(), Self::default());
        for line in String::from_utf8_lossy(&bytes).lines() {
            if let [kind, reason, count, time] = Vec::from_iter(line.split('\t'))[..]
                && let (Ok(count), Ok(time)) = (count.parse(), time.parse())
            {
                let total = this.0.entry((kind.into(), reason.into())).or_default();
                *total = (total.0.saturating_add(count), total.1.saturating_add(time));
            }
        }
        this
    }

    /// Adds these counts to a file that exists, and gives its new size.
    pub fn append_to(&self, file: &Path) -> io::Result<u64> {
        let line = |((kind, reason), (count, time)): (&(String, String), &(u64, u64))| {
            format!("{kind}\t{reason}\t{count}\t{time}\n")
        };
        let mut file = os::open_options(true).append(true).open(file)?;
        // One write, so that the lines of two processes do not mix.
        file.write_all(String::from_iter(self.0.iter().map(line)).as_bytes())?;
        Ok(file.metadata()?.len())
    }
}

impl Store {
    pub fn counts(&self) -> Counts {
        Counts::read(&self.counts_file())
    }

    /// Adds to the counts, unless the store does not exist or cannot be written.
    pub fn count(&self, counts: &Counts) {
        if self.append_counts(counts).is_ok_and(|size| size >= SUMMED_FROM) {
            let _ = self.sum_counts();
        }
    }

    fn append_counts(&self, counts: &Counts) -> io::Result<u64> {
        let file = self.counts_file();
        counts.append_to(&file).or_else(|_| {
            let _ = fs_err::create_dir(self.bucket(Bucket::Usage));
            let _ = fs_err::File::create_new(&file);
            counts.append_to(&file)
        })
    }

    /// Takes the file away by a rename, so that only one process sums its lines.
    fn sum_counts(&self) -> io::Result<u64> {
        let taken = self.draft(&[])?.into_temp_path();
        fs_err::rename(self.counts_file(), &taken)?;
        self.append_counts(&Counts::read(&taken))
    }

    fn counts_file(&self) -> PathBuf {
        self.bucket(Bucket::Usage).join(FILE_NAME)
    }

    pub(crate) fn remove_counts(&self) {
        let _ = fs_err::remove_file(self.counts_file());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_stays_small_and_keeps_its_totals() {
        let folder = tempfile::tempdir().unwrap();
        let (store, reason) = (Store::open(folder.path().into()), "a\tb\n".repeat(100));
        (0..1000).for_each(|_| store.count(&Counts::one("hit", &reason, 3)));
        assert_eq!(Vec::from_iter(store.counts().0.into_values()), [(1000, 3000)]);
        assert!(store.counts_file().metadata().unwrap().len() < SUMMED_FROM);
    }
}
