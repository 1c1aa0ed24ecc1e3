//! The process that is to load the result.

use std::ffi::OsStr;
use std::path::Path;

use crate::observer::Observer;

pub trait Process: Observer {
    /// The version number of `library` among those that this process has used for `subject`, which
    /// is a name or a path. The first is 0.
    fn version(&mut self, subject: &OsStr, library: &Path) -> usize;
}
