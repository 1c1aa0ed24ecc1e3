//! Options that several commands share.

use std::ffi::OsString;
use std::path::PathBuf;

use ferrule_engine::{Error, Spec, argv};

#[derive(clap::Args)]
pub(crate) struct CompileOptions {
    /// A dependency: torch, cuda, hip, pybind11, nanobind, numpy, cudnn, cutlass, nccl, ...
    #[arg(short, long = "dep", value_name = "NAME")]
    deps: Vec<String>,
    /// Flags for C and C++, split as by a shell
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    cflags: Vec<OsString>,
    /// Flags for nvcc or hipcc, split as by a shell
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    cuda_flags: Vec<OsString>,
    /// GPU architectures, such as "8.0;9.0+PTX" or "gfx942"
    #[arg(long, value_name = "LIST")]
    cuda_archs: Option<String>,
    /// A folder to search for headers
    #[arg(short = 'I', long = "include-dir", value_name = "DIR")]
    include_dirs: Vec<PathBuf>,
}

impl CompileOptions {
    /// An empty `--cflags` counts.
    pub fn has_flags(&self) -> bool {
        !self.cflags.is_empty() || !self.cuda_flags.is_empty()
    }

    pub fn spec(&self, name: &str) -> Result<Spec, Error> {
        let mut spec = Spec {
            name: name.into(),
            cflags: argv::split_all(&self.cflags)?,
            cuda_flags: argv::split_all(&self.cuda_flags)?,
            cuda_archs: self.cuda_archs.clone(),
            include_dirs: self.include_dirs.clone(),
            ..Spec::default()
        };
        self.deps.iter().try_for_each(|list| spec.add_dependencies(list)).map(|()| spec)
    }
}
