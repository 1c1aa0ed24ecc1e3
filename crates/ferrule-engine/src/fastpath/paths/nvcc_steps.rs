//! Runs nvcc's steps in parallel and caches each, so that an edit to a kernel does not recompile
//! the host code.

use ferrule_prelude::{Outcome, check_nvcc};
use ferrule_toolchain::Language;

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::fastpath::verify;
use crate::report::data::Reason;

pub(crate) struct NvccSteps;

impl FastPath<CompileStep<'_>> for NvccSteps {
    fn name(&self) -> &'static str {
        "nvcc_steps"
    }

    fn attempt(&self, step: &CompileStep) -> Result<CompileAttempt, Reason> {
        let compilation = &step.compile.compilation;

        if compilation.language() != Language::Cuda {
            return Err(Reason::irrelevant("it is for CUDA sources"));
        }
        check_nvcc(compilation).map(|()| CompileAttempt::NvccSteps).map_err(|it| Reason::from(&it))
    }

    fn check(&self, step: &CompileStep, outcome: &Outcome) -> Result<Option<Objection>, Error> {
        verify::objection_to(step, outcome)
    }
}
