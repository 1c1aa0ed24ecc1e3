//! What the steps of one build share.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex};

use ferrule_cache::{Files, Store};
use ferrule_sys::{Cancel, Env, Error, Outcome, Runner};

use crate::args::command_limit;
use crate::compiler::Compiler;
use crate::deps::header_cache::Scans;
use crate::probe::probe_cache::{self, Answer};
use crate::probe::question::Question;
use crate::probe::search_path::Probe;

pub struct Toolbox<'a> {
    pub env: &'a Env,
    pub cancel: &'a Cancel,
    /// Whether steps may save time with `-pipe`, or by reusing an earlier build's probe.
    pub(crate) has_fast_paths: bool,
    /// Whether nvcc's steps run even if their results are cached.
    pub is_forced: bool,
    pub(crate) store: &'a Store,
    pub(crate) files: &'a Files,
    pub(crate) scans: Scans,
    /// Called with each command that builds something, as it starts.
    announce: &'a (dyn Fn(&[OsString]) + Sync),
    probes: Mutex<HashMap<Vec<OsString>, Option<Arc<Probe>>>>,
}

impl<'a> Toolbox<'a> {
    pub fn new(
        env: &'a Env,
        cancel: &'a Cancel,
        store: &'a Store,
        has_fast_paths: bool,
        announce: &'a (dyn Fn(&[OsString]) + Sync),
    ) -> Self {
        Self {
            env,
            cancel,
            store,
            has_fast_paths,
            is_forced: false,
            files: store.files(),
            announce,
            scans: Scans::default(),
            probes: Mutex::default(),
        }
    }

    /// A runner in `workdir`, or in `scratch` if `workdir` is gone. Callers may delete their build
    /// folders at any time.
    pub fn runner<'r>(&'r self, workdir: &'r Path, scratch: &'r Path) -> Runner<'r> {
        let workdir = if workdir.is_dir() { workdir } else { scratch };
        Runner { env: self.env, cancel: self.cancel, workdir, scratch, variables: &[] }
    }

    pub(crate) fn runner_for<'r>(
        &'r self,
        compiler: &'r Compiler,
        workdir: &'r Path,
        scratch: &'r Path,
    ) -> Runner<'r> {
        Runner { variables: &compiler.variables, ..self.runner(workdir, scratch) }
    }

    pub(crate) fn announce(&self, argv: &[OsString]) {
        (self.announce)(argv);
    }

    /// Runs a command that makes something. Its first `program_words` are the program.
    pub(crate) fn make(
        &self,
        compiler: &Compiler,
        runner: &Runner,
        (argv, program_words): (&[OsString], usize),
        variables: &[(&str, OsString)],
    ) -> Result<Outcome, Error> {
        (self.announce)(argv);
        let variables: Vec<_> = variables.iter().map(|(name, value)| (*name, &**value)).collect();
        runner.run_with(
            &command_limit::fit(compiler.driver().response_syntax(), runner, argv, program_words)?,
            &variables,
        )
    }

    /// Runs a probe, unless an earlier build's answer to it still holds.
    pub(crate) fn cached_probe<T: Answer>(
        &self,
        subject: &str,
        compiler: &Compiler,
        question: &Question,
        ask: impl FnOnce() -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        let is_foreseeable = compiler.features().has_cacheable_probes
            && compiler.is_bare()
            && probe_cache::can_keep(question.command.iter().chain(&compiler.indirect.words));
        if !is_foreseeable || !self.has_fast_paths {
            return ask();
        }
        let key = compiler.key("answer 2", self.env).text("subject", subject);
        let key = key.texts("folder", compiler.home());
        probe_cache::cached_probe(self.store, key, question, ask)
    }

    /// Runs a probe once for each `command`, so that sources with the same command share it.
    pub(crate) fn probe(
        &self,
        command: Vec<OsString>,
        run: impl FnOnce() -> Result<Option<Probe>, Error>,
    ) -> Result<Option<Arc<Probe>>, Error> {
        let mut probes = ferrule_sys::lock(&self.probes);
        if let Some(probe) = probes.get(&command) {
            return Ok(probe.clone());
        }
        Ok(probes.entry(command).or_insert(run()?.map(Arc::new)).clone())
    }
}
