//! Runs nvcc's steps in parallel and caches each, so that an edit to a kernel does not recompile
//! the host code.

use ferrule_toolchain::{Compilation, Language, Ran};

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::report::data::Skip;

pub(crate) struct NvccSteps;

impl FastPath<CompileStep<'_>> for NvccSteps {
    fn name(&self) -> &'static str {
        "nvcc_steps"
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Skip> {
        let compilation = &step.compile.compilation;

        if compilation.language() != Language::Cuda {
            return Err(Skip::irrelevant("it is for CUDA sources"));
        }
        attempt.check_has_no_prelude()?;
        check_usable(compilation, attempt)?;
        attempt.by_steps = true;
        Ok(())
    }

    fn check(
        &self,
        _: &CompileStep,
        _: &CompileAttempt,
        ran: &Ran,
    ) -> Result<Option<Objection>, Error> {
        Ok(ran.steps_refusal.clone().map(Objection::Bypassed))
    }
}

/// Whether Ferrule can run the steps of this CUDA compile itself.
pub(crate) fn check_usable(
    compilation: &Compilation,
    attempt: &CompileAttempt,
) -> Result<(), Skip> {
    let compiler = compilation.compiler();
    if attempt.is_on_workers {
        return Err(Skip::because("the source is compiled on another machine"));
    }
    if !compiler.features().runs_by_steps {
        return Err(Skip::because(format!(
            "the steps are known for nvcc 12 and 13 on Linux, and this is {}",
            compiler.kind()
        )));
    }
    if !compiler.is_bare() {
        let skip = Skip::because(format!(
            "`{}` is a wrapper, which may do more than run nvcc",
            compiler.program().display()
        ));
        return Err(skip.advise("name nvcc itself"));
    }
    if let Some(flag) = compilation.flag_that_shows_steps() {
        return Err(Skip::because(format!(
            "`{}` asks for nvcc's own files or times",
            flag.display()
        ))
        .advise("remove that flag"));
    }
    Ok(())
}
