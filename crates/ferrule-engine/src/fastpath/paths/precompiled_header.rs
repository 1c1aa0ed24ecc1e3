//! Starts a compile from a prelude with no cut: an ordinary precompiled header.

use std::sync::Arc;

use ferrule_prelude::{Recipe, check_takes_header};

use crate::fastpath::interface::FastPath;
use crate::fastpath::paths::prelude;
use crate::fastpath::prelude::provider::Need;
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::framework::{FRAMEWORK, lean_text};
use crate::report::data::Reason;

pub(crate) struct PrecompiledHeader;

impl FastPath<CompileStep<'_>> for PrecompiledHeader {
    fn name(&self) -> &'static str {
        "precompiled_header"
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Reason> {
        let compilation = &step.compile.compilation;
        if compilation.input_language() != "c++" {
            return Err(Reason::irrelevant("it is for C++ sources"));
        }
        if attempt.awaits_prelude {
            return Err(Reason::irrelevant("the prelude takes its place"));
        }
        header(step)?;
        check_takes_header(compilation)
            .and_then(|()| attempt.check_is_local())
            .map_err(|it| step.decline(it))
    }

    fn prepare(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Reason> {
        let (header, mut command) = (header(step)?, step.command());
        command.is_for_wheel &= header == FRAMEWORK.generated_code_header;
        let text = lean_text(header, attempt.overlay.as_deref());
        let need = if step.has_run.get().is_some() { Need::Ready } else { Need::Whole };
        let recipe = Recipe::uncut(header, text, command, step.context);
        let found = recipe.and_then(|it| prelude::get(step, &it, need));
        attempt.pch = Some(Arc::new(found.map_err(|it| step.decline(it))?));
        Ok(())
    }

    fn on_blame(&self, step: &CompileStep, attempt: &CompileAttempt, _: &str) {
        if let Some(pch) = &attempt.pch {
            step.context.store.discard(&pch.artifact);
        }
    }
}

fn header(step: &CompileStep) -> Result<&'static str, Reason> {
    // Where a prelude could be used, its own report says why it is not.
    let is_relevant = !step.compile.compilation.compiler().features().takes_prelude;
    let is_generated = step.opening().starts_with(FRAMEWORK.generated_code_header);
    step.heaviest_header()
        .and_then(|it| it.without_names().map_err(|it| step.decline(it)))
        .or_else(|skip| is_generated.then_some(FRAMEWORK.generated_code_header).ok_or(skip))
        .map_err(|skip| Reason { is_relevant: skip.is_relevant && is_relevant, ..skip })
}
