//! What setuptools commands ask of the engine.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use ferrule_engine::{self as engine, Env};
use pyo3::prelude::*;

use crate::caller::Caller;
use crate::convert::{HostData, Request};
use crate::errors::OrRaise;
use crate::text::FsText;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Wanted {
    project: String,
    version: String,
    base_url: String,
    own_tag: String,
    supported_tags: Vec<String>,
    folder: PathBuf,
    extensions: Vec<String>,
    requirements: Vec<String>,
    needs_torch: bool,
    may_use_torch: bool,
    root: PathBuf,
    declared: Vec<PathBuf>,
    include_dirs: Vec<PathBuf>,
}

/// Tells whether it was cached. The request's relative paths start at `project`, and `variables`
/// override the environment's.
#[pyfunction]
pub(crate) fn build_into(
    py: Python<'_>,
    target: PathBuf,
    project: PathBuf,
    variables: HashMap<String, OsString>,
    request: Request,
    host: HostData,
    verbose: bool,
) -> PyResult<bool> {
    let (env, name) = (in_project(project, &variables), request.name().to_string());
    Caller::run(py, &name, &host, verbose, |host, observer| {
        let spec = request.into_spec()?;
        observer.follows_torch = engine::framework::torch::follows_torch(&spec);
        Ok(engine::build_into(&target, &spec, host, &env, observer)?.cached)
    })
}

#[pyfunction]
pub(crate) fn check(py: Python<'_>, request: Request, host: HostData) -> PyResult<()> {
    let (env, name) = (Env::capture(), request.name().to_string());
    Caller::run(py, &name, &host, false, |host, observer| {
        engine::check(&request.into_spec()?, host, &env, observer)
    })
}

#[pyfunction]
pub(crate) fn listed_sources(file: PathBuf, key: &str) -> PyResult<Vec<FsText>> {
    engine::listed_sources(&file, key).map(FsText::list).or_raise("")
}

#[pyfunction]
pub(crate) fn version_in(file: PathBuf) -> PyResult<String> {
    ferrule_wheels::version_in(&file).or_raise("")
}

#[pyfunction]
pub(crate) fn local_version(host: HostData) -> String {
    ferrule_wheels::local_version(&host.to_host(), &Env::capture())
}

/// Gives the output of the project's `setup.py`, if that had to run and failed.
#[pyfunction]
pub(crate) fn translate_again(
    py: Python<'_>,
    python: OsString,
    project: PathBuf,
    variables: HashMap<String, OsString>,
    sources: Vec<PathBuf>,
    library: PathBuf,
    host: HostData,
) -> PyResult<Option<String>> {
    let env = in_project(project, &variables);
    Caller::run(py, "", &host, false, |_, observer| {
        engine::supervise(observer, |_, cancel| {
            ferrule_wheels::translate_again(python, &sources, &library, &env, cancel)
        })
    })
}

fn in_project(project: PathBuf, variables: &HashMap<String, OsString>) -> Env {
    let env = variables.iter().fold(Env::capture(), |env, (name, value)| env.with(name, value));
    env.in_folder(project)
}

#[pyfunction]
pub(crate) fn finish_wheel(
    wheel: PathBuf,
    sources: &str,
    needs_torch: bool,
    host: HostData,
) -> PyResult<()> {
    ferrule_wheels::finish(&wheel, sources, needs_torch, &host.to_host()).or_raise("")
}

/// The wheel if one fits, what was tried, whether building is allowed, and the record of the sources.
#[pyfunction]
pub(crate) fn fetch_wheel(
    py: Python<'_>,
    wanted: Wanted,
    host: HostData,
) -> PyResult<(Option<FsText>, Vec<String>, bool, String)> {
    let wanted = ferrule_wheels::Wanted {
        project: wanted.project,
        version: wanted.version,
        base_url: wanted.base_url,
        own_tag: wanted.own_tag,
        supported_tags: wanted.supported_tags,
        folder: wanted.folder,
        extensions: wanted.extensions,
        requirements: wanted.requirements,
        needs_torch: wanted.needs_torch,
        may_use_torch: wanted.may_use_torch,
        sources: ferrule_wheels::Sources::read(
            &wanted.root,
            &wanted.declared,
            &wanted.include_dirs,
        ),
    };
    let env = Env::capture();
    let outcome = Caller::run(py, "", &host, false, |host, observer| {
        ferrule_wheels::fetch(&wanted, host, &env, observer)
    })?;
    Ok((outcome.wheel.map(FsText::of), outcome.log, outcome.may_build, wanted.sources.record()))
}
