//! The Python and the search path that a library is checked against.

use std::path::PathBuf;

/// The Python that would load the library. It is the one that runs this code.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// Such as `311`.
    pub python_tag: String,
    pub framework: Option<PathBuf>,
    /// Where a wheel would be installed.
    pub site_packages: Option<PathBuf>,
    /// The folders of `LD_LIBRARY_PATH`.
    pub library_path: Vec<PathBuf>,
    /// Whether to treat NVIDIA's driver as installed, because it will be on the machine that runs
    /// the code.
    pub assumes_driver: bool,
}
