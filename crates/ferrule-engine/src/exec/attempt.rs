//! Runs one attempt at a compile, with the tools that its fast path chose.

use std::path::Path;

use ferrule_prelude::{CutWith, Headers, Miss, Outcome};
use ferrule_sys::argv;
use ferrule_sys::schedule;
use ferrule_toolchain::{Language, Mode, Shortcuts, Symptom};

use crate::context::job::Job;
use crate::error::Error;
use crate::exec::execution::Execution;
use crate::exec::stages::SourceStages;
use crate::fastpath::paths::prelude;
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::observer::Event;

pub(super) fn run_attempt(
    execution: &Execution,
    step: &CompileStep,
    attempt: &CompileAttempt,
    job: &mut Job,
    may_yield: bool,
) -> Result<Outcome, Error> {
    let CompileStep { context, compile, .. } = *step;
    let (compilation, tools) = (&compile.compilation, &context.tools);
    let installed = &[step.installed, compilation.roots().compiler.as_slice()].concat();
    let mut shortcuts =
        Shortcuts { is_trial: !matches!(attempt, CompileAttempt::Plain), ..Shortcuts::default() };
    let on_miss = &|it: Miss| step.provider.miss_cut_header(it, compile, step.recipe.get());
    let lacks_support = matches!(attempt, CompileAttempt::HeaderCut { support: None, .. })
        && compilation.language() == Language::Cpp
        && !compilation.has_flag_before_source();
    let watch = || step.provider.watch_for_support(step.command(), compile, step.recipe.get());
    let new_support = lacks_support.then(watch).flatten();
    let headers = match attempt {
        CompileAttempt::Plain => None,
        CompileAttempt::OnWorkers => {
            shortcuts.launcher = step.workers.map(|it| &it.launcher);
            let ran =
                job.run_elsewhere(|scratch| Ok(compilation.run(tools, scratch, shortcuts, &[])?));
            return ran.map(Outcome::from);
        }
        CompileAttempt::Precompiled(it) => {
            shortcuts.mode = Mode::Using(&it.header);
            None
        }
        CompileAttempt::Prelude(it) => Some(Headers::Prelude(it)),
        CompileAttempt::HeaderCut { support, disables_rare_bodies } => {
            Some(Headers::Cut(CutWith {
                installed,
                support: support.as_deref(),
                new_support: new_support.as_deref(),
                disables_rare_bodies: *disables_rare_bodies,
                // With no support object, C++ takes nearly as long as CUDA.
                yields: may_yield && support.is_some(),
                on_miss: step.provider.can_order().then_some(on_miss),
            }))
        }
        CompileAttempt::NvccSteps => Some(Headers::Whole),
    };
    let has_steps = matches!(attempt, CompileAttempt::HeaderCut { .. })
        || headers.is_some() && compilation.language() == Language::Cuda;
    let run = |scratch: &Path, earlier: &[Symptom]| {
        if has_steps && step.request.spec.conventions.prints_commands {
            (context.emit)(Event::Output(argv::quote(&compile.compilation.plain_command())));
        }
        let stages = SourceStages { execution, compile, scratch };
        let shortcuts = Shortcuts { stages: Some(&stages), ..shortcuts };
        Ok(match headers {
            Some(it) => {
                ferrule_prelude::compile(compilation, it, context, scratch, shortcuts, earlier)?
            }
            None => compilation.run(tools, scratch, shortcuts, earlier)?.into(),
        })
    };
    // A header cut lowers its priority by itself.
    let yields = may_yield && !matches!(headers, Some(Headers::Cut(_)));
    let mut outcome = schedule::yielding_if(yields, || job.run(run))?;
    if let CompileAttempt::Prelude(used) = attempt
        && used.lacks_support
        && outcome.ran.succeeded()
    {
        job.release();
        outcome.ending = prelude::complete_late(step, used, &outcome.ran.product)?;
    }
    // The next fast path may need a job to find what it needs.
    if outcome.skip().is_some() {
        job.release();
    }
    Ok(outcome)
}
