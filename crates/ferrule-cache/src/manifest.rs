//! Looking results up and publishing them.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::inventory::entries;
use crate::store::Bucket;
use crate::{Artifact, Checker, Inputs, Key, Miss, Roots, Store, record};

/// A key gains a manifest for each state of its inputs. The least recently used go first.
const MANIFESTS_PER_KEY: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    Extensions,
    Objects,
    Links,
    Precompiled,
    /// The steps within one of nvcc's compiles.
    Steps,
    /// Extensions from bundles, by their passports.
    Imported,
}

impl Index {
    pub(crate) const ALL: [Self; 6] = [
        Self::Extensions,
        Self::Objects,
        Self::Links,
        Self::Precompiled,
        Self::Steps,
        Self::Imported,
    ];
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// One entry for each piece of work behind the artifact, each with roots of its own.
    pub inputs: Vec<Inputs>,
    pub artifact: Artifact,
    /// An extension's [`crate::Passport`], or nothing. It stays packed, since no hit needs it.
    pub(crate) passport: Vec<u8>,
}

impl Manifest {
    pub fn new(inputs: Vec<Inputs>, artifact: Artifact) -> Self {
        Self { inputs, artifact, passport: Vec::new() }
    }
}

/// A manifest whose facts hold and whose artifact is intact.
pub struct Hit {
    pub manifest: Manifest,
    pub path: PathBuf,
}

impl Checker<'_> {
    /// Takes no lock and needs no write. A miss is that of the manifest that came nearest.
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
        let (_, manifest) = record::read::<Manifest>(file).map_err(|it| self.flawed(file, it))?;
        if !is_wanted(&manifest) {
            return Err(Miss::Unknown);
        }
        self.check_all(&manifest.inputs, roots)?;
        let path = self.store.path(&manifest.artifact);
        self.store.check(&manifest.artifact).map_err(|flaw| self.flawed(&path, flaw))?;
        self.store.mark_used(file);
        Ok(Hit { manifest, path })
    }
}

impl Store {
    /// Call this last: a reader that sees the manifest must find all that it names.
    pub fn publish(&self, index: Index, key: Key, manifest: &Manifest) -> io::Result<()> {
        let folder = self.entry(Bucket::Manifests(index), key.digest());
        let (digest, bytes) = record::encode(manifest)?;
        manifest.inputs.iter().for_each(|inputs| self.renew(inputs));
        self.write(&folder.join(digest.to_string()), &bytes)?;
        for (rank, file) in newest_first(&folder).iter().enumerate() {
            // A result that was built again replaces the old one, which must not come back.
            let is_replaced = |(found, old): (_, Manifest)| {
                let is_alike = index != Index::Imported || old.passport == manifest.passport;
                found != digest && old.inputs == manifest.inputs && is_alike
            };
            if rank >= MANIFESTS_PER_KEY || record::read(file).is_ok_and(is_replaced) {
                let _ = fs_err::remove_file(file);
            }
        }
        Ok(())
    }
}

fn newest_first(folder: &Path) -> Vec<PathBuf> {
    let mut files = entries(folder);
    files.retain(|file| file.file_name().is_some_and(|name| name.len() == 64));
    files.sort_by_cached_key(|file| Reverse(file.metadata().and_then(|it| it.modified()).ok()));
    files
}
