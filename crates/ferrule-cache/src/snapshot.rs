//! The quick way to check thousands of headers: that their stamps are as they were at a full check.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::inputs::{FactList, names_in};
use crate::part::Part;
use crate::{Root, Roots, Stamp, State};

/// One of torch's folders has most of its headers, so threads share out parts of folders.
const NAMES_PER_PART: usize = 256;
/// One look at a folder's entries is quicker than seeking this many names that are not there.
const LISTED_FROM: usize = 32;
/// Beyond this, a snapshot is worth more once they have settled.
const MOST_NEW_FILES: usize = 64;
const MOST_THREADS: usize = 4;

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    parts: Vec<Part>,
    /// For each list, the facts that no stamp can stand for.
    pub rest: Vec<FactList>,
}

impl Snapshot {
    /// Take it before the full check, so that a change during that shows. `None` if many files are too new.
    pub fn take<'a>(lists: impl Iterator<Item = (&'a FactList, Root, &'a Roots)>) -> Option<Self> {
        let mut room_for_new = MOST_NEW_FILES;
        let (mut folders, mut rest) =
            (BTreeMap::<OsString, BTreeMap<String, bool>>::new(), Vec::new());
        for (list, root, roots) in lists {
            let mut unstamped = Vec::new();
            for (name, state) in list {
                let path = roots.resolve(root, name.as_ref());
                let is_new =
                    *state != State::Absent && Stamp::at(&path).is_ok_and(|it| !it.is_settled());
                room_for_new = room_for_new.checked_sub(is_new.into())?;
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
            rest.push(unstamped);
        }
        let mut parts = Vec::new();
        for (folder, names) in folders {
            parts.extend(parts_of(&folder, names)?);
        }
        Some(Self { parts, rest })
    }

    /// Looks at every file.
    pub fn holds(&self) -> bool {
        let names: usize = self.parts.iter().map(Part::rough_count).sum();
        let processors = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if names > 1000 { processors().min(MOST_THREADS) } else { 1 };
        let share = |first| self.parts.iter().skip(first).step_by(threads).all(Part::holds);
        std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..threads).map(|first| scope.spawn(move || share(first))).collect();
            share(0) && others.into_iter().all(|other| other.join().unwrap_or(false))
        })
    }
}

/// The parts for one folder. `names` tells of each whether it should be missing.
fn parts_of(folder: &OsStr, mut names: BTreeMap<String, bool>) -> Option<Vec<Part>> {
    let missing = names.values().filter(|is_missing| **is_missing).count();
    if missing == names.len() && Path::new(folder).try_exists().is_ok_and(|exists| !exists) {
        return Some(vec![Part::stamps(folder, ["."])?]);
    }
    let mut parts = Vec::new();
    if missing >= LISTED_FROM
        && let Ok(entries) = names_in(folder.as_ref())
        && entries.len() <= 2 * missing
    {
        parts.push(Part::listing(folder, &entries));
        // A link that leads nowhere may come to life with no change to its folder.
        names.retain(|name, is_missing| !*is_missing || entries.contains(OsStr::new(name)));
    }
    for names in Vec::from_iter(names.keys()).chunks(NAMES_PER_PART) {
        parts.push(Part::stamps(folder, names)?);
    }
    Some(parts)
}
