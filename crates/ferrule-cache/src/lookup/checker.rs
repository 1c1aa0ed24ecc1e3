//! Tests stored facts against the file system.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::facts::inputs::{FactList, Group};
use crate::lookup::snapshot::Snapshot;
use crate::record::ReadError;
use crate::store::bucket::Bucket;
use crate::{Digest, Inputs, Key, Root, Roots, State, Store, os};

/// Why there is no result to use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Miss {
    /// Nothing is stored under the key.
    Unknown,
    /// A file of the store is gone.
    Removed,
    Damaged(PathBuf),
    Changed(PathBuf),
    ToolChanged(PathBuf),
    Appeared(PathBuf),
    Vanished(PathBuf),
    /// A folder whose path is part of the result has moved to this path.
    Moved(PathBuf),
}

/// A group of facts, with where its root is now.
#[derive(Clone, Copy)]
struct RootedGroup<'a> {
    group: &'a Group,
    digest: Digest,
    root: Root,
    roots: &'a Roots,
}

/// Checks facts against the file system. It caches its verdict on each shared list, so make a new
/// checker after any wait during which files may have changed.
pub struct Checker<'a> {
    pub(crate) store: &'a Store,
    /// The local store, which keeps stamps and snapshots even when `store` is a read-only layer.
    pub(crate) own: &'a Store,
    repairs: bool,
    installed: &'a [PathBuf],
    verdicts: HashMap<(Digest, PathBuf), Result<(), Miss>>,
    has_network_folder: bool,
    revalidated: HashSet<PathBuf>,
}

impl<'a> Checker<'a> {
    pub fn new(store: &'a Store) -> Self {
        let (verdicts, has_network_folder, revalidated) = Default::default();
        Self {
            store,
            own: store,
            repairs: false,
            installed: &[],
            verdicts,
            has_network_folder,
            revalidated,
        }
    }

    /// A checker that tests long lists against snapshots of their stamps. Lists of files under the
    /// `installed` folders get a separate snapshot.
    pub fn with_snapshots(store: &'a Store, installed: &'a [PathBuf]) -> Self {
        Self { installed, ..Self::new(store) }
    }

    /// Names the project's folders, for work that reaches them by paths that are not anchored.
    #[must_use]
    pub fn with_folders(self, folders: &[PathBuf]) -> Self {
        Self { has_network_folder: folders.iter().any(|it| os::is_on_network(it)), ..self }
    }

    /// Makes the checker search `layer`, another store, without writing to it.
    #[must_use]
    pub fn in_layer(self, layer: &'a Store) -> Self {
        Self { store: layer, ..self }
    }

    /// A checker that also sets aside the damaged files that it finds. Use it only while holding
    /// the lock.
    pub fn repairing(store: &'a Store) -> Self {
        Self { repairs: true, ..Self::new(store) }
    }

    pub(crate) fn miss_for(&self, path: &Path, error: ReadError) -> Miss {
        if error == ReadError::Missing {
            return Miss::Removed;
        }
        if self.repairs {
            self.store.set_aside(path);
        }
        Miss::Damaged(path.into())
    }

    pub fn check(&mut self, inputs: &Inputs, roots: &Roots) -> Result<(), Miss> {
        self.check_all(std::slice::from_ref(inputs), &[roots])
    }

    /// Checks the short lists, which are the project's own files and the likeliest to have changed.
    pub fn check_own_files(&mut self, inputs: &[Inputs], roots: &[&Roots]) -> Result<(), Miss> {
        self.other_lists(inputs, roots).map(drop)
    }

    pub fn check_all(&mut self, inputs: &[Inputs], roots: &[&Roots]) -> Result<(), Miss> {
        let others = self.other_lists(inputs, roots)?;
        if self.installed.is_empty() {
            return others.into_iter().try_for_each(|it| self.check_shared(it));
        }
        // Installed headers and the project's get separate snapshots, so that an edit to the
        // project leaves the larger one valid.
        let (theirs, own): (Vec<_>, Vec<_>) = others.into_iter().partition(|it| {
            matches!(it.root, Root::Absolute | Root::Compiler)
                || self.is_under_installed(&it.roots.resolve(it.root, "".as_ref()))
        });
        [own, theirs].iter().filter(|it| !it.is_empty()).try_for_each(|it| self.check_by_stamps(it))
    }

    /// Checks the project's own files, and returns the remaining lists without duplicates.
    fn other_lists<'l>(
        &mut self,
        inputs: &'l [Inputs],
        roots: &[&'l Roots],
    ) -> Result<Vec<RootedGroup<'l>>, Miss> {
        if inputs.len() != roots.len() {
            return Err(Miss::Unknown);
        }
        let (mut others, mut seen) = (Vec::new(), HashSet::new());
        for (inputs, &roots) in inputs.iter().zip(roots) {
            for (root, group) in &inputs.0 {
                let base = roots.resolve(*root, "".as_ref());
                self.revalidate(group, *root, roots);
                match group {
                    // Every step has the same short list of programs, so check it only once.
                    Group::Inline(_)
                        if *root == Root::Programs
                            && !seen.insert((group.digest(), PathBuf::new())) => {}
                    Group::Inline(list) if !self.is_installed(list, *root, &base) => {
                        self.check_list(list, *root, roots)?
                    }
                    _ => {
                        let digest = group.digest();
                        let rooted = RootedGroup { group, digest, root: *root, roots };
                        others.extend(seen.insert((digest, base)).then_some(rooted));
                    }
                }
            }
        }
        Ok(others)
    }

    /// Refreshes what a network file system remembers of the project's own files.
    fn revalidate(&mut self, group: &Group, root: Root, roots: &Roots) {
        let base = match root {
            Root::Anchor(_) => roots.resolve(root, "".as_ref()),
            Root::Absolute | Root::Workdir => roots.workdir.clone(),
            Root::Programs | Root::Compiler => return,
        };
        // An include folder may not exist yet.
        let nearest = || base.ancestors().find(|it| it.exists());
        let is_on_network = || self.has_network_folder || nearest().is_some_and(os::is_on_network);
        if self.is_under_installed(&base) || !is_on_network() {
            return;
        }
        let rooted = RootedGroup { group, digest: group.digest(), root, roots };
        for (name, _) in self.facts(&rooted).unwrap_or_default() {
            let path = roots.resolve(root, name.as_ref());
            if !self.is_under_installed(&path) {
                let steps = Vec::from_iter(path.ancestors());
                let new = steps.into_iter().rev().filter(|it| self.revalidated.insert(it.into()));
                new.for_each(os::revalidate);
            }
        }
    }

    fn is_installed(&self, list: &FactList, root: Root, base: &Path) -> bool {
        match root {
            Root::Absolute => list.iter().all(|(path, _)| self.is_under_installed(path.as_ref())),
            Root::Anchor(_) => self.is_under_installed(base),
            Root::Compiler => !self.installed.is_empty(),
            Root::Workdir | Root::Programs => false,
        }
    }

    fn is_under_installed(&self, path: &Path) -> bool {
        self.installed.iter().any(|it| path.starts_with(it))
    }

    fn check_shared(&mut self, rooted: RootedGroup) -> Result<(), Miss> {
        let RootedGroup { digest, root, roots, .. } = rooted;
        let subject = (digest, roots.resolve(root, Path::new("")));
        if let Some(verdict) = self.verdicts.get(&subject) {
            return verdict.clone();
        }
        let verdict = self.facts(&rooted).and_then(|list| self.check_list(&list, root, roots));
        self.verdicts.insert(subject, verdict.clone());
        verdict
    }

    fn facts(&self, rooted: &RootedGroup) -> Result<FactList, Miss> {
        let miss_for =
            |error| self.miss_for(&self.store.entry(Bucket::FactSets, rooted.digest), error);
        self.store.facts_in(rooted.group).map_err(miss_for)
    }

    fn check_by_stamps(&mut self, all: &[RootedGroup]) -> Result<(), Miss> {
        let key = all.iter().fold(Key::builder("snapshot 2"), |key, it| {
            key.digest("list", it.digest).text("root", it.roots.resolve(it.root, "".as_ref()))
        });
        let key = key.finish();
        let subject = (key.digest(), PathBuf::new());
        if let Some(verdict) = self.verdicts.get(&subject) {
            return verdict.clone();
        }
        let verdict = self.check_snapshot(key, all);
        self.verdicts.insert(subject, verdict.clone());
        verdict
    }

    fn check_snapshot(&self, key: Key, all: &[RootedGroup]) -> Result<(), Miss> {
        if let Some(snapshot) = self.own.note::<Snapshot>(key).filter(Snapshot::holds) {
            // Mark the lists as used although they were not read. Otherwise trimming would remove
            // them, and a full check would be impossible once the snapshot is stale.
            for rooted in all.iter().filter(|it| matches!(it.group, Group::Shared(_))) {
                self.store.mark_used(&self.store.entry(Bucket::FactSets, rooted.digest));
            }
            return self.check_lists(&snapshot.unstamped, all);
        }
        let lists = all.iter().map(|it| self.facts(it)).collect::<Result<Vec<_>, _>>()?;
        let snapshot =
            Snapshot::take(lists.iter().zip(all).map(|(list, it)| (list, it.root, it.roots)));
        self.check_lists(&lists, all)?;
        snapshot.iter().for_each(|snapshot| self.own.set_note(key, snapshot));
        Ok(())
    }

    fn check_lists(&self, lists: &[FactList], all: &[RootedGroup]) -> Result<(), Miss> {
        lists.iter().zip(all).try_for_each(|(list, it)| self.check_list(list, it.root, it.roots))
    }

    fn check_list(&self, list: &FactList, root: Root, roots: &Roots) -> Result<(), Miss> {
        for (name, state) in list {
            let path = roots.resolve(root, Path::new(name));
            if !state.holds(&path, self.own.files()) {
                return Err(match state {
                    State::Absent => Miss::Appeared(path),
                    State::At(_) => Miss::Moved(path),
                    _ if path.as_os_str().is_empty() => Miss::Vanished(name.into()),
                    _ if !path.exists() => Miss::Vanished(path),
                    State::Program(_) | State::Listing(_) => Miss::ToolChanged(path),
                    _ => Miss::Changed(path),
                });
            }
        }
        Ok(())
    }
}
