//! Runs a compile, with the probes and checks that go beside it.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bstr::ByteSlice;
use ferrule_cache::{Moment, Roots, Uncacheable};
use ferrule_sys::{Error, Runner, schedule};

use crate::args::flags;
use crate::args::outputs::OutputFlag;
use crate::family::interface::kind::Kind;
use crate::probe::question::Question;
use crate::probe::search_path::Probe;
use crate::step::aliases::Aliases;
use crate::step::compile::compilation::Compilation;
use crate::step::compile::compiler_run::CompilerRun;
use crate::step::compile::invocation::Invocation;
use crate::step::compile::other_files;
use crate::step::compile::shortcuts::{Mode, Shortcuts};
use crate::step::ran::{Compiled, Ran, Symptom};
use crate::step::toolbox::Toolbox;

impl Compilation {
    /// `earlier` are the symptoms of this step's earlier runs, which this run avoids.
    pub fn run(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
        shortcuts: Shortcuts,
        earlier: &[Symptom],
    ) -> Result<Ran, Error> {
        self.run_with(toolbox, scratch, shortcuts, earlier, |run| run.compile())
    }

    /// Like [`Self::run`], but `work` runs the tools. What they read is recorded as for any compile.
    pub fn run_with(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
        shortcuts: Shortcuts,
        earlier: &[Symptom],
        work: impl Fn(&CompilerRun) -> Result<Compiled, Error> + Sync,
    ) -> Result<Ran, Error> {
        let aliases = Aliases::new(&self.compiler, self.roots(), scratch, &self.source)?;
        let (roots, scratch) = (&aliases.roots, aliases.scratch.as_path());
        let started = shortcuts.mode.header().map_or_else(Moment::mark, |it| it.checked_from);
        let runner = toolbox.runner_for(&self.compiler, &roots.workdir, scratch);
        let kind = self.host_kind(toolbox, &runner, roots)?;
        let keeps_paths = earlier.contains(&Symptom::NeedsRealPaths);
        let has_other_files = earlier.contains(&Symptom::OtherFiles);
        let writes_to_workdir = has_other_files
            || matches!(shortcuts.mode, Mode::Plain)
                && matches!(self.output_flag(), Some(OutputFlag::Writing(_)));
        let invocation = Invocation {
            compilation: self,
            toolbox,
            roots,
            scratch,
            shortcuts,
            keeps_paths,
            writes_to_workdir,
            kind,
        };
        if writes_to_workdir {
            // The probe writes a file that a flag names too, so it must not run beside the compile.
            self.probe(toolbox, &runner, roots)?;
        }
        let before = other_files::beside(&invocation.product());
        let mut ran = run_invocation(invocation, runner, started, work)?;
        let makes_object = !matches!(shortcuts.mode, Mode::Precompile | Mode::Making(_));
        // A known flag makes every call compile, and so needs nothing more.
        ran.has_other_files = has_other_files
            || !shortcuts.by_steps
                && makes_object
                && kind.features().has_known_flags
                && matches!(self.output_flag(), None | Some(OutputFlag::Unknown(_)))
                && !other_files::beside(&ran.product).is_subset(&before);
        if ran.has_other_files {
            ran.facts = Err(Uncacheable::new("a flag makes the compiler write other files".into()));
            // Another build system's compile is left to the compiler instead.
            ran.needs_workdir = !writes_to_workdir && !self.is_as_given;
        }
        let says = |text: &str| ran.outcome.output.contains_str(text);
        let needs_paths = !keeps_paths
            && !shortcuts.is_trial
            && says("__FILE__")
            && (says("No such file") || says("not found"));
        ran.own_symptom = needs_paths.then_some(Symptom::NeedsRealPaths);
        Ok(aliases.undo(ran))
    }

    /// Fails early if nvcc rejects its host compiler. Otherwise that error would come only once
    /// other compiles are under way.
    pub fn check_toolchain(&self, toolbox: &Toolbox, scratch: &Path) -> Result<(), Error> {
        if !self.compiler.features().has_host_compiler {
            return Ok(());
        }
        let aliases = Aliases::new(&self.compiler, self.roots(), scratch, &self.source)?;
        let runner = toolbox.runner_for(&self.compiler, &aliases.roots.workdir, &aliases.scratch);
        self.probe(toolbox, &runner, &aliases.roots).map(drop)
    }

    /// The kind of the compiler, or of its host compiler if it has one.
    fn host_kind(&self, toolbox: &Toolbox, runner: &Runner, roots: &Roots) -> Result<Kind, Error> {
        let kind = self.compiler.kind();
        if !self.compiler.features().has_host_compiler {
            return Ok(kind);
        }
        let probe = self.probe(toolbox, runner, roots)?;
        Ok(probe.map(|probe| self.compiler.driver().host_kind(kind, &probe)).unwrap_or_default())
    }

    fn probe(
        &self,
        toolbox: &Toolbox,
        runner: &Runner,
        roots: &Roots,
    ) -> Result<Option<Arc<Probe>>, Error> {
        let (compiler, program, language) =
            (&self.compiler, self.program_words(roots), self.input_language());
        let mut own = flags::split_forced_includes(&self.render_flags(roots)).1;
        // The probe's intermediate files are of no use to anyone.
        let is_forwarded =
            own.windows(2).any(|it| flags::forwards_next(&it[0]) && keeps_files(&it[1]));
        own.retain(|flag| is_forwarded || !keeps_files(flag));
        let command = &[&program[..], &own].concat();
        toolbox.probe([&command[..], &[language.into()]].concat(), || {
            let question = &Question {
                runner,
                compiler: compiler.words(),
                command,
                program_words: program.len(),
            };
            let ask = || compiler.driver().probe(compiler.kind(), question, language);
            toolbox.cached_probe(language, compiler, question, ask)
        })
    }
}

fn keeps_files(flag: &OsString) -> bool {
    flags::is_option(flag, &flags::KEEP_FILES) || flags::is_option(flag, &["-save-stats"])
}

fn run_invocation(
    invocation: Invocation,
    runner: Runner,
    started: Moment,
    work: impl Fn(&CompilerRun) -> Result<Compiled, Error> + Sync,
) -> Result<Ran, Error> {
    let Invocation { compilation, toolbox, roots, .. } = invocation;
    let (compiler, product) = (&compilation.compiler, invocation.product());
    let probe = || compilation.probe(toolbox, &runner, roots);
    let has_ended = AtomicBool::new(false);
    let run = CompilerRun::new(invocation, runner, &probe, started)?;
    let argv = run.argv();
    // Delete an earlier attempt's product, so that it is not mistaken for this one's.
    let _ = fs_err::remove_file(&product);

    // The probe and the scan of headers run in parallel with the compile, since for a small source
    // they take nearly as long.
    let read_ahead = || {
        let probe = probe()?;
        let folders = probe.iter().flat_map(|it| it.quote.iter().chain(&it.angle));
        let folders: Vec<_> = folders.map(|folder| runner.workdir.join(folder)).collect();
        toolbox.scans.read_ahead(
            toolbox.files,
            &roots.path(&compilation.source),
            &folders,
            &has_ended,
        );
        Ok::<_, Error>(probe)
    };
    let (compiled, probe) =
        schedule::beside(|| (work(&run), has_ended.store(true, Relaxed)).0, read_ahead);
    let Compiled { outcome, listed } = compiled?;
    let read = invocation.files_read(listed);
    let facts = match (probe?, &read) {
        (Some(probe), Ok(read)) => {
            invocation.record(&probe, read, started, run.facts_of_headers(&probe, read))
        }
        (Some(_), Err(uncacheable)) => Err(uncacheable.clone()),
        (None, _) => Err(Uncacheable::new(format!(
            "`{}` does not say what it reads",
            compiler.program().display()
        ))),
    };
    let files_read = read.unwrap_or_default();
    Ok(Ran { files_read, ..Ran::new(argv, outcome, product, facts) })
}
