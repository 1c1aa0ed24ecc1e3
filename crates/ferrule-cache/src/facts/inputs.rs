//! What a result depends on, and how that is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Digest, Files, Key, Location, Root};

/// What must be true of a path. Variants are stored by position, so add new ones only at the end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    /// Nothing is there.
    Absent,
    Folder,
    /// A file is there, but it was not read.
    Present,
    /// A file that was read.
    Content(Digest),
    /// A file that was run, or is part of what was run.
    Program(Digest),
    /// A folder whose entries have these names.
    Listing(Digest),
    /// The root must be at this very path, because the path is part of the result.
    At(OsString),
}

impl State {
    pub(crate) fn holds(&self, path: &Path, files: &Files) -> bool {
        match self {
            Self::Absent => !path.exists(),
            Self::Folder => path.is_dir(),
            Self::Present => path.metadata().is_ok_and(|found| !found.is_dir()),
            Self::Content(digest) | Self::Program(digest) => {
                files.fingerprint(path).is_ok_and(|(found, _)| found == *digest)
            }
            Self::Listing(digest) => listing(path).is_ok_and(|found| found == *digest),
            Self::At(expected) => path == Path::new(expected),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fact {
    pub location: Location,
    pub state: State,
}

pub(crate) type FactList = Vec<(OsString, State)>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Group {
    Inline(FactList),
    Shared(Digest),
}

impl Group {
    pub(crate) fn digest(&self) -> Digest {
        match self {
            Self::Inline(list) => Digest::of(&postcard::to_stdvec(list).unwrap_or_default()),
            Self::Shared(digest) => *digest,
        }
    }
}

/// The facts of one piece of work, in their stored form: a group for each root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs(pub(crate) Vec<(Root, Group)>);

impl Inputs {
    /// Keeps all the facts inline, however many. [`crate::Store::save_inputs`] stores long lists
    /// apart.
    pub fn inline(facts: BTreeSet<Fact>) -> Self {
        Self(by_root(facts).map(|(root, list)| (root, Group::Inline(list))).collect())
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&postcard::to_stdvec(self).unwrap_or_default())
    }
}

pub(crate) fn by_root(facts: BTreeSet<Fact>) -> impl Iterator<Item = (Root, FactList)> {
    let mut lists = BTreeMap::<Root, FactList>::new();
    for Fact { location, state } in facts {
        lists.entry(location.root).or_default().push((location.path.into(), state));
    }
    lists.into_iter()
}

pub(crate) fn names_in(folder: &Path) -> io::Result<BTreeSet<OsString>> {
    fs_err::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
}

pub(crate) fn listing(folder: &Path) -> io::Result<Digest> {
    Ok(listing_of(&names_in(folder)?))
}

pub(crate) fn listing_of(names: &BTreeSet<OsString>) -> Digest {
    Key::builder("listing").texts("name", names).finish().digest()
}
