//! The cache folder: where each entry is, and everything that writes to it.

pub(crate) mod artifact;
pub(crate) mod bucket;
mod fact_lists;
pub(crate) mod jobs;
pub(crate) mod lock;
pub(crate) mod manifest;
mod notes;
pub(crate) mod transfer;
pub(crate) mod workspace;
mod write;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crate::file_io::entries;
use crate::{Digest, Files, os, write_atomically};
use bucket::{Bucket, Index};

/// An entry's time of last use is updated at most this often, so that most hits write nothing.
const MARK_EVERY: Duration = Duration::from_secs(60);
const TAG_NAME: &str = "CACHEDIR.TAG";
const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n# Ferrule's cache.\n";

/// One request's view of a cache folder. Opening it touches nothing.
pub struct Store {
    root: PathBuf,
    files: Files,
    /// The bytes written that `keep_within` has not yet added to the size ledger.
    pub(crate) added: AtomicU64,
    pub(crate) is_read_only: bool,
}

impl Store {
    pub fn open(root: PathBuf) -> Self {
        let files = Files::new(root.join(Bucket::Stamps.folder()));
        Self { root, files, added: AtomicU64::new(0), is_read_only: false }
    }

    /// Opens a store for look-ups only. It does not even update times of use, since in a container
    /// that would copy the file out of the image's layer.
    pub fn read_only(root: PathBuf) -> Self {
        Self { is_read_only: true, ..Self::open(root) }
    }

    pub fn has_index(&self, index: Index) -> bool {
        self.bucket(Bucket::Manifests(index)).is_dir()
    }

    /// The user's own store in a folder that everyone may write, such as /tmp.
    pub fn private_in(shared: &Path) -> io::Result<Self> {
        os::private_folder_in(shared).map(Self::open)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Makes the store's folder. It is private, because whoever can write to it can run code in
    /// every process that reads it.
    pub fn create(&self) -> io::Result<()> {
        let tag = self.root.join(TAG_NAME);
        if tag.exists() {
            return Ok(());
        }
        fs_err::create_dir_all(self.root.parent().unwrap_or(&self.root))?;
        os::create_private(&self.root)?;
        // Write the tag only if the folder holds nothing but Ferrule's files: it hides the whole
        // folder from backups.
        let is_ours = |entry: io::Result<fs_err::DirEntry>| {
            entry.is_ok_and(|entry| entry.file_name().to_string_lossy().ends_with("-v1"))
        };
        if fs_err::read_dir(&self.root)?.all(is_ours) {
            write_atomically(&tag, CACHE_TAG.as_bytes())?;
        }
        Ok(())
    }

    /// Removes `CACHEDIR.TAG` if nothing else is left in the store.
    pub(crate) fn remove_lone_tag(&self) {
        let tag = self.root.join(TAG_NAME);
        let is_ours = fs_err::read(&tag).is_ok_and(|text| text == CACHE_TAG.as_bytes());
        if is_ours && entries(&self.root).len() == 1 {
            let _ = fs_err::remove_file(tag);
        }
    }

    pub(crate) fn bucket(&self, bucket: Bucket) -> PathBuf {
        self.root.join(bucket.folder())
    }

    /// The path of an entry. Entries are spread over 256 folders, to keep each one small.
    pub(crate) fn entry(&self, bucket: Bucket, digest: Digest) -> PathBuf {
        let name = digest.to_string();
        self.bucket(bucket).join(&name[..2]).join(&name[2..])
    }

    /// The paths in a bucket whose parts are hexadecimal numbers of these lengths.
    pub(crate) fn hexadecimal(&self, bucket: Bucket, lengths: &[usize]) -> Vec<PathBuf> {
        lengths.iter().fold(vec![self.bucket(bucket)], |folders, &length| {
            let paths = folders.iter().filter(|folder| !is_inner_link(folder, self.root()));
            let mut paths: Vec<_> = paths.flat_map(|folder| entries(folder)).collect();
            paths.retain(|path| {
                is_hexadecimal(&path.file_name().unwrap_or_default().to_string_lossy(), length)
            });
            paths
        })
    }

    pub(crate) fn mark_used(&self, path: &Path) {
        let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
        if !self.is_read_only && age().is_some_and(|age| age > MARK_EVERY) {
            os::touch(path);
        }
    }
}

/// Whether `folder` is a symbolic link inside a bucket. Ferrule makes none, and one may lead
/// anywhere.
fn is_inner_link(folder: &Path, root: &Path) -> bool {
    folder.parent() != Some(root) && folder.is_symlink()
}

pub(crate) fn is_hexadecimal(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
