//! What the file system says about a file without reading it.

use std::fs::Metadata;
use std::hash::{Hash, Hasher};
use std::io;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::os;

pub(crate) const SECOND: i128 = 1_000_000_000;
/// The coarsest timestamps in use. Two writes this close may leave the same stamp.
const RESOLUTION: i128 = 2 * SECOND;

/// Tells whether two paths lead to one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub(crate) device: u64,
    pub(crate) inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileKind {
    Regular,
    Folder,
    Link,
    Other,
}

impl FileKind {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        match metadata.file_type() {
            kind if kind.is_file() => Self::Regular,
            kind if kind.is_dir() => Self::Folder,
            kind if kind.is_symlink() => Self::Link,
            _ => Self::Other,
        }
    }
}

/// Stamps only save hashing: a changed stamp causes a rehash, never a compile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub id: FileId,
    pub kind: FileKind,
    pub size: u64,
    pub(crate) modified: i128,
    pub(crate) changed: i128,
    /// The count of hard links is neither stored nor compared, since a change to it moves the ctime.
    #[serde(skip)]
    pub(crate) links: u64,
}

impl PartialEq for Stamp {
    fn eq(&self, other: &Self) -> bool {
        self.compared() == other.compared()
    }
}

impl Eq for Stamp {}

impl Hash for Stamp {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.compared().hash(state);
    }
}

impl Stamp {
    fn compared(&self) -> (FileId, FileKind, u64, i128, i128) {
        (self.id, self.kind, self.size, self.modified, self.changed)
    }

    /// Follows links.
    pub fn at(path: &Path) -> io::Result<Self> {
        os::stamp(path, true)
    }

    /// Whether any later write is sure to change this stamp.
    pub fn is_settled(&self) -> bool {
        self.changed + RESOLUTION < now()
    }

    /// Goes by ctime, which tools that preserve mtime cannot set.
    pub(crate) fn changed_since(&self, moment: Moment) -> bool {
        let rounded_away = if self.changed % SECOND == 0 { RESOLUTION } else { 0 };
        self.changed + rounded_away > moment.0
    }

    /// Goes by mtime, which a hard link leaves alone.
    pub(crate) fn written_since(&self, moment: Moment) -> bool {
        Self { changed: self.modified, ..*self }.changed_since(moment)
    }

    /// A new entry sets both times of a folder, while a rename of the folder sets only its ctime.
    pub(crate) fn folder_moved_since(&self, moment: Moment) -> bool {
        self.changed_since(moment) && self.changed != self.modified
    }
}

/// A point in time that separates earlier writes from later ones.
#[derive(Clone, Copy, Debug)]
pub struct Moment(i128);

impl Moment {
    /// Takes up to one kernel tick, because file times come from a clock that lags by that much.
    pub fn mark() -> Self {
        let moment = now();
        os::wait_for_file_clock(moment);
        Self(moment)
    }
}

pub(crate) fn now() -> i128 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i128)
}
