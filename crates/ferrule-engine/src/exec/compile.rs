//! Compiles the sources that missed the cache, in parallel, each with its fast paths.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};

use bstr::ByteSlice;
use ferrule_cache::{Fact, Index, Key, Lock, State};
use ferrule_prelude::{Headers, Outcome};
use ferrule_sys::{argv, schedule};
use ferrule_toolchain::{Compilation, Language, Mode, Ran, Shortcuts};

use crate::context::job::Job;
use crate::error::{self, Error};
use crate::exec::execution::{self, Execution, Object};
use crate::exec::progress::Progress;
use crate::exec::stages::SourceStages;
use crate::fastpath::paths::{self, prelude};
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
struct Compiles<'a> {
    execution: &'a Execution<'a>,
    provider: &'a PreludeProvider<'a>,
    workers: Option<&'a Workers>,
    progress: Progress<'a>,
    /// Whether the user has been told of a raised standard.
    has_warned: Once,
}

/// The run that stands for a source, which may have failed.
struct Compiled {
    ran: Ran,
    fast_paths: Vec<FastPathReport>,
    had_prelude: bool,
}

/// Compiles the sources whose indices in the plan are in `missing`. Returns each object with its
/// index.
pub(crate) fn compile_all(
    execution: &Execution,
    missing: &[usize],
) -> Result<Vec<(usize, Object)>, Error> {
    let Execution { request, compiles, links, context, .. } = *execution;
    (context.emit)(Event::Planned { steps: missing.len() + links });
    let mut missing = missing.to_vec();
    missing.sort_by_cached_key(|&index| {
        std::cmp::Reverse(compiles[index].demand.expected_time(context.store))
    });
    // Host code is the most likely to fail on another version of the framework, and should not do so after hours.
    let first_for_host =
        missing.iter().position(|&index| !compiles[index].unit.language.is_for_gpus());
    if let Some(place) = first_for_host.filter(|it| *it > 2 * context.budget.jobs) {
        missing[..=place].rotate_right(1);
    }
    let compilations = || missing.iter().map(|&index| &compiles[index].compilation);
    if let Some(compilation) = compilations().find(|it| it.language().is_for_gpus()) {
        compilation.check_toolchain(&context.tools, context.workspace.scratch()?.path())?;
    }
    let workers = Workers::find(context, compilations())?;
    let limit = context.budget.jobs;
    context.budget.allow(limit.min(missing.len()));
    let sources = match &request.spec.package {
        Some(call) => call.all_sources.iter().map(|it| request.env.absolute(it)).collect(),
        // Another build system is taken to be running a compile like this one on every processor.
        None if request.spec.conventions.is_launcher => {
            compilations().flat_map(|it| vec![it.source(); limit]).collect()
        }
        None => compilations().map(Compilation::source).collect(),
    };
    let has_cuda = compilations().any(|it| it.language() == Language::Cuda);
    let provider =
        &PreludeProvider::new(context, request, sources, &Vec::from_iter(compilations()));
    let threads = workers.as_ref().map_or(limit, |workers| workers.jobs);
    let (workers, progress) = (workers.as_ref(), Progress::start(execution, &missing, threads));
    let all = Compiles { execution, provider, workers, progress, has_warned: Once::new() };
    // nvcc's steps are the critical path, and run one job more than there are processors. So if
    // every thread is busy, the other compiles run at low priority.
    let is_contended = missing.len() == threads && has_cuda;
    context.budget.unfinished.store(missing.len(), Relaxed);
    let made = schedule::run_all(&missing, threads, |&index| {
        let is_cuda = compiles[index].compilation.language() == Language::Cuda;
        let object = all.run(index, is_contended && !is_cuda);
        context.budget.unfinished.fetch_sub(1, Relaxed);
        object.map(|it| (index, it)).map_err(|error| {
            context.budget.admit_no_more();
            error.in_source(index)
        })
    });
    error::all_or_first_error(made)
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
    fn run(&self, index: usize, may_yield: bool) -> Result<Object, Error> {
        let (execution, given) = (self.execution, &self.execution.compiles[index]);
        let Execution { request, context, .. } = *execution;
        let old = OldStandard::of(given, request);
        let raised =
            old.filter(|_| !request.policy.is_strict).map(|it| (it, given.with_standard(it.least)));
        let mut runner = self.runner(given);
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
        let object = finished.and_then(|it| {
            (fast_paths, had_prelude) = (it.fast_paths, it.had_prelude);
            let refused = old.filter(|old| raised.is_none() && old.is_refused_in(&it.ran));
            keep(step, it.ran, job.seconds())
                .map_err(|it| it.with_hint(refused.map(|it| it.hint())))
        });
        if let Some(recipe) = step.recipe.get().filter(|_| !had_prelude && object.is_ok()) {
            step.provider.note_time_without(recipe, job.seconds());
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
    let Finished { attempt, outcome, fast_paths } = runner.run(|attempt| {
        let mut run = || run_attempt(execution, &runner.step, attempt, job);
        // With the header cut, C++ takes nearly as long as CUDA, and a prelude's maker may be running.
        let is_low = may_yield && !matches!(attempt, CompileAttempt::HeaderCut(_));
        if is_low { schedule::at_low_priority(run) } else { run() }
    })?;
    Ok(Compiled {
        ran: outcome.ran,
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

fn run_attempt(
    execution: &Execution,
    step: &CompileStep,
    attempt: &CompileAttempt,
    job: &mut Job,
) -> Result<Outcome, Error> {
    let CompileStep { context, compile, .. } = *step;
    let (compilation, tools) = (&compile.compilation, &context.tools);
    let installed = &[step.installed, compilation.roots().compiler.as_slice()].concat();
    let mut shortcuts =
        Shortcuts { is_trial: !matches!(attempt, CompileAttempt::Plain), ..Shortcuts::default() };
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
        CompileAttempt::HeaderCut(support) => {
            Some(Headers::Cut { installed, support: support.as_ref() })
        }
        CompileAttempt::NvccSteps => Some(Headers::Whole),
    };
    let has_steps = matches!(attempt, CompileAttempt::HeaderCut(_))
        || headers.is_some() && compilation.language() == Language::Cuda;
    let mut outcome = job.run(|scratch, earlier| {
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
    })?;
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
