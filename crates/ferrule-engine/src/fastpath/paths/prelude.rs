//! Compiles a source behind a prelude: a library's heavy header, precompiled without the bodies of
//! its inline functions. A CUDA source is also split, so that nvcc sees only its device code.

use std::path::Path;
use std::sync::Arc;

use ferrule_toolchain::{Language, Prelude, Ran};

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::paths::nvcc_steps;
use crate::fastpath::pch::opening::Candidate;
use crate::fastpath::pch::pch_spec;
use crate::fastpath::pch::prelude_spec::{PreludeSpec, Users};
use crate::fastpath::pch::provider::Need;
use crate::fastpath::steps::{CompileAttempt, CompileStep, PreludeSearch};
use crate::fastpath::verify;
use crate::framework::Tier;
use crate::report::data::Skip;

/// The fast path for the sources in one language.
pub(crate) struct BehindPrelude(pub Language);

impl FastPath<CompileStep<'_>> for BehindPrelude {
    fn name(&self) -> &'static str {
        if self.0 == Language::Cuda { "cuda_split" } else { "prelude" }
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Skip> {
        let compilation = &step.compile.compilation;
        if compilation.input_language() != self.0.name() {
            return Err(Skip::irrelevant(match self.0 {
                Language::Cuda => "it is for CUDA sources",
                _ => "it is for C++ sources",
            }));
        }
        step.heaviest_header()?;
        if compilation.has_flag_before_source() {
            return Err(pch_spec::flag_before_source());
        }
        if self.0 == Language::Cuda {
            nvcc_steps::check_usable(compilation, attempt)?;
        } else if attempt.is_on_workers {
            return Err(Skip::because("the source is compiled on another machine"));
        } else if !compilation.compiler().features().takes_prelude {
            return Err(Skip::irrelevant("it is for gcc on Linux"));
        } else {
            compilation.check_takes_prelude().map_err(Skip::because)?;
        }
        attempt.awaits_prelude = true;
        Ok(())
    }

    fn prepare(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Skip> {
        let need = if self.0 == Language::Cuda { Need::Whole } else { Need::Header };
        // Search only before the first attempt. A later one holds a job, which a search may wait for.
        let PreludeSearch { found, may_come, .. } = step.prelude.get_or_init(|| search(step, need));
        attempt.awaits_prelude = *may_come;
        attempt.prelude = Some(found.clone()?);
        Ok(())
    }

    fn check(
        &self,
        step: &CompileStep,
        attempt: &CompileAttempt,
        ran: &Ran,
    ) -> Result<Option<Objection>, Error> {
        let is_final = ran.succeeded() || ran.is_users_mistake;
        if self.0 == Language::Cuda && step.request.policy.verifies && is_final {
            verify::against_plain_build(step, attempt, ran)?;
        }
        Ok(ran.prelude_refusal.clone().map(Objection::Refused))
    }
}

/// Waits for the support object, and adds it to an `object` that was compiled before it was ready.
/// Gives the reason if that is not possible. The caller must hold no job.
pub(crate) fn add_late_support(step: &CompileStep, object: &Path) -> Result<Option<String>, Error> {
    let spec = step.prelude.get().and_then(|it| it.spec.as_ref());
    let found = spec.map(|it| get(step, it, Need::Whole).map(|it| it.support)).transpose();
    step.context.tools.cancel.check()?;
    Ok(match found.map(Option::flatten) {
        Ok(Some(support)) => support.add_to(object)?.err(),
        Ok(None) => Some("the prelude has no support object".into()),
        Err(skip) => Some(skip.reason),
    })
}

/// Seeks the prelude of the heaviest header that may be read before the source's first line.
fn search(step: &CompileStep, need: Need) -> PreludeSearch {
    let spec_for = |candidate: Candidate| {
        let (spec, names) =
            PreludeSpec::new(candidate.header, users(step), candidate.needs_names(), step.context)?;
        names.iter().try_for_each(|it| candidate.check(it))?;
        let earlier = candidate.earlier_headers(step.compile.compilation.language());
        spec.check_order(&earlier, users(step), step.context).map(|()| spec)
    };
    let lighter = || step.opening().candidates().skip(1).find_map(|it| spec_for(it).ok());
    match step.heaviest_header().and_then(spec_for).or_else(|skip| lighter().ok_or(skip)) {
        Ok(spec) => PreludeSearch {
            found: get(step, &spec, need).map(Arc::new),
            may_come: spec.last_failure(step.context.store).is_none(),
            spec: Some(spec),
        },
        Err(skip) => PreludeSearch { found: Err(skip), may_come: false, spec: None },
    }
}

pub(crate) fn get(step: &CompileStep, spec: &PreludeSpec, need: Need) -> Result<Prelude, Skip> {
    let tier = Tier::needed_by_all(step.own_texts());
    step.provider.get(spec, users(step), (tier, step.opening().read_from), need)
}

pub(crate) fn users<'a>(step: &'a CompileStep) -> Users<'a> {
    let compilation = &step.compile.compilation;
    Users {
        language: compilation.language(),
        tool: &step.compile.tool,
        workdir: &compilation.roots().workdir,
        is_for_wheel: compilation.is_for_wheel(),
        python_folders: &step.request.host.include_dirs,
        installed: step.installed,
    }
}
