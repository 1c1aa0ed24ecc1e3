//! What a result depends on, and how that is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::record::Flaw;
use crate::store::Bucket;
use crate::{Digest, Files, Key, Location, Root, Roots, Store, os, read_at_most, record};

/// A list this long gets a record of its own, which all manifests with the same list share.
const SHARED_FROM: usize = 48;

/// What must be true of a path. Stored by position: only add at the end.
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
    /// With no list apart, however long.
    pub fn inline(facts: BTreeSet<Fact>) -> Self {
        Self(by_root(facts).map(|(root, list)| (root, Group::Inline(list))).collect())
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&postcard::to_stdvec(self).unwrap_or_default())
    }
}

fn by_root(facts: BTreeSet<Fact>) -> impl Iterator<Item = (Root, FactList)> {
    let mut lists = BTreeMap::<Root, FactList>::new();
    for Fact { location, state } in facts {
        lists.entry(location.root).or_default().push((location.path.into(), state));
    }
    lists.into_iter()
}

impl Store {
    pub fn save_inputs(&self, facts: BTreeSet<Fact>) -> io::Result<Inputs> {
        let groups = by_root(facts).map(|(root, list)| Ok((root, self.save_group(list)?)));
        groups.collect::<io::Result<_>>().map(Inputs)
    }

    fn save_group(&self, list: FactList) -> io::Result<Group> {
        if list.len() < SHARED_FROM {
            return Ok(Group::Inline(list));
        }
        let (digest, bytes) = record::encode(&list)?;
        let path = self.entry(Bucket::FactSets, digest);
        match read_at_most(&path, bytes.len() as u64) {
            Ok(stored) if stored == bytes => os::touch(&path),
            _ => self.write(&path, &bytes)?,
        }
        Ok(Group::Shared(digest))
    }

    /// Makes the shared lists as new as a manifest that names them, so that they are not trimmed first.
    pub(crate) fn renew(&self, inputs: &Inputs) {
        for (_, group) in &inputs.0 {
            if let Group::Shared(digest) = group {
                os::touch(&self.entry(Bucket::FactSets, *digest));
            }
        }
    }

    pub(crate) fn shared_facts(&self, digest: Digest) -> Result<FactList, Flaw> {
        let path = self.entry(Bucket::FactSets, digest);
        let (found, list) = record::read(&path)?;
        self.mark_used(&path);
        if found == digest { Ok(list) } else { Err(Flaw::Damaged) }
    }

    /// The facts under those roots of the nth inputs that `place` finds a new place for.
    pub fn facts_of(
        &self,
        inputs: &[Inputs],
        place: impl Fn(usize, Root) -> Option<Location>,
    ) -> Option<BTreeSet<Fact>> {
        let (mut facts, mut seen) = (BTreeSet::new(), BTreeSet::new());
        for (index, inputs) in inputs.iter().enumerate() {
            for (root, group) in &inputs.0 {
                let Some(base) = place(index, *root) else { continue };
                let list = match group {
                    Group::Inline(list) => list.clone(),
                    Group::Shared(digest) if seen.insert((digest, base.clone())) => {
                        self.shared_facts(*digest).ok()?
                    }
                    Group::Shared(_) => continue,
                };
                let placed =
                    |(path, state): (OsString, _)| Fact { location: base.join(path), state };
                facts.extend(list.into_iter().map(placed));
            }
        }
        Some(facts)
    }

    /// The files that the work read, or `None` if that is no longer on record.
    pub fn files_read(&self, inputs: &Inputs, roots: &Roots) -> Option<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for (root, group) in &inputs.0 {
            let list = match group {
                Group::Inline(list) => list.clone(),
                Group::Shared(digest) => self.shared_facts(*digest).ok()?,
            };
            let read = list.iter().filter(|(_, state)| matches!(state, State::Content(_)));
            paths.extend(read.map(|(path, _)| roots.resolve(*root, Path::new(path))));
        }
        Some(paths)
    }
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
