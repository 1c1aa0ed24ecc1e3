//! What the commands need from Python. `ferrule-py` supplies it.

use std::path::{Path, PathBuf};

use ferrule_engine::{Dependency, Error, Host};

/// The Python that the command runs in, and builds for.
pub trait Interpreter {
    fn describe(&mut self, deps: &[Dependency]) -> Result<Host, Error>;

    /// The folder of the `sitecustomize` that installs Ferrule.
    fn startup_folder(&self) -> PathBuf;

    /// The path of `ferrule-cc`, if it was installed with this Ferrule.
    fn launcher(&self) -> Option<PathBuf>;

    /// Imports a module, and calls its `value`.
    fn call(&mut self, name: &str, library: &Path, dll_folders: &[PathBuf]) -> Result<i64, String>;

    /// Imports a module, and gives the text of its `.pyi` file.
    fn stub(&mut self, name: &str, library: &Path) -> Result<String, String>;

    fn is_interrupted(&mut self) -> bool;
}
