//! Paths as a root plus a relative part, so that a moved project or environment still hits.

use std::path::{Path, PathBuf};

use ferrule_sys::find_program;
use serde::{Deserialize, Serialize};

/// How a path was reached. Variants are stored by position, so add new ones only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Root {
    Absolute,
    /// The folder in which the work runs.
    Workdir,
    /// A search of `PATH`.
    Programs,
    /// The nth folder that the request names.
    Anchor(u32),
    /// The folder that the compiler is installed in, if its path is not in the key.
    Compiler,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub root: Root,
    pub path: PathBuf,
}

impl Location {
    /// The location of a path as written: absolute, or relative to the working folder.
    pub fn literal(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let root = if path.is_absolute() { Root::Absolute } else { Root::Workdir };
        Self { root, path }
    }

    pub fn workdir() -> Self {
        Self::literal("")
    }

    pub fn anchor(index: u32) -> Self {
        Self { root: Root::Anchor(index), path: PathBuf::new() }
    }

    /// A program as `exec` would find it.
    pub fn program(name: &Path) -> Self {
        if name.components().count() > 1 {
            return Self::literal(name);
        }
        Self { root: Root::Programs, path: name.into() }
    }

    #[must_use]
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        let name = name.as_ref();
        if name.is_absolute() {
            return Self::literal(name);
        }
        Self { root: self.root, path: self.path.join(name) }
    }

    #[must_use]
    pub fn folder(&self) -> Self {
        Self { root: self.root, path: self.path.parent().unwrap_or(&self.path).into() }
    }
}

/// Where each root is for one request.
#[derive(Clone, Debug, Default)]
pub struct Roots {
    pub workdir: PathBuf,
    pub programs: Vec<PathBuf>,
    pub anchors: Vec<PathBuf>,
    pub compiler: Option<PathBuf>,
}

impl Roots {
    /// The real path of `path` under `root`. If this request has no such root, the result is the
    /// empty path, which never exists.
    pub fn resolve(&self, root: Root, path: &Path) -> PathBuf {
        let under = |base: &PathBuf| {
            if path.as_os_str().is_empty() { base.clone() } else { base.join(path) }
        };
        match root {
            Root::Absolute => path.into(),
            Root::Workdir => under(&self.workdir),
            Root::Programs if path.as_os_str().is_empty() => PathBuf::new(),
            Root::Programs => find_program(&self.programs, path).unwrap_or_default(),
            Root::Anchor(index) => self.anchors.get(index as usize).map(under).unwrap_or_default(),
            Root::Compiler => self.compiler.as_ref().map(under).unwrap_or_default(),
        }
    }

    pub fn path(&self, location: &Location) -> PathBuf {
        self.resolve(location.root, &location.path)
    }

    /// The location of a path that the compiler chose by itself.
    pub fn of_compilers(&self, path: &Path) -> Location {
        match self.compiler.as_ref().and_then(|home| path.strip_prefix(home).ok()) {
            Some(inside) => Location { root: Root::Compiler, path: inside.into() },
            None => Location::literal(path),
        }
    }
}
