//! Tells whether a file changed after a given point in time, such as the start of a compile.

use std::path::Path;

use super::stamp::{RESOLUTION, SECOND, Stamp, now};
use super::system;

/// A point in time that separates earlier writes from later ones.
#[derive(Clone, Copy, Debug)]
pub struct Moment(i128);

impl Moment {
    /// Marks the present. This waits up to one kernel tick, because file times come from a clock
    /// that lags by that much.
    pub fn mark() -> Self {
        let moment = now();
        system::wait_for_file_clock(moment);
        Self(moment)
    }

    /// Whether the file is known not to have changed since.
    pub fn follows_changes_to(self, file: &Path) -> bool {
        crate::os::stamp(file, true).is_ok_and(|it| !it.changed_since(self))
    }
}

impl Stamp {
    /// Whether the file's ctime is after `moment`. Tools that preserve the mtime cannot set the
    /// ctime.
    pub(crate) fn changed_since(&self, moment: Moment) -> bool {
        let rounded_away = if self.changed % SECOND == 0 { RESOLUTION } else { 0 };
        self.changed + rounded_away > moment.0
    }

    /// Whether the file's mtime is after `moment`. Unlike the ctime, a new hard link does not move
    /// it.
    pub(crate) fn written_since(&self, moment: Moment) -> bool {
        Self { changed: self.modified, ..*self }.changed_since(moment)
    }

    /// Whether this folder was renamed after `moment`. A rename sets only a folder's ctime, while a
    /// new entry in the folder sets its mtime too.
    pub(crate) fn folder_moved_since(&self, moment: Moment) -> bool {
        self.changed_since(moment) && self.changed != self.modified
    }
}
