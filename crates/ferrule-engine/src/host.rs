//! The interpreter that will load the result, as plain data.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::Platform;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    /// Such as `311`, or `314t`.
    pub python_tag: String,
    pub platform: Platform,
    /// Such as `2.36`.
    pub glibc: Option<String>,
    /// On Windows, the folder with Python's DLL.
    pub windows_home: Option<PathBuf>,
    /// The command that Python was built with.
    pub compiler: Option<OsString>,
    pub prefix: PathBuf,
    pub site_packages: PathBuf,
    pub include_dirs: Vec<PathBuf>,
    pub import_path: Vec<PathBuf>,
    /// The folders of those packages that only Python could find, by name.
    pub packages: HashMap<String, Vec<PathBuf>>,
    /// Described only if the request depends on it, since that takes an import.
    pub torch: Option<Torch>,
    /// Detaches itself, then passes its input to [`crate::run_background_job`]. Empty if none can.
    pub background_command: Vec<OsString>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Torch {
    /// Holds `include` and `lib`.
    pub root: PathBuf,
    /// torch's own `cpp_extension.py`.
    pub loader: PathBuf,
    pub version: String,
    pub cuda: Option<String>,
    pub hip: Option<String>,
    pub rocm: Option<String>,
    /// For ROCm, the architectures that torch itself has code for, with spaces between them.
    pub built_for: String,
    pub cxx11_abi: bool,
    /// pybind11's ABI macros and their values, in the versions that export them.
    pub pybind11_abi: Vec<(String, String)>,
}

impl Host {
    pub(crate) fn package(&self, name: &str) -> Vec<PathBuf> {
        let on_path = || {
            self.import_path.iter().map(|entry| entry.join(name)).filter(|it| it.is_dir()).collect()
        };
        self.packages.get(name).cloned().unwrap_or_else(on_path)
    }
}
