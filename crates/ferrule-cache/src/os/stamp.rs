//! What the file system says about a file without reading it.

use std::fs::Metadata;
use std::hash::{Hash, Hasher};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// The usual size of a disk block: the least that a file or a folder takes.
pub(crate) const BLOCK: u64 = 4096;
/// One second, in the nanoseconds that file times are kept in.
pub(super) const SECOND: i128 = 1_000_000_000;
/// The coarsest resolution of file times in use. Two writes this close may leave the same stamp.
pub(super) const RESOLUTION: i128 = 2 * SECOND;

/// A new file [is settled](Stamp::is_settled) after this.
pub(crate) const TIME_TO_SETTLE: Duration = Duration::from_nanos(RESOLUTION as u64);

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

/// A file's identity, size and times. While the stamp stays the same, the file need not be hashed
/// again. A changed stamp only causes a rehash, never a compile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub id: FileId,
    pub kind: FileKind,
    pub size: u64,
    pub(crate) modified: i128,
    pub(crate) changed: i128,
    /// The count of hard links. It is neither stored nor compared, since changing it also changes
    /// `changed` (the ctime).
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

    /// Whether the stamp is old enough that any later write is sure to change it.
    pub fn is_settled(&self) -> bool {
        self.changed + RESOLUTION < now()
    }
}

pub(crate) fn now() -> i128 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i128)
}
