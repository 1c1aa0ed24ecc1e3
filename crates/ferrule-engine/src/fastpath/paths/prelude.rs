//! Compiles a source behind a prelude, with `ferrule-prelude`. For CUDA that is the split.

use std::path::Path;

use ferrule_cxx::mentions;
use ferrule_prelude::{
    Candidate, Ending, Outcome, Prelude, Recipe, Skip, check_takes_cut, check_takes_header_cut,
};
use ferrule_toolchain::Language;

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::prelude::maker::is_frameworks;
use crate::fastpath::prelude::provider::Need;
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::fastpath::verify;
use crate::framework::{FRAMEWORK, Tier};
use crate::report::data::Reason;

/// The fast path for the sources in one language.
pub(crate) struct BehindPrelude(pub Language);

impl FastPath<CompileStep<'_>> for BehindPrelude {
    fn name(&self) -> &'static str {
        if self.0 == Language::Cuda { "cuda_split" } else { "prelude" }
    }

    fn attempt(&self, step: &CompileStep) -> Result<CompileAttempt, Reason> {
        let compilation = &step.compile.compilation;
        if compilation.input_language() != self.0.name() {
            return Err(Reason::irrelevant(match self.0 {
                Language::Cuda => "it is for CUDA sources",
                _ => "it is for C++ sources",
            }));
        }
        let heaviest = step.heaviest_header()?;
        if self.0 == Language::Cpp && !compilation.compiler().features().takes_prelude {
            return Err(Reason::irrelevant("it is for gcc and clang on Linux"));
        }
        step.check_standard()?;
        check_takes_cut(compilation).map_err(|it| step.decline(it))?;
        let need = if self.0 == Language::Cuda { Need::AllParts } else { Need::Header };
        search(step, heaviest, need)
            .map(|it| CompileAttempt::Prelude(it.into()))
            .map_err(|it| step.decline(it))
    }

    fn check(&self, step: &CompileStep, outcome: &Outcome) -> Result<Option<Objection>, Error> {
        if let Some(skip) = outcome.skip() {
            return Ok(Some(Objection::Refused(step.decline(skip.clone()).reason)));
        }
        verify::if_asked(step, outcome).map(|()| None)
    }

    fn on_blame(&self, step: &CompileStep, _: &CompileAttempt, error: &str) {
        step.decline(Skip::FailsOnlyBehindIt(error.into()));
    }
}

/// Waits for the support object, and completes an `object` that was compiled before it was ready. The
/// caller must hold no job.
pub(crate) fn complete_late(
    step: &CompileStep,
    used: &Prelude,
    object: &Path,
) -> Result<Ending, Error> {
    let other = || Skip::NotMade("the support object of this prelude".into());
    let found = get(step, &used.recipe, Need::AllParts)
        .and_then(|it| if it.bodies == used.bodies { Ok(it) } else { Err(other()) });
    step.context.tools.cancel.check()?;
    Ok(found.map_or_else(|skip| Ok(Ending::Declined(skip)), |it| it.complete(object))?)
}

/// Tries the source's heavy headers, from the `heaviest` on, until one may be read first.
fn search(step: &CompileStep, heaviest: Candidate, need: Need) -> Result<Prelude, Skip> {
    // Headers that follow a prelude are not cut, so a heavier one would cost more than the header cut does.
    let is_too_light = |it: &Candidate| {
        is_frameworks(it.header)
            && check_takes_header_cut(&step.compile.compilation).is_ok()
            && step
                .own_texts()
                .iter()
                .any(|text| mentions::first_of(text, it.heavier_headers()).is_some())
    };
    if is_too_light(&heaviest) {
        return Err(step.opening().obstacle(&FRAMEWORK.headers));
    }
    let of = |candidate| {
        let recipe = Recipe::for_source(candidate, step.command(), step.context)?;
        let found = get(step, &recipe, need).and_then(|it| {
            it.recipe.check_macros(candidate, step.installed, step.context).map(|()| it)
        });
        match found {
            Err(skip @ (Skip::OrderMatters { .. } | Skip::MacroBeforeHeader(_))) => Err(skip),
            found => Ok((found, recipe)),
        }
    };
    let lighter = || {
        step.opening()
            .candidates()
            .skip(1)
            .filter(|it| !is_too_light(it))
            .find_map(|it| of(it).ok())
    };
    let (found, recipe) = of(heaviest).or_else(|skip| lighter().ok_or(skip))?;
    step.recipe.get_or_init(|| recipe);
    found
}

/// The prelude, if it may be read before the source's earlier headers. That takes seconds to learn, so
/// it is left to the prelude's maker while there is none.
pub(crate) fn get(step: &CompileStep, recipe: &Recipe, need: Need) -> Result<Prelude, Skip> {
    recipe.check_order(false, step.installed, step.context)?;
    let tier = Tier::needed_by_all(step.own_texts());
    let found = step.provider.get(
        recipe,
        step.command(),
        (tier, step.opening().read_from, step.compile.demand),
        need,
    )?;
    found.recipe.check_order(true, step.installed, step.context).map(|()| found)
}
