//! Compiles the sources that missed the cache, in parallel, each with its fast paths.

use std::sync::OnceLock;

use bstr::ByteSlice;
use ferrule_cache::{Fact, Index, Key, Lock, State};
use ferrule_prelude::{Headers, Outcome};
use ferrule_sys::{argv, schedule};
use ferrule_toolchain::{Compilation, Language, Mode, Ran, Shortcuts};

use crate::context::job::Job;
use crate::error::{self, Error};
use crate::exec::execution::{self, Execution, Object};
use crate::fastpath::paths::{self, prelude};
use crate::fastpath::prelude::provider::PreludeProvider;
use crate::fastpath::runner::Runner;
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::fastpath::workers::Workers;
use crate::observer::Event;
use crate::report::counts::Counted;
use crate::report::data::Reason;
use crate::report::replay::Replay;

/// A source that has to be compiled.
struct Task<'a> {
    index: usize,
    runner: Runner<'a, CompileStep<'a>>,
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
    let tasks: Vec<_> = missing
        .iter()
        .map(|&index| Task::new(execution, index, provider, workers.as_ref()))
        .collect();
    let threads = workers.as_ref().map_or(limit, |workers| workers.jobs);
    // nvcc's steps are the critical path, and run one job more than there are processors. So if
    // every thread is busy, the other compiles run at low priority.
    let is_contended = tasks.len() == threads && has_cuda;
    let made = schedule::run_all(&tasks, threads, |task| {
        let object = task.run(execution, is_contended && !task.is_cuda());
        object.map(|it| (task.index, it)).map_err(|error| {
            context.budget.admit_no_more();
            error.in_source(task.index)
        })
    });
    error::all_or_first_error(made)
}

impl<'a> Task<'a> {
    fn new(
        execution: &Execution<'a>,
        index: usize,
        provider: &'a PreludeProvider,
        workers: Option<&'a Workers>,
    ) -> Self {
        let Execution { request, compiles, installed, context, .. } = *execution;
        let step = CompileStep {
            request,
            installed,
            compile: &compiles[index],
            context,
            provider,
            declined: OnceLock::new(),
            workers,
            own_texts: OnceLock::new(),
            opening: OnceLock::new(),
            recipe: OnceLock::new(),
        };
        let keeps_files = compiles[index].output_flag.as_ref().map(|flag| {
            Reason::because(format!("`{flag}` asks for the files of a plain compile"))
                .advise("remove that flag")
        });
        let runner = Runner::new(
            step,
            paths::for_compiles(),
            execution.switch().or(keeps_files),
            context.store,
        );
        Self { index, runner }
    }

    fn is_cuda(&self) -> bool {
        self.runner.step.compile.compilation.language() == Language::Cuda
    }

    fn run(&self, execution: &Execution, may_yield: bool) -> Result<Object, Error> {
        let step = &self.runner.step;
        let _lock = lock_kept_files(step)?;
        let mut job = Job::new(
            step.context,
            format!("compiling {}", step.compile.unit.file_name()),
            step.compile.demand,
        );
        let (mut fast_paths, mut had_prelude) = (Vec::new(), false);
        let object = self
            .runner
            .run(|attempt| {
                let mut run = || run_attempt(step, attempt, &mut job);
                // With the header cut, C++ takes nearly as long as CUDA, and a prelude's maker may be running.
                let is_low = may_yield && !matches!(attempt, CompileAttempt::HeaderCut(_));
                if is_low { schedule::at_low_priority(run) } else { run() }
            })
            .and_then(|finished| {
                (fast_paths, had_prelude) =
                    (finished.fast_paths, matches!(finished.attempt, CompileAttempt::Prelude(_)));
                keep(step, finished.outcome.ran, job.seconds())
            });
        if let Some(recipe) = step.recipe.get().filter(|_| !had_prelude && object.is_ok()) {
            step.provider.note_time_without(recipe, job.seconds());
        }
        if let Some(skip) = step.declined.get().filter(|_| !had_prelude) {
            Counted::WithoutPrelude(skip.summary()).record(step.context.store, step.request.env);
        }
        execution.reporter.update_source(self.index, |report| {
            (report.outcome, report.seconds, report.fast_paths) =
                (execution::outcome_of(&object), job.seconds(), fast_paths);
        });
        object
    }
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
        let job_tokens = |work: &mut dyn FnMut()| {
            context.budget.try_run_extra_job(compile.demand, scratch, work)
        };
        let shortcuts = Shortcuts { job_tokens: Some(&job_tokens), ..shortcuts };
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
