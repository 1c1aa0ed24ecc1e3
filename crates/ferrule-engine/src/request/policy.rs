//! The user's switches, read once for each request.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;

use ferrule_cache::Store;
use ferrule_sys::Env;
use ferrule_toolchain::LAUNCHER;

use crate::error::Error;
use crate::observer::{Emit, Event};

pub(crate) const NO_FAST_PATHS: &str = "FERRULE_NO_FAST_PATHS";
pub(crate) const NO_BUILD: &str = "FERRULE_NO_BUILD";
pub(crate) const LAYERS: &str = "FERRULE_CACHE_LAYERS";
pub(crate) const STRICT: &str = "FERRULE_STRICT";
pub(crate) const VERIFY: &str = "FERRULE_VERIFY";

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// Whether to use the fast paths, and every other shortcut that only saves time.
    pub has_fast_paths: bool,
    pub may_build: bool,
    /// Whether to build everything, whatever the cache holds.
    pub is_forced: bool,
    /// Whether to check the device code of each split CUDA source against a plain compile's.
    pub verifies: bool,
    /// Whether flags that cannot work stay as they are, so that the verdict is the framework's own.
    pub is_strict: bool,
    /// The cache's size limit, in bytes.
    pub size_limit: Option<u64>,
    /// Read-only caches to look in after the user's own.
    pub layers: Vec<PathBuf>,
    /// The name or path of distcc or sccache.
    pub launcher: Option<OsString>,
    /// The value of `MAX_JOBS`, not yet parsed.
    pub max_jobs: Option<OsString>,
}

impl Policy {
    pub fn read(env: &Env) -> Result<Self, Error> {
        let layers = env.get(LAYERS).into_iter().flat_map(std::env::split_paths);
        Ok(Self {
            has_fast_paths: !env.is_on(NO_FAST_PATHS),
            may_build: !env.is_on(NO_BUILD),
            is_forced: false,
            verifies: env.is_on(VERIFY),
            is_strict: env.is_on(STRICT),
            size_limit: env.cache_size_limit()?,
            layers: layers
                .filter(|it| !it.as_os_str().is_empty())
                .map(|it| env.absolute(it))
                .collect(),
            launcher: env.get(LAUNCHER).map(Into::into),
            max_jobs: env.get("MAX_JOBS").map(Into::into),
        })
    }

    /// The read-only stores to search. The cache comes first, since it can serve as a layer even if it
    /// cannot be written.
    pub fn all_layers(&self, env: &Env) -> impl Iterator<Item = Store> {
        env.cache_dir().into_iter().chain(self.layers.clone()).map(Store::read_only)
    }

    /// Those of them that are not `store` itself.
    pub fn layers_behind(&self, store: &Store, env: &Env) -> impl Iterator<Item = Store> {
        self.all_layers(env).filter(|it| it.root() != store.root())
    }

    /// `MAX_JOBS`, or else the number of processors that this process may use.
    pub fn job_limit(&self, emit: Emit) -> usize {
        let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
        let Some(value) = &self.max_jobs else { return processors };
        match value.to_string_lossy().trim().parse() {
            Ok(0) => processors,
            Ok(jobs) => jobs,
            Err(_) => {
                emit(Event::Warning(format!(
                    "MAX_JOBS is {value:?}, which is not a count of jobs; using {processors}"
                )));
                processors
            }
        }
    }
}
