//! The engine's lock as a context manager.

use std::time::Duration;

use ferrule_engine::{self as engine, Env};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

#[pyclass]
pub(crate) struct NamedLock {
    subject: String,
    held: Option<engine::NamedLock>,
}

#[pymethods]
impl NamedLock {
    #[new]
    fn new(subject: String) -> Self {
        Self { subject, held: None }
    }

    fn __enter__(&mut self, py: Python<'_>) -> PyResult<()> {
        let env = Env::capture();
        loop {
            self.held = engine::NamedLock::try_take(&self.subject, &env);
            if self.held.is_some() {
                return Ok(());
            }
            py.detach(|| std::thread::sleep(Duration::from_millis(20)));
            py.check_signals()?;
        }
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&mut self, _exception: &Bound<'_, PyTuple>) {
        self.held = None;
    }
}
