//! Starts a compile from a precompiled form of the heavy header that the source opens with.

use std::sync::Arc;

use crate::fastpath::interface::FastPath;
use crate::fastpath::pch::opening::Candidate;
use crate::fastpath::pch::pch_spec::{self, PchSpec};
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::framework::FRAMEWORK;
use crate::plan::steps::Compile;
use crate::report::data::Skip;

pub(crate) struct PrecompiledHeader;

impl FastPath<CompileStep<'_>> for PrecompiledHeader {
    fn name(&self) -> &'static str {
        "precompiled_header"
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Skip> {
        let Compile { compilation, tool, .. } = step.compile;
        if compilation.input_language() != "c++" {
            return Err(Skip::irrelevant("it is for C++ sources"));
        }
        if attempt.awaits_prelude {
            return Err(Skip::irrelevant("the prelude takes its place"));
        }
        // Where a prelude could be used, its own report says why it is not.
        let is_relevant = !compilation.compiler().features().takes_prelude;
        let is_generated = step.opening().starts_with(FRAMEWORK.generated_code_header);
        let header = step
            .heaviest_header()
            .and_then(Candidate::without_names)
            .or_else(|skip| is_generated.then_some(FRAMEWORK.generated_code_header).ok_or(skip))
            .map_err(|skip| Skip { is_relevant: skip.is_relevant && is_relevant, ..skip })?;
        pch_spec::check_usable(compilation)?;
        if attempt.is_on_workers {
            return Err(Skip::because("the source is compiled on another machine"));
        }
        let flags = Vec::from_iter(tool.flags_without_name().cloned());
        let spec = PchSpec::new(header, &tool.compiler, &flags, &compilation.roots().workdir);
        let spec = spec.for_wheel(is_generated && compilation.is_for_wheel());
        attempt.wanted_pch = Some(spec.under(attempt.overlay.as_deref()));
        Ok(())
    }

    fn prepare(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Skip> {
        attempt.pch = attempt
            .wanted_pch
            .as_ref()
            .map(|spec| step.pch_provider.get(spec, step.opening().read_from))
            .transpose()?
            .map(Arc::new);
        Ok(())
    }

    fn on_blame(&self, step: &CompileStep, attempt: &CompileAttempt, _: &str) {
        if let Some(pch) = &attempt.pch {
            step.context.store.discard(&pch.artifact);
        }
    }
}
