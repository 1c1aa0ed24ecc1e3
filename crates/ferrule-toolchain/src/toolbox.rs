//! What the steps of one build share.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ferrule_cache::{Doubt, Fact, Files, Store, os};

use crate::probe::Probe;
use crate::scans::Scans;
use crate::{Cancel, Compiler, Env, Error, Outcome, Runner, words};

/// Windows takes 32,767 characters, or a quarter of that for a batch file.
const LONGEST_COMMAND: usize = if cfg!(windows) { 8000 } else { 1 << 20 };

pub struct Toolbox<'a> {
    pub env: &'a Env,
    pub cancel: &'a Cancel,
    pub(crate) store: &'a Store,
    pub(crate) files: &'a Files,
    pub(crate) scans: Scans,
    /// Held while a whole preprocessed source is in memory.
    pub(crate) large_text: Mutex<()>,
    /// Told of each command that makes something, as it starts.
    announce: &'a (dyn Fn(&[OsString]) + Sync),
    probes: Mutex<HashMap<Vec<OsString>, Option<Arc<Probe>>>>,
}

/// A compile or link that came to an end.
pub struct Ran {
    pub argv: Vec<OsString>,
    pub outcome: Outcome,
    /// In the scratch folder.
    pub product: PathBuf,
    /// All that the outcome depends on besides its key.
    pub facts: Result<BTreeSet<Fact>, Doubt>,
    /// The source and the headers, if it was a compile that listed them.
    pub files_read: Vec<PathBuf>,
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.outcome.status.success() && self.product.is_file()
    }
}

impl<'a> Toolbox<'a> {
    pub fn new(
        env: &'a Env,
        cancel: &'a Cancel,
        store: &'a Store,
        announce: &'a (dyn Fn(&[OsString]) + Sync),
    ) -> Self {
        Self {
            env,
            cancel,
            store,
            files: store.files(),
            announce,
            scans: Scans::default(),
            large_text: Mutex::default(),
            probes: Mutex::default(),
        }
    }

    /// Callers delete their build folders at will, and a tool needs some folder to run in.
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
        runner.run_with(&fit(compiler, runner, argv, program_words)?, &variables)
    }

    /// Sources with the same command share one probe.
    pub(crate) fn probe(
        &self,
        command: Vec<OsString>,
        run: impl FnOnce() -> Result<Option<Probe>, Error>,
    ) -> Result<Option<Arc<Probe>>, Error> {
        let mut probes = self.probes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(probe) = probes.get(&command) {
            return Ok(probe.clone());
        }
        Ok(probes.entry(command).or_insert(run()?.map(Arc::new)).clone())
    }
}

/// The same command, within the system's limits on paths and on commands.
pub(crate) fn fit(
    compiler: &Compiler,
    runner: &Runner,
    argv: &[OsString],
    program_words: usize,
) -> Result<Vec<OsString>, Error> {
    let shorten = |word: &OsString| {
        let flag = ["-I", "-L", "/LIBPATH:", "/Tc", "/Tp", "/Fo", "/OUT:", ""]
            .into_iter()
            .find_map(|flag| Some((flag, words::strip(word, flag)?)));
        flag.map_or(word.clone(), |(flag, path)| words::joined(flag, os::short_path(path.as_ref())))
    };
    let mut argv: Vec<_> = argv.iter().map(shorten).collect();
    if argv.iter().map(|word| word.len() + 3).sum::<usize>() > LONGEST_COMMAND {
        let for_msvc = compiler.kind().has_msvc_flags();
        let text = words::response_text(&argv.split_off(program_words), for_msvc);
        let (_, file) = tempfile::Builder::new()
            .suffix(".rsp")
            .tempfile_in(runner.scratch)?
            .keep()
            .map_err(|it| it.error)?;
        // Without the mark, Microsoft's tools read it in the system's code page.
        fs_err::write(&file, [if for_msvc { "\u{feff}" } else { "" }.as_bytes(), &text].concat())?;
        argv.push(words::joined(if compiler.is_nvcc() { "--options-file=" } else { "@" }, file));
    }
    Ok(argv)
}
