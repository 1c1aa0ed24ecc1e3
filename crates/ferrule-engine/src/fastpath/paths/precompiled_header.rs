//! Starts a compile from a prelude with no cut: an ordinary precompiled header.

use ferrule_prelude::{Candidate, Recipe, check_takes_cut, check_takes_header};

use crate::fastpath::interface::FastPath;
use crate::fastpath::paths::prelude;
use crate::fastpath::prelude::provider::Need;
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::framework::FRAMEWORK;
use crate::report::data::Reason;

pub(crate) struct PrecompiledHeader;

impl FastPath<CompileStep<'_>> for PrecompiledHeader {
    fn name(&self) -> &'static str {
        "precompiled_header"
    }

    fn attempt(&self, step: &CompileStep) -> Result<CompileAttempt, Reason> {
        let compilation = &step.compile.compilation;
        if compilation.input_language() != "c++" {
            return Err(Reason::irrelevant("it is for C++ sources"));
        }
        if candidate(step)?.is_some() && check_takes_cut(compilation).is_ok() {
            return Err(Reason::irrelevant("the compiler and the flags take a prelude"));
        }
        check_takes_header(compilation).map_err(|it| step.decline(it))?;
        let (candidate, mut command) = (candidate(step)?, step.command());
        let header = candidate.map_or(FRAMEWORK.generated_code_header, |it| it.header);
        command.is_for_wheel &= candidate.is_none();
        let find = || {
            let mut recipe = Recipe::uncut(header, command, step.context)?;
            if let Some(candidate) = candidate {
                recipe = recipe.after_earlier_headers(candidate, command);
            }
            prelude::get(step, &recipe, Need::AllParts).map(Box::new)
        };
        find().map(CompileAttempt::Precompiled).map_err(|it| step.decline(it))
    }

    fn on_blame(&self, step: &CompileStep, attempt: &CompileAttempt, _: &str) {
        if let CompileAttempt::Precompiled(pch) = attempt {
            step.context.store.discard(&pch.artifact);
        }
    }
}

/// The source's heavy header. `None` for the framework's generated code, which has a header of its own.
fn candidate<'a>(step: &'a CompileStep) -> Result<Option<Candidate<'a>>, Reason> {
    if step.opening().starts_with(FRAMEWORK.generated_code_header) {
        return Ok(None);
    }
    let compilation = &step.compile.compilation;
    let is_cut = check_takes_cut(compilation).is_ok();
    let found = step.heaviest_header().and_then(|it| match it.without_names() {
        Err(skip) if !is_cut => Err(step.decline(skip)),
        _ => Ok(Some(it)),
    });
    // Where a prelude could be used, its own report says why it is not.
    let is_relevant = !compilation.compiler().features().takes_prelude;
    found.map_err(|it| Reason { is_relevant: it.is_relevant && is_relevant, ..it })
}
