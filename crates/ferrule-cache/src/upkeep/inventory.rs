//! Lists what a store holds. Only files named as Ferrule names them are listed, so that trimming
//! never removes anything else.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::file_io::entries;
use crate::os::BLOCK;
use crate::store::bucket::Bucket;
use crate::store::is_hexadecimal;
use crate::{Artifact, Index, Key, Manifest, Shelf, Store, os, record};

/// A file or folder that is removed as a whole.
#[derive(Clone, Debug)]
pub struct Item {
    pub path: PathBuf,
    /// The bytes that it takes on disk.
    pub size: u64,
    pub used: SystemTime,
    pub(crate) bucket: Bucket,
}

impl Item {
    /// The item's category, as `ferrule cache stats` shows it.
    pub fn kind(&self) -> &'static str {
        match self.bucket {
            Bucket::Artifacts(Shelf::Main) => "files",
            Bucket::Artifacts(Shelf::Precompiled) => "precompiled_headers",
            Bucket::Logs => "logs",
            Bucket::Damaged => "damaged",
            Bucket::Scratch | Bucket::Locks | Bucket::Jobs => "scratch",
            _ => "records",
        }
    }

    /// An entry's digest, put together again from its shard and its name.
    pub(crate) fn digest_text(&self) -> String {
        let name = |path: Option<&Path>| Some(path?.file_name()?.to_string_lossy().into_owned());
        [self.path.parent(), Some(&self.path)].into_iter().filter_map(name).collect()
    }
}

impl Store {
    pub fn inventory(&self) -> Vec<Item> {
        Bucket::all().flat_map(|bucket| self.items(bucket)).collect()
    }

    pub(crate) fn items(&self, bucket: Bucket) -> Vec<Item> {
        let is_random = |name: &str, prefix: &str, length: usize| {
            name.strip_prefix(prefix).is_some_and(|rest| rest.len() == length)
        };
        let named = |test: &dyn Fn(&str) -> bool| {
            let mut paths = entries(&self.bucket(bucket));
            paths.retain(|path| path.file_name().and_then(|it| it.to_str()).is_some_and(test));
            paths
        };
        let paths = match bucket {
            Bucket::Manifests(_) => self.hexadecimal(bucket, &[2, 62, 64]),
            Bucket::Artifacts(_) | Bucket::FactSets | Bucket::Notes => {
                self.hexadecimal(bucket, &[2, 62])
            }
            Bucket::Stamps | Bucket::Locks | Bucket::Jobs => self.hexadecimal(bucket, &[64]),
            Bucket::Logs => named(&|name| {
                let parts = name.strip_suffix(".log").and_then(|stem| stem.rsplit_once('-'));
                parts.is_some_and(|(_, digest)| is_hexadecimal(digest, 12))
            }),
            Bucket::Damaged => named(&|name| is_random(name, "damaged-", 6)),
            Bucket::Scratch => {
                named(&|name| is_random(name, "work-", 15) || is_random(name, ".tmp", 6))
            }
            Bucket::Usage => named(&|name| name == "ledger"),
        };
        let item = |path: PathBuf| {
            let used = path.symlink_metadata().ok()?.modified().ok()?;
            // Add a block for the manifest's folder, which it usually has to itself.
            let overhead = if matches!(bucket, Bucket::Manifests(_)) { BLOCK } else { 0 };
            Some(Item { size: size_of(&path) + overhead, path, used, bucket })
        };
        paths.into_iter().filter_map(item).collect()
    }

    /// Each manifest of an index that can be read, with the artifact that it names.
    pub fn products(&self, index: Index) -> Vec<(Item, Artifact)> {
        let read = |item: Item| {
            let (_, Manifest { artifact, .. }) = record::read(&item.path).ok()?;
            Some((item, artifact))
        };
        self.items(Bucket::Manifests(index)).into_iter().filter_map(read).collect()
    }

    /// Each manifest of an index that can be read, the least recently used first.
    pub fn manifests(&self, index: Index) -> Vec<(Key, Manifest)> {
        let mut items = self.items(Bucket::Manifests(index));
        items.sort_by_key(|item| item.used);
        let read = |item: Item| {
            let folder = Item { path: item.path.parent()?.into(), ..item };
            Some((Key::from_hexadecimal(&folder.digest_text())?, record::read(&item.path).ok()?.1))
        };
        items.into_iter().filter_map(read).collect()
    }
}

fn size_of(path: &Path) -> u64 {
    let Ok(metadata) = path.symlink_metadata() else { return 0 };
    let inside = if metadata.is_dir() { entries(path) } else { Vec::new() };
    os::size_on_disk(&metadata) + inside.iter().map(|entry| size_of(entry)).sum::<u64>()
}
