//! The headers that a build has read and scanned.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ferrule_cache::{Digest, Files, LARGEST_SOURCE, Stamp, Uncacheable, read_at_most};
use ferrule_cxx::{Scan, includes};

pub(crate) struct Header {
    pub stamp: Stamp,
    pub digest: Digest,
    pub scan: Scan,
}

/// The cache of scanned headers. A build's sources share it, since they mostly read the same ones.
#[derive(Default)]
pub(crate) struct Scans {
    known: Mutex<HashMap<Stamp, Arc<Header>>>,
    has_read_ahead: AtomicBool,
}

impl Scans {
    /// Scans what the build's first source is likely to include, until its compile `has_ended`.
    pub fn read_ahead(
        &self,
        files: &Files,
        source: &Path,
        folders: &[PathBuf],
        has_ended: &AtomicBool,
    ) {
        if self.has_read_ahead.swap(true, Relaxed) {
            return;
        }
        let (mut pending, mut seen) = (vec![source.to_path_buf()], HashSet::new());
        while let Some(file) = pending.pop().filter(|_| !has_ended.load(Relaxed)) {
            let Ok(header) = self.get(files, &file) else { continue };
            for lookup in header.scan.lookups.iter().filter(|lookup| seen.insert((*lookup).clone()))
            {
                let beside = file.parent().filter(|_| lookup.quoted);
                let places = beside.into_iter().chain(folders.iter().map(PathBuf::as_path));
                pending
                    .extend(places.map(|folder| folder.join(&lookup.name)).find(|it| it.is_file()));
            }
        }
    }

    pub fn get(&self, files: &Files, path: &Path) -> Result<Arc<Header>, Uncacheable> {
        let known = || ferrule_sys::lock(&self.known);
        let before = Stamp::at(path)?;
        if let Some(header) = known().get(&before) {
            return Ok(header.clone());
        }
        let was_settled = before.is_settled();
        let (text, digest, stamp) = files.read(path)?;
        let header = Arc::new(Header { stamp, digest, scan: includes::scan(&text) });
        if was_settled && stamp == before {
            known().insert(stamp, header.clone());
        }
        Ok(header)
    }
}

/// The texts of a source and of the headers that it seems to include from outside `installed`.
pub fn own_sources(source: &Path, folders: &[PathBuf], installed: &[PathBuf]) -> Vec<Vec<u8>> {
    own_files(source, folders, installed).map(|(_, text)| text).collect()
}

/// The same texts, each with its path. A file is read only when it is asked for.
pub fn own_files(
    source: &Path,
    folders: &[PathBuf],
    installed: &[PathBuf],
) -> impl Iterator<Item = (PathBuf, Vec<u8>)> + use<> {
    let is_own = |folder: &&PathBuf| !installed.iter().any(|it| folder.starts_with(it));
    let folders = Vec::from_iter(folders.iter().filter(is_own).cloned());
    let (mut pending, mut seen) = (vec![source.to_path_buf()], HashSet::new());
    std::iter::from_fn(move || {
        let (file, text) = std::iter::from_fn(|| pending.pop()).find_map(|file| {
            Stamp::at(&file).ok().filter(|stamp| seen.insert(stamp.id))?;
            read_at_most(&file, LARGEST_SOURCE).ok().map(|text| (file, text))
        })?;
        for lookup in includes::scan(&text).lookups {
            let places = file.parent().into_iter().chain(folders.iter().map(PathBuf::as_path));
            pending.extend(places.map(|folder| folder.join(&lookup.name)).find(|it| it.is_file()));
        }
        Some((file, text))
    })
}
