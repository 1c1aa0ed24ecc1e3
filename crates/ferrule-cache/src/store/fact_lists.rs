//! Saves a result's facts and reads them back. Long lists are stored once and shared.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::facts::inputs::{FactList, Group, by_root};
use crate::record::{self, ReadError};
use crate::store::bucket::Bucket;
use crate::{Digest, Fact, Inputs, Location, Root, Roots, State, Store, os, read_at_most};

/// A list of this many facts or more gets a record of its own, which all manifests with the same
/// list share.
const SHARED_FROM: usize = 48;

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

    /// Marks the shared lists of `inputs` as just used, so that trimming does not remove them
    /// before a new manifest that names them.
    pub(crate) fn renew(&self, inputs: &Inputs) {
        for (_, group) in &inputs.0 {
            if let Group::Shared(digest) = group {
                os::touch(&self.entry(Bucket::FactSets, *digest));
            }
        }
    }

    pub(crate) fn facts_in(&self, group: &Group) -> Result<FactList, ReadError> {
        match group {
            Group::Inline(list) => Ok(list.clone()),
            Group::Shared(digest) => self.shared_facts(*digest),
        }
    }

    pub(crate) fn shared_facts(&self, digest: Digest) -> Result<FactList, ReadError> {
        let path = self.entry(Bucket::FactSets, digest);
        let (found, list) = record::read(&path)?;
        self.mark_used(&path);
        if found == digest { Ok(list) } else { Err(ReadError::Damaged) }
    }

    /// Collects the facts of `inputs` under new locations. `place` is given an index into `inputs`
    /// and a root, and returns where that root is now, or `None` to leave its facts out.
    pub fn facts_of(
        &self,
        inputs: &[Inputs],
        place: impl Fn(usize, Root) -> Option<Location>,
    ) -> Option<BTreeSet<Fact>> {
        let (mut facts, mut seen) = (BTreeSet::new(), BTreeSet::new());
        for (index, inputs) in inputs.iter().enumerate() {
            for (root, group) in &inputs.0 {
                let Some(base) = place(index, *root) else { continue };
                if matches!(group, Group::Shared(digest) if !seen.insert((digest, base.clone()))) {
                    continue;
                }
                let placed =
                    |(path, state): (OsString, _)| Fact { location: base.join(path), state };
                facts.extend(self.facts_in(group).ok()?.into_iter().map(placed));
            }
        }
        Some(facts)
    }

    /// The files that the work read, or `None` if that is no longer on record.
    pub fn files_read(&self, inputs: &Inputs, roots: &Roots) -> Option<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for (root, group) in &inputs.0 {
            let list = self.facts_in(group).ok()?;
            let read = list.iter().filter(|(_, state)| matches!(state, State::Content(_)));
            paths.extend(read.map(|(path, _)| roots.resolve(*root, Path::new(path))));
        }
        Some(paths)
    }
}
