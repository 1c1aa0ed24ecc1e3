//! Starts the tools of one compile: the compiler's own command, or others in its place.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;
use ferrule_cache::{Fact, KeyBuilder, Moment, Uncacheable};
use ferrule_sys::{Error, Outcome, Runner, lock, schedule};

use crate::args::flags;
use crate::deps::dep_format::DepFormat;
use crate::family::interface::features::Features;
use crate::family::nvcc::plan::Plan;
use crate::probe::search_path::Probe;
use crate::step::compile::invocation::Invocation;
use crate::step::compile::nvcc_steps::pipeline::Pipeline;
use crate::step::compile::{clock, nvcc_steps, other_files};
use crate::step::ran::Compiled;

type Prober<'a> = &'a (dyn Fn() -> Result<Option<Arc<Probe>>, Error> + Sync);

pub struct CompilerRun<'a> {
    pub runner: Runner<'a>,
    invocation: Invocation<'a>,
    probe: Prober<'a>,
    started: Moment,
    dep_format: Option<DepFormat>,
    program: Vec<OsString>,
    /// The flags that make the compiler list its headers.
    dep_flags: Vec<OsString>,
    arguments: Vec<OsString>,
    /// The files that were read before the last tool, and the facts about them.
    recorded: Mutex<Option<(Vec<PathBuf>, BTreeSet<Fact>)>>,
}

impl<'a> CompilerRun<'a> {
    pub(crate) fn new(
        invocation: Invocation<'a>,
        runner: Runner<'a>,
        probe: Prober<'a>,
        started: Moment,
    ) -> io::Result<Self> {
        let Invocation { compilation, roots, scratch, shortcuts, kind, .. } = invocation;
        let dep_format = kind.driver().dep_format(compilation.language());
        let launcher = shortcuts.launcher.map(|it| it.program.clone());
        let program = launcher.into_iter().chain(compilation.program_words(roots)).collect();
        let dep_flags = dep_format.map(|it| it.prepare(scratch)).transpose()?.unwrap_or_default();
        let arguments = invocation.arguments()?;
        Ok(Self {
            runner,
            invocation,
            probe,
            started,
            dep_format,
            program,
            dep_flags,
            arguments,
            recorded: Mutex::default(),
        })
    }

    pub fn source(&self) -> PathBuf {
        self.invocation.roots.path(&self.invocation.compilation.source)
    }

    /// The source's path as the command has it. A relative one starts at the working folder.
    pub fn source_as_named(&self) -> PathBuf {
        self.invocation.compilation.source_as_named(self.invocation.roots)
    }

    /// The folders in which the compiler seeks `<header>`.
    pub fn search_path(&self) -> Result<Vec<PathBuf>, Error> {
        Ok((self.probe)()?.map(|it| it.angle.clone()).unwrap_or_default())
    }

    /// The folders of gcc's own headers, if it is the compiler or nvcc's host compiler.
    pub fn folders_of_gccs_headers(&self) -> Result<Vec<PathBuf>, Error> {
        Ok((self.probe)()?.map(|it| it.parts.folders_of_gccs_headers()).unwrap_or_default())
    }

    /// A key for how the compile reads headers. It covers every path, except the source's name and an inline
    /// source's folder, and every macro but `left_out`. `None` if the paths are aliases, which no other run has.
    ///
    /// With nvcc's `plan`, it covers only the flags that reach the preprocessor.
    pub fn key_for_headers(
        &self,
        plan: Option<&Plan>,
        left_out: &str,
    ) -> io::Result<Option<KeyBuilder>> {
        let Invocation { compilation, toolbox, roots, scratch, .. } = self.invocation;
        let folder = roots.path(&compilation.source.folder());
        let is_inline = folder.starts_with(toolbox.store.root());
        let matters = |word: &&OsString| {
            let word = word.as_encoded_bytes();
            let defined =
                word.strip_prefix(b"-D").unwrap_or(word).strip_prefix(left_out.as_bytes());
            let has = |it: &Path| word.contains_str(it.as_os_str().as_encoded_bytes());
            let is_own_map =
                word.contains_str("-prefix-map=") && (has(scratch) || is_inline && has(&folder));
            !is_own_map && !defined.is_some_and(|it| it.starts_with(b"="))
        };
        let flags =
            plan.map_or_else(|| self.invocation.flags(), |it| Ok(it.preprocessor_words()))?;
        // These levels define the same macros.
        let level =
            |it: &OsString| if it == "-O1" || it == "-O3" { "-O2".into() } else { it.clone() };
        let words = Vec::from_iter(self.program.iter().chain(&flags).map(level));
        let key = compilation
            .compiler
            .key("headers", toolbox.env)
            .texts("word", words.iter().filter(matters));
        let folders = roots
            .anchors
            .iter()
            .map(|it| if is_inline && *it == folder { Path::new("") } else { it });
        let named = self.source_as_named().with_file_name("");
        let key = key.texts("folder", folders).texts("beside", (!is_inline).then_some(named));
        let key = key.text("language", compilation.input_language());
        let has_aliases = roots.anchors != compilation.roots().anchors
            || roots.workdir != compilation.roots().workdir;
        Ok((!has_aliases).then(|| flags::key_processor(key, &compilation.literal_flags())))
    }

    /// The file that the tools must make.
    pub fn product(&self) -> PathBuf {
        self.invocation.product()
    }

    pub(crate) fn argv(&self) -> Vec<OsString> {
        [&self.program[..], &self.dep_flags, &self.arguments].concat()
    }

    /// The ordinary compile.
    pub fn compile(&self) -> Result<Compiled, Error> {
        let Self { invocation, runner, dep_format, .. } = *self;
        let Invocation { compilation, toolbox, scratch, shortcuts, .. } = invocation;
        let mut variables = dep_format.map(|it| it.variables(scratch)).unwrap_or_default();
        variables.extend(shortcuts.launcher.iter().flat_map(|it| it.variables(toolbox.env)));
        let command = (&self.argv()[..], self.program.len());
        let outcome = toolbox.make(&compilation.compiler, &runner, command, &variables);
        if invocation.writes_to_workdir {
            other_files::fetch_object(&runner.workdir.join(invocation.output()), &self.product())?;
        }
        let mut outcome = outcome?;
        let listed =
            dep_format.and_then(|it| it.take(scratch, runner.workdir, &mut outcome.output));
        Ok(Compiled::new(outcome, listed))
    }

    /// Runs a `tool` that reads no header, and meanwhile records those that the earlier ones have `listed`.
    pub fn while_recording<T>(&self, listed: Vec<PathBuf>, tool: impl FnOnce() -> T) -> T {
        let record = || {
            let (probe, read) =
                ((self.probe)().ok()??, self.invocation.files_read(Some(listed)).ok()?);
            let facts = self.facts_of_headers(&probe, &read).ok()?;
            Some((read, facts))
        };
        let (result, recorded) = schedule::beside(tool, record);
        *lock(&self.recorded) = recorded;
        result
    }

    pub(crate) fn facts_of_headers(
        &self,
        probe: &Probe,
        read: &[PathBuf],
    ) -> Result<BTreeSet<Fact>, Uncacheable> {
        let check_clock = || clock::check_unused(self.invocation, &self.runner);
        let recorded = lock(&self.recorded).take().filter(|it| it.0 == read);
        recorded.map_or_else(
            || self.invocation.record_headers(probe, read, self.started, check_clock),
            |it| Ok(it.1),
        )
    }

    /// nvcc's steps for this compile. The inner error says why only nvcc can run them.
    pub fn pipeline(&self) -> Result<Result<Pipeline<'a>, String>, Error> {
        let (probe, command) = ((self.probe)()?, [&self.program[..], &self.arguments].concat());
        nvcc_steps::pipeline(self.invocation, self.runner, probe.as_deref(), &command, self.started)
    }

    /// The flags that keep the compiler from warning of those which only another step uses.
    pub fn flags_for_one_step(&self) -> &'static [&'static str] {
        self.invocation.kind.driver().flags_for_one_step()
    }

    pub fn flags_for_a_cut(&self) -> &'static [&'static str] {
        self.invocation.kind.driver().flags_for_a_cut()
    }

    pub fn prelude_flags(&self) -> &'static [&'static str] {
        self.invocation.kind.driver().prelude_flags()
    }

    pub fn preprocessed_header_flags(&self) -> &'static [&'static str] {
        self.invocation.kind.driver().preprocessed_header_flags()
    }

    /// The flags and the first line by which preprocessed code starts from this precompiled header.
    pub fn behind_header(&self, file: &Path) -> (Vec<OsString>, Vec<u8>) {
        self.invocation.kind.driver().behind_header(file)
    }

    pub fn support_flags(&self) -> &'static [&'static str] {
        self.invocation.kind.driver().support_flags()
    }

    /// The features of the compiler, or of its host compiler if it has one.
    pub fn features(&self) -> Features {
        self.invocation.kind.features()
    }

    /// Runs the compiler with the compile's flags, and with `ending` in place of its source and product.
    pub fn with_ending(&self, ending: &[OsString]) -> Result<Outcome, Error> {
        self.between(&[], ending)
    }

    /// The same, with the `first_flags` before the compile's own.
    pub fn between(&self, first_flags: &[OsString], ending: &[OsString]) -> Result<Outcome, Error> {
        self.runner.run_with_huge_pages(&self.announced(first_flags, ending)?)
    }

    /// Like [`Self::with_ending`], but it is interrupted once it `gives_up`.
    pub fn with_ending_unless(
        &self,
        ending: &[OsString],
        gives_up: impl FnMut() -> bool + Send,
    ) -> Result<Outcome, Error> {
        let command = self.announced(&[], ending)?;
        self.runner.cancel.unless(gives_up, |cancel| {
            Runner { cancel, ..self.runner }.run_with_huge_pages(&command)
        })
    }

    fn announced(
        &self,
        first_flags: &[OsString],
        ending: &[OsString],
    ) -> io::Result<Vec<OsString>> {
        let command = [&self.program[..], first_flags, &self.invocation.flags()?, ending].concat();
        self.invocation.toolbox.announce(&command);
        Ok(command)
    }
}
