//! Which folders' paths go into a compile's code, as through `__FILE__` or `std::source_location`.
//!
//! The project's own folders get their real paths. A result is then tied to such a folder only if
//! the code turns out to hold its path.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::{Env, argv, streaming_io};

use crate::args::flags;
use crate::language::Language;

pub const OMIT_PATHS: &str = "FERRULE_OMIT_PATHS";
/// The starts of the names of the folders that pip, uv and `build` make for one build.
const INSTALLERS_FOLDERS: &str = "pip-install- pip-req-build- pip-wheel- pip-download- \
    pip-build-env- build-via-sdist- build-env- builds-v0 sdists-v";
/// An optimiser may copy a string in pieces of this many bytes.
const SMALLEST_PIECE: usize = 8;

/// What `FERRULE_OMIT_PATHS` leaves folders out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omit {
    Nothing,
    FromDebugging,
    Everywhere,
}

impl Omit {
    /// The variable's value for [`Self::FromDebugging`].
    pub const DEBUG: &str = "debug";

    pub fn read(env: &Env) -> Self {
        match env.get(OMIT_PATHS) {
            Some(value) if value == Self::DEBUG => Self::FromDebugging,
            _ if env.is_on(OMIT_PATHS) => Self::Everywhere,
            _ => Self::Nothing,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RealPaths {
    /// The folders of packages' headers. Nearly all code holds their paths, in the libraries' own
    /// messages, so with real ones no two environments could share a result.
    pub installed: Vec<PathBuf>,
    pub is_in_workdir: bool,
}

impl RealPaths {
    pub fn covers(&self, folder: &Path, source: &Path) -> bool {
        let is_installed = self.installed.iter().any(|it| folder.starts_with(it));
        !is_installers_folder(folder) && (!is_installed || source.starts_with(folder))
    }
}

/// Whether the folder is an installer's own. No program can rely on such a path, since a plain build
/// gets another each time.
pub fn is_installers_folder(folder: &Path) -> bool {
    folder.iter().any(|name| INSTALLERS_FOLDERS.split(' ').any(|it| argv::starts_with(name, it)))
}

/// What shows whether an object file's code may hold a folder's path.
pub(crate) struct Evidence {
    object: Vec<u8>,
    /// Whether a path could be in code that is compressed.
    is_doubtful: bool,
}

impl Evidence {
    /// `own_files` are those that the compile read from the folders with real paths.
    pub fn gather<'a>(
        (language, options): (Language, &[OsString]),
        object: &Path,
        mut own_files: impl Iterator<Item = &'a PathBuf>,
    ) -> io::Result<Self> {
        let may_name_a_file = |file: &PathBuf| {
            let text = fs_err::read(file).unwrap_or_default().to_ascii_lowercase();
            let text = text.replace("static_assert", "");
            ["assert", "__file__", "source_location"].iter().any(|it| text.contains_str(it))
        };
        let is_doubtful = flags::has_option(options, &["-flto"])
            || language.is_for_gpus() && own_files.any(may_name_a_file);
        let object = if object.exists() { streaming_io::read(object)? } else { Vec::new() };
        Ok(Self { object, is_doubtful })
    }

    pub fn may_hold(&self, folder: &Path) -> bool {
        let path = [folder.as_os_str().as_encoded_bytes(), b"/"].concat();
        let start = &path[..path.len().min(SMALLEST_PIECE)];
        // A wide string has two or four bytes for each character.
        let widened = |width| {
            Vec::from_iter(start.iter().flat_map(|it| [*it, 0, 0, 0].into_iter().take(width)))
        };
        self.is_doubtful || [1, 2, 4].into_iter().any(|it| self.object.contains_str(widened(it)))
    }
}
