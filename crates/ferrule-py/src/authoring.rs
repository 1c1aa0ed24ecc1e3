//! What an extension's author asks about it: its kernels, its commands, and a notebook's cell.

use std::path::PathBuf;

use ferrule_engine::framework::notebook::Cell;
use ferrule_engine::{self as engine, Env};
use ferrule_inspect::gpu;
use pyo3::prelude::*;

use crate::caller::Caller;
use crate::convert::{HostData, Request};
use crate::errors::OrRaise;

/// The library's kernels as JSON, and as the lines of a table.
#[pyfunction]
pub(crate) fn kernels(py: Python<'_>, library: PathBuf) -> PyResult<(String, Vec<String>)> {
    let kernels = py.detach(|| gpu::kernels(&library))?;
    Ok((serde_json::json!(kernels).to_string(), gpu::table(&kernels)))
}

#[pyfunction]
pub(crate) fn disassemble(
    py: Python<'_>,
    library: PathBuf,
    kernel: &str,
    as_ptx: bool,
    host: HostData,
) -> PyResult<String> {
    let env = Env::capture();
    Caller::run(py, "", &host, false, |host, _| {
        engine::disassemble(&library, kernel, as_ptx, host, &env)
    })
}

#[pyfunction]
pub(crate) fn compile_commands(
    py: Python<'_>,
    request: Request,
    host: HostData,
) -> PyResult<String> {
    let (env, name) = (Env::capture(), request.name().to_string());
    Caller::run(py, &name, &host, false, |host, observer| {
        engine::compile_commands(&request.into_spec()?, host, &env, observer)
    })
}

/// The module's name, whether the cell is CUDA, its binding library, and the functions to bind.
#[pyfunction]
pub(crate) fn read_cell(
    text: &[u8],
) -> PyResult<(String, bool, &'static str, Option<Vec<String>>)> {
    let Cell { name, is_cuda, library, functions } = Cell::read(text).or_raise("")?;
    Ok((name, is_cuda, library, functions))
}
