//! A quick check of thousands of headers: their stamps are compared with those at the last full
//! check.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::facts::inputs::{FactList, names_in};
use crate::lookup::folder_digest::FolderDigest;
use crate::{Root, Roots, Stamp, State};

/// The most file names that one `FolderDigest` covers. Most of torch's headers are in one folder,
/// which must be split for threads to share the work.
const NAMES_PER_DIGEST: usize = 256;
/// With this many names that must be absent from a folder, listing it is quicker than a `stat` of
/// each.
const LISTED_FROM: usize = 32;
/// No snapshot is taken while more files than this are too new for their stamps to be trusted. A
/// later one will cover more.
const MOST_NEW_FILES: usize = 64;
const MOST_THREADS: usize = 4;

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    digests: Vec<FolderDigest>,
    /// For each list, the facts that stamps cannot vouch for. They are checked in full every time.
    pub unstamped: Vec<FactList>,
}

impl Snapshot {
    /// Takes a snapshot, or gives `None` if many files are too new. Call this before the full
    /// check, so that a change during that check invalidates the snapshot.
    pub fn take<'a>(lists: impl Iterator<Item = (&'a FactList, Root, &'a Roots)>) -> Option<Self> {
        let mut new_files_allowed = MOST_NEW_FILES;
        let (mut folders, mut all_unstamped) =
            (BTreeMap::<OsString, BTreeMap<String, bool>>::new(), Vec::new());
        for (list, root, roots) in lists {
            let mut unstamped = Vec::new();
            for (name, state) in list {
                let path = roots.resolve(root, name.as_ref());
                let is_new =
                    *state != State::Absent && Stamp::at(&path).is_ok_and(|it| !it.is_settled());
                new_files_allowed = new_files_allowed.checked_sub(is_new.into())?;
                let is_plain = !is_new
                    && root != Root::Programs
                    && !matches!(state, State::At(_) | State::Listing(_));
                match path
                    .parent()
                    .zip(path.file_name().and_then(|it| it.to_str()))
                    .filter(|_| is_plain)
                {
                    Some((folder, name)) => {
                        let names = folders.entry(folder.into()).or_default();
                        *names.entry(name.into()).or_insert(true) &= *state == State::Absent;
                    }
                    None => unstamped.push((name.clone(), state.clone())),
                }
            }
            all_unstamped.push(unstamped);
        }
        let mut digests = Vec::new();
        for (folder, names) in folders {
            digests.extend(digests_of(&folder, names)?);
        }
        Some(Self { digests, unstamped: all_unstamped })
    }

    /// Whether every file still has the stamp that it had in the snapshot.
    pub fn holds(&self) -> bool {
        let names: usize = self.digests.iter().map(FolderDigest::rough_count).sum();
        let processors = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if names > 1000 { processors().min(MOST_THREADS) } else { 1 };
        let share =
            |first| self.digests.iter().skip(first).step_by(threads).all(FolderDigest::holds);
        std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..threads).map(|first| scope.spawn(move || share(first))).collect();
            share(0) && others.into_iter().all(|other| other.join().unwrap_or(false))
        })
    }
}

/// The digests that cover one folder. `names` maps each file name to whether it must be absent.
fn digests_of(folder: &OsStr, mut names: BTreeMap<String, bool>) -> Option<Vec<FolderDigest>> {
    let missing = names.values().filter(|is_missing| **is_missing).count();
    if missing == names.len() && Path::new(folder).try_exists().is_ok_and(|exists| !exists) {
        return Some(vec![FolderDigest::stamps(folder, ["."])?]);
    }
    let mut digests = Vec::new();
    if missing >= LISTED_FROM
        && let Ok(entries) = names_in(folder.as_ref())
        && entries.len() <= 2 * missing
    {
        digests.push(FolderDigest::listing(folder, &entries));
        // Keep stamping dangling links: their target can appear with no change to this folder.
        names.retain(|name, is_missing| !*is_missing || entries.contains(OsStr::new(name)));
    }
    for names in Vec::from_iter(names.keys()).chunks(NAMES_PER_DIGEST) {
        digests.push(FolderDigest::stamps(folder, names)?);
    }
    Some(digests)
}
