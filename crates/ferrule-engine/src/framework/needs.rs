//! What the dependencies add to a build.

use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Debug, Default)]
pub(crate) struct Needs {
    /// The `-D` flag with the extension's name. It is kept out of `macros`, so that extensions with
    /// different names can share a precompiled header.
    pub name_macro: Option<OsString>,
    pub macros: Vec<OsString>,
    /// Macros that come after the author's flags. In a package the framework's macros go here,
    /// `name_macro` among them.
    pub last_macros: Vec<OsString>,
    pub include_dirs: Vec<PathBuf>,
    /// The dependencies' folders that the user does not edit. A vendored library's folders are not
    /// among them.
    pub installed: Vec<PathBuf>,
    /// The year of the C++ standard.
    pub standard: u32,
    pub cpp_flags: Vec<OsString>,
    /// Flags for C and C++ that come after the user's.
    pub last_host_flags: Vec<OsString>,
    /// Flags for nvcc, or for HIP's compiler.
    pub gpu_flags: Vec<OsString>,
    pub link_flags: Vec<OsString>,
    /// The folders of shared libraries that the process will not have loaded already.
    pub shared_folders: Vec<PathBuf>,
    pub device_archives: Vec<PathBuf>,
    /// The include folders of the libraries among the dependencies.
    pub library_includes: Vec<PathBuf>,
    /// C++ files that are built along with the user's.
    pub sources: Vec<PathBuf>,
}

/// The maker of the GPUs that a build is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    Nvidia,
    Amd,
}

impl Needs {
    /// `name_macro`, unless `last_macros` already has it.
    pub fn first_macro(&self) -> Option<&OsString> {
        self.name_macro.as_ref().filter(|_| self.last_macros.is_empty())
    }
}
