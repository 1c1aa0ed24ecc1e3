//! What the stages of a running build are given.

use std::path::PathBuf;

use crate::context::build_context::{BuildContext, Made};
use crate::error::Error;
use crate::fastpath::runner;
use crate::lookup::sharing::Sharing;
use crate::plan::steps::Compile;
use crate::report::data::{Reason, StepOutcome};
use crate::report::history::LastBuild;
use crate::report::reporter::Reporter;
use crate::request::Request;

pub(crate) struct Execution<'a> {
    pub request: Request<'a>,
    pub compiles: &'a [Compile],
    /// The folders of headers that only a package manager changes.
    pub installed: &'a [PathBuf],
    /// How many links follow the compiles.
    pub links: usize,
    pub context: &'a BuildContext<'a>,
    pub sharing: &'a Sharing<'a>,
    pub reporter: &'a Reporter,
    /// Whether cached results may be used. `false` if the cached library did not load, in which
    /// case everything is rebuilt without fast paths.
    pub may_reuse: bool,
}

/// Why a step runs although nothing about it has changed.
pub(crate) const CLEAN_REBUILD: &str =
    "the cached library did not load, so all of it is built anew";

impl Execution<'_> {
    /// Why the fast paths are off, if they are.
    pub fn switch(&self) -> Option<Reason> {
        runner::switch(self.request.policy)
            .or_else(|| (!self.may_reuse).then(|| Reason::because(CLEAN_REBUILD)))
    }

    /// Why no cached object may serve for `compile`.
    pub fn reason_to_rerun(&self, compile: &Compile) -> Option<String> {
        let is_clean = (!self.may_reuse).then(|| CLEAN_REBUILD.into());
        is_clean.or_else(|| compile.reason_to_rerun(self.request.policy))
    }

    pub fn previous_build(&self) -> Option<&LastBuild> {
        self.reporter.previous(self.context.store)
    }
}

/// A source's object, in the store.
pub(crate) struct Object {
    pub made: Made,
    /// The files that its compile read, if that has just run and cannot be cached.
    pub untracked_inputs: Vec<PathBuf>,
    /// Whether that compile also wrote files that Ferrule did not expect.
    pub has_other_files: bool,
}

impl From<Made> for Object {
    fn from(made: Made) -> Self {
        Self { made, untracked_inputs: Vec::new(), has_other_files: false }
    }
}

/// How a step that had to run ended.
pub(crate) fn outcome_of<T>(result: &Result<T, Error>) -> StepOutcome {
    match result {
        Ok(_) => StepOutcome::Built,
        Err(Error::Interrupted) => StepOutcome::NotRun,
        Err(_) => StepOutcome::Failed,
    }
}
