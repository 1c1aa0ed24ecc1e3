//! A compiler driver, with what identifies it.

use std::ffi::OsString;
use std::path::Path;

use ferrule_cache::{Digest, Files, Key, KeyBuilder, Location, Recorder, Store, Uncacheable, os};
use ferrule_sys::{Cancel, Env, Error, Runner, argv, is_binary};
use serde::{Deserialize, Serialize};

use crate::args::flags;
use crate::args::indirect::{Collector, IndirectOptions};
use crate::discover::compilers::Candidate;
use crate::family::interface::driver::Driver;
use crate::family::interface::features::Features;
use crate::family::interface::kind::Kind;
use crate::family::role::{self, Role, option_variables};
use crate::family::{self, identity, nvcc, wrapper};
use crate::installation::{self, Installation};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compiler {
    /// The program's absolute path, then any arguments that came with it.
    words: Vec<OsString>,
    pub(crate) variables: Vec<(OsString, OsString)>,
    role: Role,
    kind: Kind,
    /// A digest of the driver only. The programs that it runs are recorded with each result.
    identity: Digest,
    /// Set if a copy of the compiler in another folder may share its results.
    installation: Option<Installation>,
    /// Flags that this kind of compiler needs in every command.
    pub(crate) own_flags: Vec<OsString>,
    /// The options that the compiler takes from files and variables, given one step's flags.
    pub(crate) indirect: IndirectOptions,
    /// Whether the program only has the name of a compiler, and is a compiled wrapper.
    is_disguised: bool,
    /// What a wrapper says that it runs for one step, if that may vary.
    pub(crate) wrapped: Vec<OsString>,
}

impl Compiler {
    /// Identifies a compiler. It is run only if its kind is not in the store yet.
    pub fn new(mut found: Candidate, role: Role, env: &Env, store: &Store) -> Result<Self, Error> {
        if let Some(program) = found.words.first_mut().filter(|_| role == Role::Nvcc)
            && let Some(real) = nvcc::options::beside_its_profile(program.as_ref())
        {
            *program = real.into();
        }
        let identity = identity::identify(&found.words, env, store.files())?;
        let mut this = Self::of_unknown_kind(found, role, identity);
        this.kind = match store.note(this.kind_key(env)) {
            Some(kind) => kind,
            None => this.learn_kind(env, store)?,
        };
        if !this.features().has_msvc_flags {
            let given = this.words.len();
            this.words = flags::without_dependency_flags(this.words);
            if this.words.len() != given {
                this.identity = identity::identify(&this.words, env, store.files())?;
            }
        }
        if role == Role::Host && this.is_bare() {
            let key = Key::builder("is a driver").digest("compiler", this.identity).finish();
            let learn =
                || Some(wrapper::is_driver(this.program())).inspect(|it| store.set_note(key, it));
            this.is_disguised = store.note(key).or_else(learn) == Some(false);
        }
        this.installation = this.find_installation(env, store)?;
        Ok(this)
    }

    fn of_unknown_kind(found: Candidate, role: Role, identity: Digest) -> Self {
        Self {
            words: found.words,
            variables: found.variables,
            role,
            kind: Kind::default(),
            identity,
            installation: None,
            own_flags: Vec::new(),
            indirect: IndirectOptions::default(),
            is_disguised: false,
            wrapped: Vec::new(),
        }
    }

    fn find_installation(&self, env: &Env, store: &Store) -> Result<Option<Installation>, Error> {
        let is_plain = self.role == Role::Host && self.features().has_cacheable_probes;
        let home = is_plain.then(|| installation::home_of(self.program())).flatten();
        let Some(home) = home.filter(|_| self.is_bare()) else { return Ok(None) };
        let key = Key::builder("layout").digest("kind", self.kind_key(env).digest());
        let key = key.text("program", self.program()).finish();
        let layout = match store.note(key) {
            Some(layout) => layout,
            None => {
                let ask = |runner: &Runner| installation::layout(runner, self.program(), &home);
                let layout = self.run_apart(env, Some(store), ask)?;
                store.set_note(key, &layout);
                layout
            }
        };
        let Some(layout) = layout else { return Ok(None) };
        let driver = identity::identify_in(&home, &self.words, env, store.files())?;
        let identity = Key::builder("installation").digests("part", [driver, layout]).finish();
        Ok(Some(Installation { home: home.into(), identity: identity.digest() }))
    }

    /// A compiler that is assumed to be of `kind`. It need not exist, so a plan can be made without
    /// one.
    pub fn assumed(program: &Path, role: Role, kind: Kind) -> Self {
        let identity = Digest::of(program.as_os_str().as_encoded_bytes());
        let found = Candidate { words: vec![program.into()], ..Candidate::default() };
        Self { kind, ..Self::of_unknown_kind(found, role, identity) }
    }

    /// `target` is the interpreter's triple, for a compiler that has to be told it.
    #[must_use]
    pub fn with_target(self, target: &str) -> Self {
        Self { own_flags: self.driver().base_flags(&self.words, target), ..self }
    }

    /// Collects the options that a compile with `flags` in `workdir` gets from elsewhere. Each must
    /// call this before it makes its key.
    pub fn for_flags(self, flags: &[OsString], workdir: &Path, env: &Env) -> Result<Self, Error> {
        self.for_step(false, flags, workdir, env)
    }

    /// The same for a link.
    pub fn for_link(self, flags: &[OsString], workdir: &Path, env: &Env) -> Result<Self, Error> {
        self.for_step(true, flags, workdir, env)
    }

    fn for_step(
        mut self,
        is_link: bool,
        flags: &[OsString],
        workdir: &Path,
        env: &Env,
    ) -> Result<Self, Error> {
        let mut collector = Collector::new(workdir, env);
        if self.features().reads_configuration_files {
            let real = os::canonical(self.program())?;
            collector.add_configuration_folder(real.parent().unwrap_or(&real))?;
        }
        collector.follow(&[&self.words[1..], flags].concat(), Path::new(""))?;
        option_variables(self.role, self.kind.has_msvc_abi)
            .try_for_each(|name| collector.add_variable(name))?;
        (self.indirect, self.wrapped) = (collector.finish(), Vec::new());

        let options = Vec::from_iter(flags.iter().chain(self.other_options()).cloned());
        let host = self.driver().host_program(&options, env);
        let host = host.map(|(program, driver)| (vec![program.into()], driver));
        // hipcc is a wrapper too, but its variables are known.
        let own = (self.role != Role::Hip).then(|| (self.words.clone(), self.driver()));
        for (command, driver) in own.into_iter().chain(host) {
            let questions = driver.questions_for_wrapper(is_link);
            let may_vary =
                || self.is_disguised || wrapper::may_vary(command[0].as_ref(), driver, env);
            if !questions.is_empty() && may_vary() {
                let ask = |runner: &Runner| {
                    let workdir = if workdir.is_dir() { workdir } else { runner.workdir };
                    wrapper::ask(&Runner { workdir, ..*runner }, &command, questions)
                };
                self.wrapped.extend(self.run_apart(env, None, ask)?);
            }
        }
        Ok(self)
    }

    /// The compiler's options besides a step's flags: its own arguments, and the indirect options.
    pub fn other_options(&self) -> impl Iterator<Item = &OsString> {
        self.words[1..].iter().chain(&self.indirect.words)
    }

    /// Records the files of options, and any other file that an option or one of `flags` names.
    pub(crate) fn record_named_files<'a>(
        &'a self,
        recorder: &mut Recorder,
        flags: impl Iterator<Item = &'a OsString>,
    ) -> Result<(), Uncacheable> {
        self.indirect
            .files
            .iter()
            .try_for_each(|file| recorder.content(Location::literal(file)))?;
        flags::record_named_files(recorder, self.other_options().chain(flags))
    }

    /// Whether a wrapper script now runs another kind of compiler. That can happen with no change
    /// to the script.
    pub fn has_changed_kind(&self, env: &Env, store: &Store) -> Result<bool, Error> {
        Ok(!is_binary(self.program()) && self.learn_kind(env, store)? != self.kind)
    }

    fn learn_kind(&self, env: &Env, store: &Store) -> Result<Kind, Error> {
        let command = flags::without_dependency_flags(self.words.clone());
        let kind =
            self.run_apart(env, Some(store), |it| family::learn_kind(self.role, it, &command))?;
        Ok(kind.inspect(|kind| store.set_note(self.kind_key(env), kind)).unwrap_or_default())
    }

    /// Gives `ask` a runner for this compiler, outside any build.
    fn run_apart<T>(
        &self,
        env: &Env,
        store: Option<&Store>,
        ask: impl FnOnce(&Runner) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let limit = env.timeout()?;
        let mut folders = env.temporary_folders().into_iter();
        let folder = match (folders.find_map(|folder| tempfile::tempdir_in(folder).ok()), store) {
            (Some(folder), _) => folder,
            (None, Some(store)) => {
                store.create().and_then(|()| tempfile::tempdir_in(store.root()))?
            }
            (None, None) => tempfile::tempdir_in(env.cache_dir()?)?,
        };
        // Clear the variables that hold options, whose relative paths may not resolve from here.
        let emptied = option_variables(self.role, false).filter(|name| env.get(name).is_some());
        let emptied = emptied.map(|name| (name.into(), OsString::new()));
        let variables = &self.variables.iter().cloned().chain(emptied).collect::<Vec<_>>();
        let (scratch, cancel) = (folder.path(), &Cancel::after(limit));
        // The compiler's own arguments may have relative paths too. They are kept, so a compiler
        // with arguments runs in the caller's folder.
        let workdir = if self.words.len() > 1 && env.cwd().is_dir() { env.cwd() } else { scratch };
        match (ask(&Runner { env, cancel, workdir, scratch, variables }), limit) {
            (Err(Error::Interrupted), Some(limit)) => {
                Err(Error::TimedOut(limit, self.program().into()))
            }
            (answer, _) => answer,
        }
    }

    fn kind_key(&self, env: &Env) -> Key {
        let key = Key::builder("kind").digest("compiler", self.identity);
        role::key_output_variables(key, env, self.role).finish()
    }

    pub fn words(&self) -> &[OsString] {
        &self.words
    }

    pub fn program(&self) -> &Path {
        Path::new(&self.words[0])
    }

    /// The folder that the compiler is installed in, if keys leave its path out.
    pub(crate) fn home(&self) -> Option<&Path> {
        self.installation.as_ref().map(|it| it.home.as_ref())
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn driver(&self) -> &'static dyn Driver {
        family::driver_for(self.role, self.kind)
    }

    pub fn features(&self) -> Features {
        self.driver().features(self.kind)
    }

    /// The flags to add when one step of a command is run with the flags of the whole.
    pub fn flags_for_one_step(&self) -> Vec<OsString> {
        argv::list(self.driver().flags_for_one_step())
    }

    /// Whether the program is the compiler itself, with no launcher or wrapper before it.
    pub fn is_bare(&self) -> bool {
        !self.is_disguised && self.driver().is_bare(self.program())
    }

    pub fn key(&self, purpose: &str, env: &Env) -> KeyBuilder {
        let identity = self.installation.as_ref().map_or(self.identity, |it| it.identity);
        let key = Key::builder(purpose).digest("compiler", identity);
        let key = if self.kind.has_msvc_abi { role::key_shaping_msvc(key, env) } else { key };
        let own = self.variables.iter().filter(|(name, _)| name != "PATH");
        let ending = (!self.indirect.words.is_empty()).then_some("(from files or variables)");
        let key = key
            .texts("word", &self.indirect.words)
            .texts("word", ending)
            .texts("wrapped", &self.wrapped);
        role::key_output_variables(key.texts("word", &self.own_flags), env, self.role)
            .texts("variable", own.map(|(_, value)| value))
    }

    /// Fails if the compiler has changed since the key was made, perhaps long before the build.
    pub(crate) fn check_unchanged(&self, env: &Env, files: &Files) -> Result<(), Uncacheable> {
        let is_same = identity::identify(&self.words, env, files)? == self.identity;
        if is_same { Ok(()) } else { Err(Uncacheable::changed(self.program())) }
    }
}
