//! Compiles one source, by the first way that gives a plain compile's result, and stores its object.

use std::sync::{Once, OnceLock};

use bstr::ByteSlice;
use ferrule_cache::{Fact, Index, Key, Lock, State};
use ferrule_prelude::CutOutcome;
use ferrule_toolchain::Ran;

use crate::context::job::Job;
use crate::error::Error;
use crate::exec::attempt::run_attempt;
use crate::exec::execution::{self, Execution, Object};
use crate::exec::progress::Progress;
use crate::fastpath::paths::{self, header_cut};
use crate::fastpath::prelude::provider::PreludeProvider;
use crate::fastpath::runner::{Finished, Runner};
use crate::fastpath::steps::{CompileAttempt, CompileStep, first_error};
use crate::fastpath::workers::Workers;
use crate::observer::Event;
use crate::plan::old_standard::OldStandard;
use crate::plan::steps::Compile;
use crate::report::counts::Counted;
use crate::report::data::{FastPathReport, Reason};
use crate::report::replay::Replay;
use crate::report::run_terminal;

/// What the compiles of one build share.
pub(super) struct Compiles<'a> {
    pub execution: &'a Execution<'a>,
    pub provider: &'a PreludeProvider<'a>,
    pub workers: Option<&'a Workers>,
    pub progress: Progress<'a>,
    /// Whether the user has been told of a raised standard.
    pub has_warned: Once,
}

/// The run that stands for a source, which may have failed.
struct Compiled {
    ran: Ran,
    fast_paths: Vec<FastPathReport>,
    had_prelude: bool,
    cut: CutOutcome,
}

impl Compiles<'_> {
    fn runner<'r>(&'r self, compile: &'r Compile) -> Runner<'r, CompileStep<'r>> {
        let Execution { request, installed, context, .. } = *self.execution;
        let step = CompileStep {
            request,
            installed,
            compile,
            context,
            provider: self.provider,
            declined: OnceLock::new(),
            workers: self.workers,
            old_standard: OldStandard::of(compile, request),
            own_texts: OnceLock::new(),
            opening: OnceLock::new(),
            recipe: OnceLock::new(),
        };
        let keeps_files = compile.output_flag.as_ref().map(|flag| {
            Reason::because(format!("`{flag}` asks for the files of a plain compile"))
                .advise("remove that flag")
        });
        Runner::new(
            step,
            paths::for_compiles(),
            self.execution.switch().or(keeps_files),
            context.store,
        )
    }

    /// Compiles the source with this index in the plan.
    pub fn run(&self, index: usize, may_yield: bool) -> Result<Object, Error> {
        let (execution, given) = (self.execution, &self.execution.compiles[index]);
        let Execution { request, context, .. } = *execution;
        let mut runner = self.runner(given);
        let old = runner.step.old_standard;
        let raised =
            old.filter(|_| !request.policy.is_strict).map(|it| (it, given.with_standard(it.least)));
        let _lock = lock_kept_files(&runner.step)?;
        let mut job =
            Job::new(context, format!("compiling {}", given.unit.file_name()), given.demand);
        let mut run =
            |runner: &Runner<CompileStep>| run_ways(execution, runner, &mut job, may_yield);
        let finished = match &raised {
            None => run(&runner),
            Some((old, raised)) => {
                let (step, own_files) = (
                    &runner.step,
                    OldStandard::facts_of_own_files(&given.compilation, execution.installed),
                );
                match (!old.is_surely_refused(step.command(), step.opening())).then(|| run(&runner))
                {
                    Some(stands) if !stands.as_ref().is_ok_and(|it| old.is_refused_in(&it.ran)) => {
                        stands
                    }
                    refused => {
                        runner = self.runner(raised);
                        run(&runner).map(|it| {
                            self.after_raising(old, it, refused.and_then(Result::ok), own_files)
                        })
                    }
                }
            }
        };
        let (step, mut fast_paths, mut had_prelude) = (&runner.step, Vec::new(), false);
        let mut cut = CutOutcome::default();
        let object = finished.and_then(|it| {
            (fast_paths, had_prelude, cut) = (it.fast_paths, it.had_prelude, it.cut);
            let refused = old.filter(|old| raised.is_none() && old.is_refused_in(&it.ran));
            keep(step, it.ran, job.seconds())
                .map_err(|it| it.with_hint(refused.map(|it| it.hint())))
        });
        if let Some(recipe) = step.recipe.get().filter(|_| !had_prelude && object.is_ok()) {
            step.provider.note_compile_without(recipe, job.seconds(), cut);
        }
        if let Some(skip) = step.declined.get().filter(|_| !had_prelude) {
            Counted::WithoutPrelude(skip.summary()).record(context.store, request.env);
        }
        execution.reporter.update_source(index, |report| {
            (report.outcome, report.seconds, report.fast_paths) =
                (execution::outcome_of(&object), job.seconds(), fast_paths);
        });
        object.inspect(|_| self.progress.add(index, job.seconds()))
    }

    /// Warns of a raised standard, unless it changed nothing. `own_files` decided that it had to be raised.
    fn after_raising(
        &self,
        old: &OldStandard,
        mut raised: Compiled,
        refused: Option<Compiled>,
        own_files: Vec<Fact>,
    ) -> Compiled {
        let Execution { request, context, .. } = *self.execution;
        if raised.ran.succeeded()
            || refused.is_none_or(|it| first_error(&it.ran) != first_error(&raised.ran))
        {
            self.has_warned.call_once(|| {
                run_terminal::show_once(old.warning(), Event::Warning, request.env, context.emit)
            });
        }
        raised.ran.facts.iter_mut().for_each(|it| it.extend(own_files.clone()));
        raised
    }
}

/// Tries the fast paths in turn, until an outcome stands.
fn run_ways(
    execution: &Execution,
    runner: &Runner<CompileStep>,
    job: &mut Job,
    may_yield: bool,
) -> Result<Compiled, Error> {
    // A fast path may need a job to find what it needs.
    job.release();
    let mut doubted_heads = Vec::new();
    let Finished { attempt, outcome, mut fast_paths } = runner.run(|attempt| {
        run_attempt(execution, &runner.step, attempt, job, may_yield)
            .inspect(|it| doubted_heads.extend_from_slice(&it.doubted_heads))
    })?;
    header_cut::remember_compiled(&runner.step, &doubted_heads, &outcome.ran);
    fast_paths.extend(header_cut::report_of_cut_header(outcome.cut.header));
    Ok(Compiled {
        ran: outcome.ran,
        cut: outcome.cut,
        fast_paths,
        had_prelude: matches!(attempt, CompileAttempt::Prelude(_)),
    })
}

/// Compilers name the files that they keep after the source, and read them back. So two sources of
/// one name must take turns.
fn lock_kept_files(
    CompileStep { compile, context, .. }: &CompileStep,
) -> Result<Option<Lock>, Error> {
    let name = compile.unit.path.file_stem().unwrap_or_default();
    let key = Key::builder("kept files").text("name", name).finish();
    compile.output_flag.as_ref().map(|_| context.lock(key)).transpose()
}

fn keep(step: &CompileStep, mut ran: Ran, seconds: f64) -> Result<Object, Error> {
    let compile = step.compile;
    let unit = &compile.unit;
    if unit.is_inline {
        ran.outcome.output =
            ran.outcome.output.replace(unit.path.as_os_str().as_encoded_bytes(), unit.file_name());
    }
    let key = compile.key.finish();
    if let Ok(facts) = &mut ran.facts
        && unit.digest_of_code.is_some()
    {
        let roots = compile.compilation.roots();
        let is_source = |it: &Fact| {
            it.state == State::Content(unit.digest) && roots.path(&it.location) == unit.path
        };
        facts.retain(|it| !is_source(it));
    }
    let replay = Replay::new(&ran.outcome.output, seconds, compile.compilation.roots());
    let untracked_inputs =
        if ran.facts.is_ok() { Vec::new() } else { std::mem::take(&mut ran.files_read) };
    let (command, has_other_files) = (compile.compilation.plain_command(), ran.has_other_files);
    let made = step.context.keep_with(ran, (Index::Objects, key), &command, replay.encode())?;
    Ok(Object { untracked_inputs, has_other_files, made })
}
