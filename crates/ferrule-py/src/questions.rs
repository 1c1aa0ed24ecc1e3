//! What the fronts ask the engine without building anything.

use std::ffi::OsString;
use std::path::PathBuf;

use ferrule_engine::framework::torch;
use ferrule_engine::{self as engine, Env, argv};
use pyo3::prelude::*;

use crate::caller::Caller;
use crate::convert::{HostData, Request};
use crate::errors::OrRaise;
use crate::text::FsText;

#[pyfunction]
pub(crate) fn arch_flags(
    py: Python<'_>,
    flags: Vec<OsString>,
    host: HostData,
) -> PyResult<Vec<FsText>> {
    let env = Env::capture();
    Caller::run(py, "", &host, false, |host, observer| {
        engine::arch_flags(&argv::split_all(&flags)?, host, &env, observer).map(FsText::list)
    })
}

/// The include folders and the library folders of the request's dependencies.
#[pyfunction]
pub(crate) fn search_paths(
    request: Request,
    host: HostData,
) -> PyResult<(Vec<FsText>, Vec<FsText>)> {
    let paths = request
        .into_spec()
        .and_then(|spec| engine::search_paths(&spec, &host.to_host(), &Env::capture()));
    let (includes, libraries) = paths.or_raise("")?;
    Ok((FsText::list(includes), FsText::list(libraries)))
}

#[pyfunction]
pub(crate) fn cuda_home(host: HostData) -> Option<FsText> {
    engine::cuda_home(&host.to_host(), &Env::capture()).map(FsText::of)
}

#[pyfunction]
pub(crate) fn rocm_home(host: HostData) -> Option<FsText> {
    engine::rocm_home(&host.to_host(), &Env::capture()).map(FsText::of)
}

#[pyfunction]
pub(crate) fn cuda_include_dir(host: HostData) -> PyResult<FsText> {
    engine::cuda_include_dir(&host.to_host(), &Env::capture()).map(FsText::of).or_raise("")
}

#[pyfunction]
pub(crate) fn driver_folders() -> PyResult<Vec<FsText>> {
    engine::cuda_driver::folders(&Env::capture()).map(FsText::list).map_err(Into::into).or_raise("")
}

#[pyfunction]
pub(crate) fn default_build_root() -> PyResult<FsText> {
    torch::default_build_root(&Env::capture()).map(FsText::of).or_raise("")
}

#[pyfunction]
pub(crate) fn build_folder(name: &str, host: HostData) -> PyResult<FsText> {
    torch::default_build_folder(name, &host.to_host(), &Env::capture())
        .map(FsText::of)
        .or_raise(name)
}

/// Whether it suits the platform, why it may not work with torch, and its version.
#[pyfunction]
pub(crate) fn judge_compiler(
    command: OsString,
    host: HostData,
) -> PyResult<(bool, Option<String>, String)> {
    let installed = host
        .to_host()
        .framework
        .ok_or_else(|| engine::Error::Invalid("torch is not described".into()));
    let verdict = installed
        .and_then(|it| torch::judge_compiler(&command, &it, &Env::capture()))
        .or_raise("")?;
    Ok((verdict.suits_platform, verdict.objection, verdict.version))
}

/// Whether the functions of this `cpp_extension.py` have SYCL's arguments among the others.
#[pyfunction]
pub(crate) fn has_sycl_arguments(loader: PathBuf) -> bool {
    torch::has_sycl_arguments(&loader)
}

#[pyfunction]
pub(crate) fn keep_copy(name: &str, library: PathBuf) -> PyResult<FsText> {
    engine::keep_copy(&library, &Env::capture()).map(FsText::of).or_raise(name)
}

#[pyfunction]
pub(crate) fn place_copy(library: PathBuf, target: PathBuf) -> PyResult<()> {
    Ok(engine::place_copy(&library, &target)?)
}

/// Writes the inline sources into the build folder, and gives every source's path.
#[pyfunction]
pub(crate) fn show_sources(request: Request) -> PyResult<Vec<FsText>> {
    Ok(FsText::list(engine::show_sources(&request.into_spec().or_raise("")?, &Env::capture())))
}
