//! Paths and arguments on their way to Python.

use std::ffi::OsString;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

/// A path or an argument that is decoded as Python decodes file names. PyO3 would assume UTF-8,
/// whatever the locale.
pub(crate) struct FsText(OsString);

impl FsText {
    pub fn of(text: impl Into<OsString>) -> Self {
        Self(text.into())
    }

    pub fn list(texts: impl IntoIterator<Item: Into<OsString>>) -> Vec<Self> {
        texts.into_iter().map(Self::of).collect()
    }
}

impl<'py> IntoPyObject<'py> for FsText {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        if let Some(text) = self.0.to_str().filter(|text| text.is_ascii()) {
            return Ok(PyString::new(py, text).into_any());
        }
        py.import("os")?.call_method1("fsdecode", (PyBytes::new(py, self.0.as_encoded_bytes()),))
    }
}
