//! `ferrule._native`: conversions, exceptions and signals. Nothing here is public.

mod authoring;
mod caller;
mod convert;
mod errors;
mod launcher;
mod loading;
mod named_lock;
mod packages;
mod questions;
mod text;

use std::ffi::OsString;

use ferrule_engine::{self as engine, Env};
use pyo3::prelude::*;

use crate::caller::{Caller, Console};
use crate::convert::{HostData, Request};
use crate::errors::OrRaise;
use crate::text::FsText;

/// Gives the library's path, whether it was cached, and the report as JSON.
#[pyfunction]
fn build(
    py: Python<'_>,
    request: Request,
    host: HostData,
    verbose: bool,
) -> PyResult<(FsText, bool, String)> {
    // Taken under the GIL, so that no Python thread is changing it.
    let env = Env::capture();
    let name = request.name().to_string();
    let built = Caller::run(py, &name, &host, verbose, |host, observer| {
        engine::build(&request.into_spec()?, host, &env, observer)
    })?;
    Ok((FsText::of(built.path), built.cached, built.report.to_json().to_string()))
}

#[pyfunction]
fn run_background_job(job: &[u8]) -> PyResult<()> {
    engine::run_background_job(job, &Env::capture()).or_raise("prelude")
}

/// Runs the `ferrule` command. `describe` takes names of dependencies and gives the host.
#[pyfunction]
fn main(argv: Vec<OsString>, describe: Bound<'_, PyAny>) -> i32 {
    ferrule_cli::main(argv, &Env::capture(), &mut Console { describe })
}

#[pymodule(gil_used = false)]
mod _native {
    #[pymodule_export]
    use super::{build, main, run_background_job};

    #[pymodule_export]
    use super::questions::{
        arch_flags, build_folder, cuda_home, cuda_include_dir, default_build_root, driver_folders,
        has_sycl_arguments, judge_compiler, keep_copy, place_copy, rocm_home, search_paths,
        show_sources,
    };

    #[pymodule_export]
    use super::authoring::{compile_commands, disassemble, kernels, read_cell};

    #[pymodule_export]
    use super::launcher::{
        command_prefix, is_wrappers, ninja_launcher, precompiles_for_inductor, routed_ninja,
        run_path_flag,
    };

    #[pymodule_export]
    use super::loading::{Loading, explain, library_for, registrations};

    #[pymodule_export]
    use super::packages::{
        build_into, check, fetch_wheel, finish_wheel, listed_sources, local_version,
        translate_again, version_in,
    };

    #[pymodule_export]
    use super::named_lock::NamedLock;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
