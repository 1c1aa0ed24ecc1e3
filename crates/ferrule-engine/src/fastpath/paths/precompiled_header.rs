//! Starts a compile from a prelude with no cut: an ordinary precompiled header.

use std::sync::Arc;

use crate::fastpath::interface::FastPath;
use crate::fastpath::paths::prelude;
use crate::fastpath::pch::opening::Candidate;
use crate::fastpath::pch::pch_spec;
use crate::fastpath::pch::prelude_spec::PreludeSpec;
use crate::fastpath::pch::provider::Need;
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::framework::FRAMEWORK;
use crate::report::data::Skip;

pub(crate) struct PrecompiledHeader;

impl FastPath<CompileStep<'_>> for PrecompiledHeader {
    fn name(&self) -> &'static str {
        "precompiled_header"
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Skip> {
        let compilation = &step.compile.compilation;
        if compilation.input_language() != "c++" {
            return Err(Skip::irrelevant("it is for C++ sources"));
        }
        if attempt.awaits_prelude {
            return Err(Skip::irrelevant("the prelude takes its place"));
        }
        header(step)?;
        pch_spec::check_usable(compilation)?;
        if attempt.is_on_workers {
            return Err(Skip::because("the source is compiled on another machine"));
        }
        Ok(())
    }

    fn prepare(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Skip> {
        let (header, mut users) = (header(step)?, prelude::users(step));
        users.is_for_wheel &= header == FRAMEWORK.generated_code_header;
        let spec = PreludeSpec::uncut(header, users, attempt.overlay.as_deref(), step.context)
            .map_err(|error| Skip::because(error.to_string()))?;
        let need = if step.has_run.get().is_some() { Need::Ready } else { Need::Whole };
        attempt.pch = Some(Arc::new(prelude::get(step, &spec, need)?));
        Ok(())
    }

    fn on_blame(&self, step: &CompileStep, attempt: &CompileAttempt, _: &str) {
        if let Some(pch) = &attempt.pch {
            step.context.store.discard(&pch.artifact);
        }
    }
}

fn header(step: &CompileStep) -> Result<&'static str, Skip> {
    // Where a prelude could be used, its own report says why it is not.
    let is_relevant = !step.compile.compilation.compiler().features().takes_prelude;
    let is_generated = step.opening().starts_with(FRAMEWORK.generated_code_header);
    step.heaviest_header()
        .and_then(Candidate::without_names)
        .or_else(|skip| is_generated.then_some(FRAMEWORK.generated_code_header).ok_or(skip))
        .map_err(|skip| Skip { is_relevant: skip.is_relevant && is_relevant, ..skip })
}
