//! Loading a library, as steps that Python drives. Python itself calls `dlopen` between the steps,
//! so that no Rust frame is on the stack. With one there, a C++ exception from a static initialiser
//! would abort the process without its message.

use std::path::PathBuf;

use ferrule_engine::{self as engine, Env, Registrations};
use pyo3::prelude::*;

use crate::caller::Caller;
use crate::convert::{HostData, Request};
use crate::errors::{self, OrRaise};
use crate::text::FsText;

#[pyclass]
pub(crate) struct Loading {
    state: engine::Loading,
    name: String,
    host: HostData,
    env: Env,
    verbose: bool,
}

#[pymethods]
impl Loading {
    #[new]
    fn new(request: Request, host: HostData, verbose: bool) -> PyResult<Self> {
        let name = request.name().to_string();
        let spec = request.into_spec().or_raise(&name)?;
        Ok(Self { state: engine::Loading::new(spec), name, host, env: Env::capture(), verbose })
    }

    /// The name and the library to load, the path that the caller should know it by, and the folders
    /// in which to seek its DLLs.
    fn offer(&mut self, py: Python<'_>) -> PyResult<(String, FsText, FsText, Vec<FsText>)> {
        let Self { state, name, host, env, verbose } = self;
        let offer = Caller::run(py, name, host, *verbose, |host, caller| {
            caller.follows_torch = engine::framework::torch::follows_torch(state.spec());
            state.offer(host, env, caller)
        })?;
        Ok((
            offer.name,
            FsText::of(offer.library),
            FsText::of(offer.shown),
            FsText::list(offer.dll_folders),
        ))
    }

    /// Reports that the offered library did not load. It raises, unless `offer` has another one to
    /// try.
    fn refuse(&mut self, error: &Bound<'_, PyAny>) -> PyResult<()> {
        let (Self { state, name, host, env, verbose }, complaint) = (self, complaint(error)?);
        let refused = Caller::run(error.py(), name, host, *verbose, |host, caller| {
            state.refuse(complaint, host, env, caller)
        });
        refused.inspect_err(|raised| {
            raised.set_cause(error.py(), Some(PyErr::from_value(error.clone())))
        })
    }
}

/// The path to load in place of a library that an earlier call left in a build folder.
#[pyfunction]
pub(crate) fn library_for(name: &str, file: PathBuf, host: HostData) -> PyResult<FsText> {
    engine::library_for(&file, &host.to_host(), &Env::capture()).map(FsText::of).or_raise(name)
}

/// The exception to raise for a library that did not load.
#[pyfunction]
pub(crate) fn explain(
    name: &str,
    library: PathBuf,
    error: &Bound<'_, PyAny>,
    host: HostData,
) -> PyResult<PyErr> {
    let explained = engine::explain(library, complaint(error)?, &host.to_host(), &Env::capture());
    Ok(errors::to_python(explained, name))
}

/// Whether a library defines operators and in which namespaces, or `None` if it registers nothing.
#[pyfunction]
pub(crate) fn registrations(library: PathBuf) -> Option<(bool, Vec<String>)> {
    let found = Registrations::of(&library)?;
    Some((found.defines, found.namespaces.into_iter().collect()))
}

/// The text of a loader's exception. Paths in it may hold bytes that Python has escaped as
/// surrogates.
fn complaint(error: &Bound<'_, PyAny>) -> PyResult<String> {
    let bytes = error.str()?.call_method1("encode", ("utf-8", "surrogateescape"))?;
    Ok(String::from_utf8_lossy(&bytes.extract::<Vec<u8>>()?).into_owned())
}
