//! What a link will run, and where that will look for libraries.

use std::path::PathBuf;

use ferrule_sys::{Error, Runner};
use serde::{Deserialize, Serialize};

use crate::deps::dep_format::DepFormat;
use crate::probe::parts::Parts;
use crate::probe::probe_cache::Answer;

#[derive(Serialize, Deserialize)]
pub struct Linker {
    pub parts: Parts,
    pub folders: Vec<PathBuf>,
    /// More folders that the linker searches, in an unknown order.
    pub other_folders: Vec<PathBuf>,
    /// Whether the driver would also compile something, such as a source among the flags.
    pub also_compiles: bool,
    pub dep_format: DepFormat,
}

impl Answer for Linker {
    fn parts(&self) -> &Parts {
        &self.parts
    }

    fn folders(&self) -> Vec<&PathBuf> {
        self.folders.iter().chain(&self.other_folders).collect()
    }
}

impl Linker {
    /// Describes a linker that is run without a driver. The first of `programs` is the linker.
    pub(crate) fn standalone(
        runner: &Runner,
        programs: Vec<PathBuf>,
        dep_format: DepFormat,
        folders: Vec<PathBuf>,
        other_folders: Vec<PathBuf>,
    ) -> Result<Option<Self>, Error> {
        let mut parts = Parts { programs, ..Parts::default() };
        parts.add_what_they_read(runner)?;
        Ok(Some(Self { parts, folders, other_folders, also_compiles: false, dep_format }))
    }
}

/// The folders in `LIBRARY_PATH`.
pub(crate) fn library_path(runner: &Runner) -> Vec<PathBuf> {
    runner.variable("LIBRARY_PATH").into_iter().flat_map(std::env::split_paths).collect()
}
