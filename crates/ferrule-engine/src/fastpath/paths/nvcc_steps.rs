//! Runs nvcc's steps in parallel and caches each, so that an edit to a kernel does not recompile
//! the host code.

use ferrule_prelude::{Outcome, check_nvcc};
use ferrule_toolchain::Language;

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::report::data::Reason;

pub(crate) struct NvccSteps;

impl FastPath<CompileStep<'_>> for NvccSteps {
    fn name(&self) -> &'static str {
        "nvcc_steps"
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Reason> {
        let compilation = &step.compile.compilation;

        if compilation.language() != Language::Cuda {
            return Err(Reason::irrelevant("it is for CUDA sources"));
        }
        attempt.check_has_no_prelude()?;
        if attempt.cuts_headers {
            return Err(Reason::irrelevant("the header cut runs them"));
        }
        attempt
            .check_is_local()
            .and_then(|()| check_nvcc(compilation))
            .map_err(|it| Reason::from(&it))?;
        attempt.by_steps = true;
        Ok(())
    }

    fn check(
        &self,
        _: &CompileStep,
        _: &CompileAttempt,
        Outcome { ran, .. }: &Outcome,
    ) -> Result<Option<Objection>, Error> {
        Ok(ran.steps_refusal.clone().map(Objection::Bypassed))
    }
}
