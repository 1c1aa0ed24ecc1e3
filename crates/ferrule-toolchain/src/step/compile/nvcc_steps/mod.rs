//! Runs nvcc's steps without nvcc, so that they can run side by side and be cached one by one.

mod host_code;
mod module_id;
pub mod pipeline;
mod step_cache;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Mutex;

use ferrule_cache::{Inputs, Moment, Recorder};
use ferrule_sys::{Error, Runner};

use crate::args::flags;
use crate::family::nvcc::plan::Plan;
use crate::probe::search_path::Probe;
use crate::step::compile::compilation::Compilation;
use crate::step::compile::invocation::Invocation;
use crate::step::compile::nvcc_steps::pipeline::Pipeline;
use crate::step::compile::nvcc_steps::step_cache::StepCache;
use crate::step::compile::paths::is_installers_folder;
use crate::step::toolbox::Toolbox;

impl Compilation {
    /// The steps of this CUDA compile as a person would type it. The inner error says what is not
    /// understood.
    pub fn nvcc_plan(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
    ) -> Result<Result<Plan, String>, Error> {
        let roots = self.roots();
        let runner = toolbox.runner_for(&self.compiler, &roots.workdir, scratch);
        let tail = self.tail(roots, &scratch.join(self.object_name()));
        Plan::read(&runner, &[self.program_words(roots), self.render_flags(roots), tail].concat())
    }
}

/// Prepares the steps of nvcc's `command`. The inner error says why nvcc must run the command itself.
pub(crate) fn pipeline<'a>(
    invocation: Invocation<'a>,
    runner: Runner<'a>,
    probe: Option<&Probe>,
    command: &[OsString],
    started: Moment,
) -> Result<Result<Pipeline<'a>, String>, Error> {
    let Some(probe) = probe else { return Ok(Err("nvcc does not list its steps".into())) };
    let Invocation { compilation, toolbox, .. } = invocation;
    let Some(stages) = invocation.shortcuts.stages else {
        return Ok(Err("the build does not run nvcc's steps".into()));
    };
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
    let workdir = flags::keeps_paths(&literal_flags, true).then_some(runner.workdir);
    let folders =
        [runner.workdir].into_iter().chain(invocation.roots.anchors.iter().map(|it| &**it));
    let temporary = folders.filter(|it| compilation.is_for_wheel && is_installers_folder(it));
    let source = invocation.roots.path(&compilation.source);
    let is_inline = compilation.source().starts_with(toolbox.store.root());
    let is_hidden =
        invocation.anchors(true).iter().any(|anchor| anchor.root == compilation.source.root);
    let renamed = (is_inline && is_hidden).then(|| (source, compilation.source.path.clone()));
    let cache = StepCache {
        store: toolbox.store,
        scratch: invocation.scratch,
        base,
        workdir,
        temporary: temporary.collect(),
        shared: compilation.is_for_wheel.then_some(stages),
        may_restore: !toolbox.is_forced,
    };
    let keep = ["--keep".into(), "--keep-dir".into(), runner.scratch.into()];
    Ok(Plan::read(&runner, &[command, &keep].concat())?.map(|plan| Pipeline {
        plan,
        toolbox,
        scratch: runner.scratch,
        runner,
        cache,
        stages,
        renamed,
        host: invocation.kind,
        printed: Mutex::default(),
        read: Mutex::default(),
        has_host_failed: false.into(),
    }))
}
