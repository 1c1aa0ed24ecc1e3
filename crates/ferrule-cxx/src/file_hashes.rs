//! Hashes the tokens that each file gave to a preprocessed text.
//!
//! Spacing and line markers are left out, because they differ with whether a macro came from a
//! system header.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use crate::directives::LineMarker;

/// Tokens are hashed in batches of about this many bytes, which is faster than one at a time.
const BATCH_SIZE: usize = 4096;

/// The hashes of one file: one for each time that it was included and gave any tokens.
#[derive(Default)]
pub(crate) struct FileHashes {
    inclusions: Vec<u64>,
    is_system: bool,
    /// The hash of the latest inclusion, while more of its tokens may come.
    unfinished: Option<Box<DefaultHasher>>,
}

impl FileHashes {
    /// Whether both gave the same tokens. For a system header, repeats do not count, since some of
    /// the compiler's own headers give their text again whenever one more file includes them.
    pub fn is_like(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|file| {
            let mut hashes = file.inclusions.clone();
            if other.is_system {
                hashes.dedup();
            }
            hashes
        });
        ours == theirs
    }

    fn finish_inclusion(&mut self) {
        self.inclusions.extend(self.unfinished.take().map(|hasher| hasher.finish()));
    }
}

#[derive(Default)]
pub(crate) struct FileHasher<'a> {
    files: HashMap<&'a [u8], FileHashes>,
    /// The latest line marker. Tokens before the first one belong to no file.
    marker: Option<LineMarker<'a>>,
    /// The tokens that are not hashed yet, each with a newline after it.
    batch: Vec<u8>,
}

impl<'a> FileHasher<'a> {
    /// Gives the tokens that follow to the marker's file.
    pub fn switch_to(&mut self, marker: LineMarker<'a>) {
        self.flush();
        self.marker = Some(marker);
    }

    #[inline]
    pub fn add(&mut self, token: &[u8]) {
        self.batch.extend_from_slice(token);
        self.batch.push(b'\n');
        if self.batch.len() >= BATCH_SIZE {
            self.flush();
        }
    }

    pub fn finish(mut self) -> HashMap<&'a [u8], FileHashes> {
        self.flush();
        self.files.values_mut().for_each(FileHashes::finish_inclusion);
        self.files
    }

    fn flush(&mut self) {
        if let Some(marker) = &mut self.marker {
            let file = self.files.entry(marker.file).or_default();
            file.is_system = marker.is_system;
            if std::mem::take(&mut marker.enters_file) {
                file.finish_inclusion();
            }
            if !self.batch.is_empty() {
                file.unfinished.get_or_insert_default().write(&self.batch);
            }
        }
        self.batch.clear();
    }
}
