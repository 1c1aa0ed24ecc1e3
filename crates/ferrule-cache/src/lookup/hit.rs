//! Tries each of a key's manifests until one is usable.

use std::path::{Path, PathBuf};

use crate::store::bucket::Bucket;
use crate::store::manifest::newest_first;
use crate::{Checker, Index, Key, Manifest, Miss, Roots, record};

/// A manifest whose facts hold and whose artifact is intact.
pub struct Hit {
    pub manifest: Manifest,
    pub path: PathBuf,
}

impl Checker<'_> {
    /// Finds a usable result for `key`, with no lock and no required write. On a miss, the reason
    /// is a damaged file if there is one, and otherwise that of the most recently used manifest.
    pub fn look_up(&mut self, index: Index, key: Key, roots: &[&Roots]) -> Result<Hit, Miss> {
        self.look_up_where(index, key, roots, |_| true)
    }

    pub fn look_up_where(
        &mut self,
        index: Index,
        key: Key,
        roots: &[&Roots],
        is_wanted: impl Fn(&Manifest) -> bool,
    ) -> Result<Hit, Miss> {
        let mut nearest = Miss::Unknown;
        for file in newest_first(&self.store.entry(Bucket::Manifests(index), key.digest())) {
            match self.try_manifest(&file, roots, &is_wanted) {
                Ok(hit) => return Ok(hit),
                Err(miss @ Miss::Damaged(_)) => nearest = miss,
                Err(miss) if nearest == Miss::Unknown => nearest = miss,
                Err(_) => {}
            }
        }
        Err(nearest)
    }

    fn try_manifest(
        &mut self,
        file: &Path,
        roots: &[&Roots],
        is_wanted: impl Fn(&Manifest) -> bool,
    ) -> Result<Hit, Miss> {
        let (_, manifest) = record::read::<Manifest>(file).map_err(|it| self.miss_for(file, it))?;
        if !is_wanted(&manifest) {
            return Err(Miss::Unknown);
        }
        self.check_all(&manifest.inputs, roots)?;
        let path = self.store.path(&manifest.artifact);
        self.store
            .check_with(self.own.files(), &manifest.artifact)
            .map_err(|error| self.miss_for(&path, error))?;
        self.store.mark_used(file);
        Ok(Hit { manifest, path })
    }
}
