//! The launcher, for the builders that Python patches.

use std::path::PathBuf;

use ferrule_engine::{self as engine, Env};
use pyo3::prelude::*;

#[pyfunction]
pub(crate) fn ninja_launcher(launcher: PathBuf) -> Option<String> {
    engine::ninja_launcher(&launcher, &Env::capture())
}

#[pyfunction]
pub(crate) fn routed_ninja(text: &[u8], launcher: &str) -> Vec<u8> {
    engine::routed_ninja(text, launcher)
}

#[pyfunction]
pub(crate) fn command_prefix(launcher: PathBuf) -> Option<String> {
    engine::command_prefix(&launcher, &Env::capture())
}

#[pyfunction]
pub(crate) fn precompiles_for_inductor(header: &str, command: &str) -> bool {
    engine::framework::torch::precompiles_for_inductor(header, command, &Env::capture())
}

#[pyfunction]
pub(crate) fn run_path_flag(cuda_home: PathBuf) -> Option<String> {
    engine::run_path_flag(&cuda_home)
}

#[pyfunction]
pub(crate) fn is_wrappers(path: PathBuf) -> bool {
    engine::wrappers::is_named_in(path)
}
