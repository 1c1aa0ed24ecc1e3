//! Collects the facts of finished work, and notices inputs that changed while it ran.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use crate::inputs::listing;
use crate::{Fact, FileId, FileKind, Files, Location, Moment, Root, Roots, Stamp, State, os};

/// Why a result may be used but not remembered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    reason: String,
    /// A second run would settle it, since the file's content is now known beforehand.
    pub is_worth_a_rerun: bool,
}

impl Doubt {
    pub fn new(reason: String) -> Self {
        Self { reason, is_worth_a_rerun: false }
    }

    pub fn changed(path: &Path) -> Self {
        Self::new(format!("`{}` changed during the build", path.display()))
    }
}

impl From<io::Error> for Doubt {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(formatter)
    }
}

/// A file that a search came upon. The caller says what it meant to the work.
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
    /// Most misses repeat one, and paths are slow to compare.
    missed: HashSet<(Root, OsString)>,
    unmoved: HashSet<OsString>,
    /// A file that seems only to have been linked. Recording goes on, so that a rerun knows every file.
    unproven: Option<PathBuf>,
}

impl<'a> Recorder<'a> {
    /// `started` must have been marked before the work read anything.
    pub fn new(files: &'a Files, roots: &'a Roots, started: Moment) -> Self {
        let (facts, entries, missed, unmoved, unproven) = Default::default();
        Self { files, roots, started, facts, entries, missed, unmoved, unproven }
    }

    /// Looks for `name` in `folder`. If it is not there, records the first missing part of its
    /// path, so that one fact covers all the names that start the same way.
    pub fn find(&mut self, folder: &Location, name: &Path) -> Option<Found> {
        let mut parts = name.components();
        // A folder that the request names may come and go without changing what is found in it.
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

    /// Spares a second look at a file that the caller has looked at since the work ended.
    pub fn note_file(&mut self, path: PathBuf, stamp: Stamp) {
        self.entries.insert(path.into(), Entry::File(stamp));
    }

    pub fn folder_id(&mut self, folder: &Path) -> Result<FileId, Doubt> {
        match self.entry(folder) {
            Entry::Folder(id) => Ok(id),
            _ => Err(Doubt::changed(folder)),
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
    pub fn content(&mut self, location: Location) -> Result<(), Doubt> {
        let path = self.roots.path(&location);
        let (digest, stamp) = self.files.fingerprint(&path)?;
        self.observed(Found { location, path, stamp }, State::Content(digest))
    }

    /// Records a file that was run.
    pub fn program(&mut self, location: Location) -> Result<(), Doubt> {
        let path = self.roots.path(&location);
        let (digest, stamp) = self.files.fingerprint(&path)?;
        self.observed(Found { location, path, stamp }, State::Program(digest))
    }

    pub fn listing(&mut self, folder: Location) -> Result<(), Doubt> {
        let digest = listing(&self.roots.path(&folder))?;
        self.add(folder, State::Listing(digest));
        Ok(())
    }

    /// Ties the result to where `location` is now.
    pub fn pin(&mut self, location: Location, path: &Path) {
        self.add(location, State::At(path.into()));
    }

    pub fn finish(self) -> Result<BTreeSet<Fact>, Doubt> {
        match self.unproven {
            Some(path) => Err(Doubt { is_worth_a_rerun: true, ..Doubt::changed(&path) }),
            None => Ok(self.facts),
        }
    }

    fn add(&mut self, location: Location, state: State) {
        self.facts.insert(Fact { location, state });
    }

    /// Records a file that the caller has looked at, unless it changed after the work began.
    pub fn observed(&mut self, found: Found, state: State) -> Result<(), Doubt> {
        if found.stamp.changed_since(self.started) {
            self.check_only_linked(&found, &state)?;
        }
        self.check_route(&found.path)?;
        self.add(found.location, state);
        Ok(())
    }

    /// A hard link that comes or goes moves a file's ctime, as when uv makes another environment.
    /// So does an edit that puts the mtime back, and only an earlier digest tells the two apart.
    fn check_only_linked(&mut self, found: &Found, state: &State) -> Result<(), Doubt> {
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
            return Err(Doubt::changed(&found.path));
        }
        // A link may also have put the file at this path, which would show on its folder.
        let real = os::canonical(&found.path)?;
        let folder = Stamp::at(real.parent().unwrap_or(&real))?;
        if folder.changed_since(self.started) || digest.is_some() && !is_relinked {
            self.unproven.get_or_insert_with(|| found.path.clone());
        }
        Ok(())
    }

    /// An old file can take another's place through a swapped link or folder on its path.
    fn check_route(&mut self, path: &Path) -> Result<(), Doubt> {
        for step in path.ancestors() {
            if !self.unmoved.insert(step.into()) {
                break;
            }
            let stamp = os::stamp(step, false)?;
            if stamp.kind == FileKind::Link {
                if stamp.changed_since(self.started) {
                    return Err(Doubt::changed(step));
                }
                self.check_route(&step.with_file_name(fs_err::read_link(step)?))?;
            } else if stamp.kind == FileKind::Folder && stamp.folder_moved_since(self.started) {
                return Err(Doubt::changed(step));
            }
        }
        Ok(())
    }
}
