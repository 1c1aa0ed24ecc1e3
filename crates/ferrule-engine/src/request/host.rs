//! The interpreter that will load the result, as plain data.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use ferrule_sys::Platform;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    /// Python's version, such as `311` or `314t`.
    pub python_tag: String,
    pub platform: Platform,
    /// glibc's version, such as `2.36`.
    pub glibc: Option<String>,
    /// On Windows, the folder with Python's DLL.
    pub windows_home: Option<PathBuf>,
    /// The compiler command that Python was built with.
    pub compiler: Option<OsString>,
    /// The flags that setuptools gives every compile.
    pub package_flags: Option<OsString>,
    pub prefix: PathBuf,
    pub site_packages: PathBuf,
    pub include_dirs: Vec<PathBuf>,
    pub import_path: Vec<PathBuf>,
    /// The folders of the packages that Python has located, by name. Other packages are sought on
    /// `import_path`.
    pub packages: HashMap<String, Vec<PathBuf>>,
    /// Set only if the request depends on the framework, since describing it means importing it.
    pub framework: Option<Framework>,
    /// A command that detaches itself, then passes its input to [`crate::run_background_job`].
    /// Empty if there is no such command.
    pub background_command: Vec<OsString>,
}

/// The installed tensor library that an extension is built against.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Framework {
    /// The folder that holds `include` and `lib`.
    pub root: PathBuf,
    /// The Python file of the framework's own extension builder.
    pub loader: PathBuf,
    pub version: String,
    pub cuda: Option<String>,
    pub hip: Option<String>,
    pub rocm: Option<String>,
    /// For ROCm, the architectures that the framework was built for, separated by spaces.
    pub built_for: String,
    pub cxx11_abi: bool,
    /// pybind11's ABI macros and their values, in the versions that export them.
    pub pybind11_abi: Vec<(String, String)>,
}

impl Host {
    pub(crate) fn has_rocm_framework(&self) -> bool {
        self.framework.as_ref().is_some_and(|framework| framework.hip.is_some())
    }

    pub(crate) fn package(&self, name: &str) -> Vec<PathBuf> {
        let on_path = || {
            self.import_path.iter().map(|entry| entry.join(name)).filter(|it| it.is_dir()).collect()
        };
        self.packages.get(name).cloned().unwrap_or_else(on_path)
    }
}
