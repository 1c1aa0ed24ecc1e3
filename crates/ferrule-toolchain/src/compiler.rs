//! A compiler driver, with what identifies it.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::Path;

use ferrule_cache::{Digest, Doubt, Files, Key, KeyBuilder, Location, Recorder, Store, os};
use serde::{Deserialize, Serialize};

use crate::discover::{Candidate, locate};
use crate::env::option_variables;
use crate::indirect::{Collector, IndirectOptions};
use crate::{Cancel, Env, Error, Family, Kind, Runner, flags, words};

/// What a wrapper is likely to look up on `PATH`, besides its own name.
const WRAPPED: &[&str] = &["cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc"];
/// How ELF, Windows and Mach-O programs start.
const BINARY_MAGIC: &[&[u8]] = &[b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];

/// What a compiler is there to compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Host,
    Nvcc,
    Hip,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compiler {
    /// The program's absolute path, then any arguments that came with it.
    words: Vec<OsString>,
    pub(crate) variables: Vec<(OsString, OsString)>,
    role: Role,
    kind: Kind,
    /// Covers the driver. What the driver runs in turn is recorded with each result.
    identity: Digest,
    /// Flags that this kind of compiler needs in every command.
    pub(crate) own_flags: Vec<OsString>,
    /// What it takes from files and variables, under the flags of one step.
    pub(crate) indirect: IndirectOptions,
}

impl Compiler {
    /// Runs the compiler only if the store has not met it before.
    pub fn new(found: Candidate, role: Role, env: &Env, store: &Store) -> Result<Self, Error> {
        let mut this = Self {
            identity: identify(&found.words, env, store.files())?,
            words: found.words,
            variables: found.variables,
            role,
            kind: Kind::default(),
            own_flags: Vec::new(),
            indirect: IndirectOptions::default(),
        };
        this.kind = match store.note(this.kind_key(env)) {
            Some(kind) => kind,
            None => this.learn_kind(env, store)?,
        };
        if !this.kind.has_msvc_flags() {
            let given = this.words.len();
            this.words = flags::without_dependency_flags(this.words);
            if this.words.len() != given {
                this.identity = identify(&this.words, env, store.files())?;
            }
        }
        Ok(this)
    }

    /// Left to itself, zig compiles for this very processor, with checks and debugging information.
    #[must_use]
    pub fn with_zig_target(mut self, target: impl FnOnce() -> String) -> Self {
        let names_target =
            |word: &OsString| word == "-target" || words::starts_with(word, "--target");
        if self.kind.family == Family::Zig && !self.words.iter().any(names_target) {
            self.own_flags = words::list(&["-target", &target()]);
        }
        if self.kind.family == Family::Zig {
            self.own_flags.extend(words::list(&["-g0", "-fno-sanitize=undefined"]));
        }
        self
    }

    /// The compiler as it runs with `flags` in `workdir`. Each step needs this before its key is made.
    pub fn for_flags(self, flags: &[OsString], workdir: &Path, env: &Env) -> Result<Self, Error> {
        let mut collector = Collector::new(workdir, env);
        if matches!(self.kind.family, Family::Clang | Family::AppleClang | Family::ClangCl) {
            let real = os::canonical(self.program())?;
            collector.add_configuration_folder(real.parent().unwrap_or(&real))?;
        }
        collector.follow(&[&self.words[1..], flags].concat(), Path::new(""))?;
        option_variables(self.role, self.kind.has_msvc_abi)
            .try_for_each(|name| collector.add_variable(name))?;
        Ok(Self { indirect: collector.finish(), ..self })
    }

    /// The options that it has besides a step's flags: its own arguments, and the indirect ones.
    pub fn other_options(&self) -> impl Iterator<Item = &OsString> {
        self.words[1..].iter().chain(&self.indirect.words)
    }

    /// Records the files of options, and any other file that an option or one of `flags` names.
    pub(crate) fn record_named_files<'a>(
        &'a self,
        recorder: &mut Recorder,
        flags: impl Iterator<Item = &'a OsString>,
    ) -> Result<(), Doubt> {
        self.indirect
            .files
            .iter()
            .try_for_each(|file| recorder.content(Location::literal(file)))?;
        flags::record_named_files(recorder, self.other_options().chain(flags))
    }

    /// A script can stay the same while the compiler behind it becomes another.
    pub fn has_changed_kind(&self, env: &Env, store: &Store) -> Result<bool, Error> {
        Ok(!is_binary(self.program()) && self.learn_kind(env, store)? != self.kind)
    }

    fn learn_kind(&self, env: &Env, store: &Store) -> Result<Kind, Error> {
        let mut folders = env.temporary_folders().into_iter();
        let folder = match folders.find_map(|folder| tempfile::tempdir_in(folder).ok()) {
            Some(folder) => folder,
            None => store.create().and_then(|()| tempfile::tempdir_in(store.root()))?,
        };
        // Options in variables may name files by paths that lead nowhere from here.
        let emptied = option_variables(self.role, false).filter(|name| env.get(name).is_some());
        let emptied = emptied.map(|name| (name.into(), OsString::new()));
        let variables = &self.variables.iter().cloned().chain(emptied).collect::<Vec<_>>();
        let (scratch, cancel) = (folder.path(), &Cancel::default());
        // The compiler's own arguments may do so too, and those are kept.
        let workdir = if self.words.len() > 1 && env.cwd().is_dir() { env.cwd() } else { scratch };
        let runner = Runner { env, cancel, workdir, scratch, variables };
        let command = flags::without_dependency_flags(self.words.clone());
        let kind = match self.role {
            Role::Nvcc => Kind::of_nvcc(&runner, &command)?,
            Role::Host | Role::Hip => Kind::of_host(&runner, &command)?,
        };
        Ok(kind.inspect(|kind| store.set_note(self.kind_key(env), kind)).unwrap_or_default())
    }

    fn kind_key(&self, env: &Env) -> Key {
        env.shape(Key::builder("kind").digest("compiler", self.identity), self.role).finish()
    }

    pub fn words(&self) -> &[OsString] {
        &self.words
    }

    pub fn program(&self) -> &Path {
        Path::new(&self.words[0])
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Whether it is the compiler itself, with no launcher or wrapper before it.
    pub(crate) fn is_bare_driver(&self) -> bool {
        let real = os::canonical(self.program()).unwrap_or_default();
        let name = real.file_name().unwrap_or_default().to_string_lossy();
        is_binary(&real) && ["gcc", "++", "clang"].iter().any(|mark| name.contains(mark))
    }

    pub(crate) fn is_bare_nvcc(&self) -> bool {
        self.is_nvcc() && self.program().ends_with("nvcc") && is_binary(self.program())
    }

    pub(crate) fn is_nvcc(&self) -> bool {
        self.role == Role::Nvcc
    }

    /// A variable as the compiler will see it.
    pub(crate) fn variable<'a>(&'a self, env: &'a Env, name: &str) -> Option<&'a std::ffi::OsStr> {
        let own = self.variables.iter().find(|(found, _)| found == name);
        own.map(|(_, value)| value.as_os_str()).or(env.get(name))
    }

    pub(crate) fn key(&self, purpose: &str, env: &Env) -> KeyBuilder {
        let key = Key::builder(purpose).digest("compiler", self.identity);
        let key = if self.kind.has_msvc_abi { env.shape_for_msvc(key) } else { key };
        let own = self.variables.iter().filter(|(name, _)| name != "PATH");
        let ending = (!self.indirect.words.is_empty()).then_some("(from files or variables)");
        let key = key.texts("word", &self.indirect.words).texts("word", ending);
        env.shape(key.texts("word", &self.own_flags), self.role)
            .texts("variable", own.map(|(_, value)| value))
    }

    /// The key was made before the build, perhaps long before.
    pub(crate) fn check_unchanged(&self, env: &Env, files: &Files) -> Result<(), Doubt> {
        let is_same = identify(&self.words, env, files)? == self.identity;
        if is_same { Ok(()) } else { Err(Doubt::changed(self.program())) }
    }
}

fn identify(words: &[OsString], env: &Env, files: &Files) -> io::Result<Digest> {
    let mut key = identify_program(Key::builder("compiler"), Path::new(&words[0]), env, files)?;
    for word in &words[1..] {
        // After a launcher comes the compiler itself.
        key = match Some(word)
            .filter(|word| !words::starts_with(word, "-"))
            .and_then(|word| locate(env, word))
        {
            Some(program) => identify_program(key, &program, env, files)?,
            None => key.text("argument", word),
        };
    }
    Ok(key.finish().digest())
}

/// The spelling of a path is not identity: `c++`, `g++` and `/usr/bin/g++-12` can be one compiler.
fn identify_program(
    key: KeyBuilder,
    program: &Path,
    env: &Env,
    files: &Files,
) -> io::Result<KeyBuilder> {
    let real = os::canonical(program)?;
    let key = key.digest("content", files.fingerprint(&real)?.0);
    let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let (name, real_name, is_binary) = (name_of(program), name_of(&real), is_binary(&real));
    if is_binary && real_name.trim_end_matches(".exe") == "nvcc" {
        // Its parts are recorded relative to it, so a toolkit in another environment can match.
        return Ok(key);
    }
    let key = key.text("location", &real);
    if is_binary && real_name.contains("clang") {
        // clang takes its target and its language from the name that it is called by.
        let target = name.find("clang").map_or("", |start| &name[..start]);
        let driver = ["++", "-cl"].into_iter().find(|mark| name[target.len()..].contains(mark));
        return Ok(key.text("target", target).texts("driver", driver));
    }
    if is_binary && (real_name.contains("gcc") || real_name.contains("++")) {
        return Ok(key);
    }
    // A wrapper runs some compiler that it finds on PATH, usually after itself.
    let mut key = key.text("name", &name);
    for wrapped in WRAPPED.iter().copied().chain([name.as_str()]) {
        let found = env.programs().into_iter().map(|folder| folder.join(wrapped).canonicalize());
        if let Some(next) = found.flatten().find(|found| *found != real) {
            key = key.text(wrapped, next);
        }
    }
    Ok(key)
}

pub(crate) fn starts_with_magic(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    fs_err::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == magic
}

pub(crate) fn is_elf(path: &Path) -> bool {
    starts_with_magic(path, b"\x7fELF")
}

fn is_binary(path: &Path) -> bool {
    BINARY_MAGIC.iter().any(|magic| starts_with_magic(path, magic))
}
