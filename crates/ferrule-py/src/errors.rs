//! The engine's errors as Python's.

use std::io;

use ferrule_engine::Error;
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;

use crate::text::FsText;

/// Converts an engine error to an exception. `name` is the extension's, or empty if the call was
/// not about one.
pub(crate) fn to_python(error: Error, name: &str) -> PyErr {
    with_message(&error, name, error.report(name))
}

/// Like `to_python`, with `message` as the text of Ferrule's own exception classes.
pub(crate) fn with_message(error: &Error, name: &str, message: String) -> PyErr {
    let class = match error {
        Error::Invalid(_) => return PyValueError::new_err(error.to_string()),
        Error::Source(cause) => return io::Error::new(cause.kind(), error.to_string()).into(),
        Error::Interrupted => return PyKeyboardInterrupt::new_err(()),
        Error::Setup { .. } => "ToolchainError",
        Error::Load { .. } => "LoadError",
        Error::TimedOut(..) => "BuildTimeoutError",
        Error::Failed(_) | Error::Cache(_) | Error::NotBuilt(_) => "BuildError",
    };
    Python::attach(|py| typed(py, class, error, name, message)).unwrap_or_else(|failure| failure)
}

pub(crate) trait OrRaise<T> {
    fn or_raise(self, name: &str) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    fn or_raise(self, name: &str) -> PyResult<T> {
        self.map_err(|error| to_python(error, name))
    }
}

fn typed(
    py: Python<'_>,
    class: &str,
    error: &Error,
    name: &str,
    message: String,
) -> PyResult<PyErr> {
    let exception = py.import("ferrule._errors")?.getattr(class)?.call1((message,))?;
    if let Error::Load { path, .. } = error {
        exception.setattr("name", name)?;
        exception.setattr("path", FsText::of(path))?;
    } else {
        exception.setattr("diagnostic", error.to_string())?;
    }
    exception.setattr("hint", error.hint())?;
    if let Error::Failed(failure) = error {
        exception.setattr("command", &failure.command)?;
        exception.setattr("output", &failure.output)?;
        if let Some(log) = &failure.log {
            exception.setattr(
                "log_path",
                py.import("pathlib")?.call_method1("Path", (FsText::of(log),))?,
            )?;
        }
    }
    Ok(PyErr::from_value(exception))
}
