//! What differs between operating systems. `unix.rs` and `windows.rs` define the same functions.

pub(crate) mod moment;
pub(crate) mod stamp;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io;
use std::path::{Path, PathBuf};

pub(crate) use stamp::BLOCK;
use stamp::Stamp;
pub use system::*;

impl Stamp {
    /// Reads the stamp of the file at `path`, following symbolic links.
    pub fn at(path: &Path) -> io::Result<Self> {
        system::stamp(path, true)
    }
}

/// The real path, without Windows' `\\?\` prefix, which compilers refuse.
pub fn canonical(path: &Path) -> io::Result<PathBuf> {
    fs_err::canonicalize(path).map(|real| dunce::simplified(&real).into())
}
