//! The list of findings, and what the doctor works with.

use std::path::Path;

use ferrule_cache::Store;
use ferrule_sys::Env;
use serde::Serialize;

use crate::error::Error;
use crate::observer::Observer;
use crate::request::dependency::Dependency;
use crate::request::host::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Worth knowing, but it stops nothing that this environment is set up for.
    Note,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub subject: String,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
    pub passed_over: Vec<String>,
}

/// The Python that is being checked.
pub trait Interpreter: Observer {
    fn describe(&mut self, deps: &[Dependency]) -> Result<Host, Error>;

    /// Imports a module, and calls its `value`.
    fn call(
        &mut self,
        name: &str,
        library: &Path,
        dll_folders: &[std::path::PathBuf],
    ) -> Result<i64, String>;
}

pub(crate) struct Doctor<'a> {
    pub interpreter: &'a mut dyn Interpreter,
    /// The interpreter's description. It includes the framework, if that is installed and can be
    /// imported.
    pub host: Host,
    /// The environment for the trial builds. Its cache is empty, so that they test the tools as
    /// they are now.
    pub env: Env,
    pub store: Store,
    pub checks: Vec<Check>,
}

impl Doctor<'_> {
    pub fn add(
        &mut self,
        subject: impl Into<String>,
        status: Status,
        detail: impl Into<String>,
    ) -> &mut Check {
        let index = self.checks.len();
        self.checks.push(Check {
            subject: subject.into(),
            status,
            detail: detail.into(),
            fix: None,
            passed_over: Vec::new(),
        });
        &mut self.checks[index]
    }

    pub fn add_error(
        &mut self,
        subject: impl Into<String>,
        status: Status,
        error: &Error,
    ) -> &mut Check {
        let check = self.add(subject, status, error.to_string());
        check.fix = error.hint().map(Into::into);
        check
    }
}
