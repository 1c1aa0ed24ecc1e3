//! Compiles a source behind a prelude, with `ferrule-prelude`. For CUDA that is the split.

use std::path::Path;
use std::sync::Arc;

use ferrule_prelude::{Candidate, Ending, Outcome, Prelude, Recipe, Skip, check_takes_cut};
use ferrule_toolchain::Language;

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::prelude::provider::Need;
use crate::fastpath::steps::{CompileAttempt, CompileStep, PreludeSearch};
use crate::fastpath::verify;
use crate::framework::Tier;
use crate::report::data::Reason;

/// The fast path for the sources in one language.
pub(crate) struct BehindPrelude(pub Language);

impl FastPath<CompileStep<'_>> for BehindPrelude {
    fn name(&self) -> &'static str {
        if self.0 == Language::Cuda { "cuda_split" } else { "prelude" }
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Reason> {
        let compilation = &step.compile.compilation;
        if compilation.input_language() != self.0.name() {
            return Err(Reason::irrelevant(match self.0 {
                Language::Cuda => "it is for CUDA sources",
                _ => "it is for C++ sources",
            }));
        }
        step.heaviest_header()?;
        if self.0 == Language::Cpp && !compilation.compiler().features().takes_prelude {
            return Err(Reason::irrelevant("it is for gcc on Linux"));
        }
        attempt
            .check_is_local()
            .and_then(|()| check_takes_cut(compilation))
            .map_err(|it| step.decline(it))?;
        Ok(())
    }

    fn prepare(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Reason> {
        let need = if self.0 == Language::Cuda { Need::Whole } else { Need::Header };
        // Search only before the first attempt. A later one holds a job, which a search may wait for.
        let heaviest = step.heaviest_header()?;
        let PreludeSearch { found, .. } = step.prelude.get_or_init(|| search(step, heaviest, need));
        attempt.prelude = Some(found.clone().map_err(|it| step.decline(it))?);
        Ok(())
    }

    fn check(
        &self,
        step: &CompileStep,
        attempt: &CompileAttempt,
        Outcome { ran, ending }: &Outcome,
    ) -> Result<Option<Objection>, Error> {
        if let Ending::Declined(skip) = ending {
            return Ok(Some(Objection::Refused(step.decline(skip.clone()).reason)));
        }
        let is_final = ran.succeeded() || matches!(ending, Ending::UsersError);
        if self.0 == Language::Cuda && step.request.policy.verifies && is_final {
            verify::against_plain_build(step, attempt, ran)?;
        }
        Ok(None)
    }

    fn on_blame(&self, step: &CompileStep, _: &CompileAttempt, error: &str) {
        step.decline(Skip::FailsOnlyBehindIt(error.into()));
    }
}

/// Waits for the support object, and completes an `object` that was compiled before it was ready. The
/// caller must hold no job.
pub(crate) fn complete_late(step: &CompileStep, object: &Path) -> Result<Ending, Error> {
    let recipe = step.prelude.get().and_then(|it| it.recipe.as_ref());
    let found =
        recipe.map_or(Err(Skip::NotMade("the prelude".into())), |it| get(step, it, Need::Whole));
    step.context.tools.cancel.check()?;
    Ok(found.map_or_else(|skip| Ok(Ending::Declined(skip)), |it| it.complete(object))?)
}

fn search(step: &CompileStep, heaviest: Candidate, need: Need) -> PreludeSearch {
    match Recipe::for_source(step.opening(), heaviest, step.command(), step.context) {
        Ok(recipe) => {
            PreludeSearch { found: get(step, &recipe, need).map(Arc::new), recipe: Some(recipe) }
        }
        Err(skip) => PreludeSearch { found: Err(skip), recipe: None },
    }
}

pub(crate) fn get(step: &CompileStep, recipe: &Recipe, need: Need) -> Result<Prelude, Skip> {
    let tier = Tier::needed_by_all(step.own_texts());
    step.provider.get(recipe, step.command(), (tier, step.opening().read_from), need)
}
