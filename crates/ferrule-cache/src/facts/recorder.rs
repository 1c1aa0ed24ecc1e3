//! Collects the facts of finished work, and notices inputs that changed while it ran.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use crate::facts::inputs::listing;
use crate::{Fact, FileId, FileKind, Files, Location, Moment, Root, Roots, Stamp, State, os};

/// Why a result can be used for this build, but must not be cached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uncacheable {
    reason: String,
    /// Whether running the work again may give a cacheable result, now that the file's content is
    /// known from before the start.
    pub is_worth_a_rerun: bool,
}

impl Uncacheable {
    pub fn new(reason: String) -> Self {
        Self { reason, is_worth_a_rerun: false }
    }

    pub fn changed(path: &Path) -> Self {
        Self::new(format!("`{}` changed during the build", path.display()))
    }
}

impl From<io::Error> for Uncacheable {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl fmt::Display for Uncacheable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(formatter)
    }
}

/// A file that [`Recorder::find`] found. It is not a fact until the caller records how the work
/// used it.
#[derive(Clone)]
pub struct Found {
    pub location: Location,
    pub path: PathBuf,
    pub stamp: Stamp,
}

#[derive(Clone, Copy)]
enum Entry {
    Missing,
    Folder(FileId),
    File(Stamp),
}

pub struct Recorder<'a> {
    pub files: &'a Files,
    pub roots: &'a Roots,
    started: Moment,
    facts: BTreeSet<Fact>,
    entries: HashMap<OsString, Entry>,
    /// The paths already recorded as absent. Most misses are repeats, and this set is quicker to
    /// search than `facts`, whose paths are slow to compare.
    missed: HashSet<(Root, OsString)>,
    checked_ancestors: HashSet<OsString>,
    /// A file whose ctime moved during the work, probably but not provably because of a hard link.
    /// Recording continues after one is found, so that a rerun has the digest of every file.
    unproven: Option<PathBuf>,
}

impl<'a> Recorder<'a> {
    /// `started` must have been marked before the work read anything.
    pub fn new(files: &'a Files, roots: &'a Roots, started: Moment) -> Self {
        let (facts, entries, missed, checked_ancestors, unproven) = Default::default();
        Self { files, roots, started, facts, entries, missed, checked_ancestors, unproven }
    }

    /// Looks for `name` in `folder`. If it is not there, records the first missing part of its
    /// path, so that one fact covers all the names that start the same way.
    pub fn find(&mut self, folder: &Location, name: &Path) -> Option<Found> {
        let mut parts = name.components();
        // The absence of an anchor folder is not itself a fact, since creating it empty changes no
        // search. So start from the first part of `name`.
        let is_named = matches!(folder.root, Root::Anchor(_));
        let mut location = match is_named.then(|| parts.next()).flatten() {
            Some(first) => folder.join(first),
            None => folder.clone(),
        };
        loop {
            let path = self.roots.path(&location);
            match (self.entry(&path), parts.next()) {
                (Entry::File(stamp), None) => return Some(Found { location, path, stamp }),
                (Entry::Missing, _) => {
                    if self.missed.insert((location.root, path.into())) {
                        self.add(location, State::Absent);
                    }
                }
                (Entry::Folder(_), None) => self.add(location, State::Folder),
                (_, Some(part)) => {
                    location = location.join(part);
                    continue;
                }
            }
            return None;
        }
    }

    /// Supplies the stamp of a file that the caller has read since the work ended, which saves a
    /// `stat`.
    pub fn note_file(&mut self, path: PathBuf, stamp: Stamp) {
        self.entries.insert(path.into(), Entry::File(stamp));
    }

    pub fn folder_id(&mut self, folder: &Path) -> Result<FileId, Uncacheable> {
        match self.entry(folder) {
            Entry::Folder(id) => Ok(id),
            _ => Err(Uncacheable::changed(folder)),
        }
    }

    fn entry(&mut self, path: &Path) -> Entry {
        if let Some(&entry) = self.entries.get(path.as_os_str()) {
            return entry;
        }
        let entry = match Stamp::at(path) {
            Err(_) => Entry::Missing,
            Ok(stamp) if stamp.kind == FileKind::Folder => Entry::Folder(stamp.id),
            Ok(stamp) => Entry::File(stamp),
        };
        self.entries.insert(path.into(), entry);
        entry
    }

    /// Records a file that was read.
    pub fn content(&mut self, location: Location) -> Result<(), Uncacheable> {
        let path = self.roots.path(&location);
        let (digest, stamp) = self.files.fingerprint(&path)?;
        self.observed(Found { location, path, stamp }, State::Content(digest))
    }

    /// Records a file that was run.
    pub fn program(&mut self, location: Location) -> Result<(), Uncacheable> {
        let path = self.roots.path(&location);
        let (digest, stamp) = self.files.fingerprint(&path)?;
        self.observed(Found { location, path, stamp }, State::Program(digest))
    }

    pub fn listing(&mut self, folder: Location) -> Result<(), Uncacheable> {
        let digest = listing(&self.roots.path(&folder))?;
        self.add(folder, State::Listing(digest));
        Ok(())
    }

    /// Ties the result to where `location` is now.
    pub fn pin(&mut self, location: Location, path: &Path) {
        self.add(location, State::At(path.into()));
    }

    pub fn finish(self) -> Result<BTreeSet<Fact>, Uncacheable> {
        match self.unproven {
            Some(path) => {
                Err(Uncacheable { is_worth_a_rerun: true, ..Uncacheable::changed(&path) })
            }
            None => Ok(self.facts),
        }
    }

    fn add(&mut self, location: Location, state: State) {
        self.facts.insert(Fact { location, state });
    }

    /// Records a file that the caller has looked at, unless it changed after the work began.
    pub fn observed(&mut self, found: Found, state: State) -> Result<(), Uncacheable> {
        if found.stamp.changed_since(self.started) {
            self.check_only_linked(&found, &state)?;
        }
        self.check_ancestors(&found.path)?;
        self.add(found.location, state);
        Ok(())
    }

    /// Accepts a file whose ctime moved during the work only if a hard link explains that.
    ///
    /// Adding or removing a hard link moves the ctime, as when uv makes another environment. So
    /// does an edit that restores the mtime, and only an earlier digest tells the two apart.
    fn check_only_linked(&mut self, found: &Found, state: &State) -> Result<(), Uncacheable> {
        let now = found.stamp;
        let before = self.files.seen_before(now.id, self.started);
        let digest = match state {
            State::Content(digest) | State::Program(digest) => Some(*digest),
            _ => None,
        };
        let is_edited = before.is_some_and(|(old, old_digest)| {
            old.modified != now.modified || digest.is_some_and(|it| it != old_digest)
        });
        let is_relinked = before.is_some_and(|(old, _)| old.links != now.links);
        if now.written_since(self.started) || is_edited || !is_relinked && now.links < 2 {
            return Err(Uncacheable::changed(&found.path));
        }
        // The new link may be the very one at this path. If so, the folder's stamp has changed too.
        let real = os::canonical(&found.path)?;
        let folder = Stamp::at(real.parent().unwrap_or(&real))?;
        if folder.changed_since(self.started) || digest.is_some() && !is_relinked {
            self.unproven.get_or_insert_with(|| found.path.clone());
        }
        Ok(())
    }

    /// Fails if a link or folder on `path` was swapped during the work. That can put a different
    /// file at `path` whose own stamp is old.
    fn check_ancestors(&mut self, path: &Path) -> Result<(), Uncacheable> {
        for step in path.ancestors() {
            if !self.checked_ancestors.insert(step.into()) {
                break;
            }
            let stamp = os::stamp(step, false)?;
            if stamp.kind == FileKind::Link {
                if stamp.changed_since(self.started) {
                    return Err(Uncacheable::changed(step));
                }
                self.check_ancestors(&step.with_file_name(fs_err::read_link(step)?))?;
            } else if stamp.kind == FileKind::Folder && stamp.folder_moved_since(self.started) {
                return Err(Uncacheable::changed(step));
            }
        }
        Ok(())
    }
}
