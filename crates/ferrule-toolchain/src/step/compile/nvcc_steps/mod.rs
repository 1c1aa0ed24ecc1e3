//! Runs nvcc's steps without nvcc, so that they can run side by side and be cached one by one.

mod host_code;
pub mod host_flags;
mod pipeline;
mod split;
pub mod stages;
mod step_cache;

use std::ffi::OsString;

use ferrule_cache::{Inputs, Moment, Recorder};
use ferrule_sys::{Error, Runner};

use crate::args::flags;
use crate::probe::search_path::Probe;
use crate::step::compile::invocation::Invocation;
use crate::step::compile::nvcc_steps::pipeline::Pipeline;
use crate::step::compile::nvcc_steps::split::Split;
use crate::step::compile::nvcc_steps::step_cache::StepCache;
use crate::step::compile::shortcuts::Mode;
use crate::step::ran::Compiled;

/// Runs the steps of nvcc's `command`. The inner error says why nvcc must run the command itself.
pub(crate) fn run(
    invocation: Invocation,
    runner: Runner,
    probe: Option<&Probe>,
    command: &[OsString],
    started: Moment,
) -> Result<Result<Compiled, String>, Error> {
    let Some(probe) = probe else { return Ok(Err("nvcc does not list its steps".into())) };
    let Invocation { compilation, toolbox, .. } = invocation;
    let job_tokens = invocation.shortcuts.job_tokens.unwrap_or(&|_| false);
    // The tools, and whatever else the flags make them read, are in each step's key.
    let mut recorder = Recorder::new(toolbox.files, invocation.roots, started);
    let literal_flags = compilation.literal_flags();
    let recorded = probe.parts.record(&mut recorder, &|path| invocation.locate(path));
    let recorded = recorded.and_then(|()| {
        compilation.compiler.record_named_files(&mut recorder, compilation.flags.texts())
    });
    let Ok(tools) = recorded.and_then(|()| recorder.finish()) else {
        return Ok(Err("the tools' own files cannot be tracked".into()));
    };
    let base = compilation
        .compiler
        .key("step", toolbox.env)
        .digest("tools", Inputs::inline(tools).digest());
    let base = flags::key_processor(base, &literal_flags);
    // Debugging information names the working folder.
    let base =
        base.texts("workdir", flags::keeps_paths(&literal_flags, true).then_some(runner.workdir));
    let source = invocation.roots.path(&compilation.source);
    let is_inline = compilation.source().starts_with(toolbox.store.root());
    let is_hidden =
        invocation.anchors(true).iter().any(|anchor| anchor.root == compilation.source.root);
    let renamed =
        (is_inline && is_hidden).then_some((source.as_path(), compilation.source.path.as_path()));
    let cache = StepCache {
        store: toolbox.store,
        scratch: invocation.scratch,
        base,
        may_restore: !toolbox.is_forced,
    };
    let host_only_folders = invocation.shortcuts.host_only_folders;
    let pipeline = Pipeline {
        toolbox,
        runner,
        cache,
        job_tokens,
        renamed,
        host_only_folders,
        host_compiler: invocation.kind.driver(),
    };
    pipeline.run(command, |progress, stages| match invocation.shortcuts.mode {
        Mode::Behind(prelude) => Split { progress, stages, prelude }.run(),
        _ => progress.run(stages),
    })
}
