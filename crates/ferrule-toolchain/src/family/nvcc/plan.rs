//! Reads nvcc's dry run into the stages in which its steps can run.

use std::ffi::OsString;
use std::path::Path;

use ferrule_sys::{Error, Runner, argv};

use crate::args::host_flags;
use crate::family::nvcc::steps::Steps;

pub type Command = Vec<OsString>;

/// A preprocessor's command, and that of `cudafe++` or `cicc`, which reads its output.
pub struct Chain {
    pub preprocess: Command,
    pub front_end: Command,
    /// The runs of `ptxas` that read the front end's output.
    pub assemblers: Vec<Command>,
}

/// nvcc's steps, in the stages in which they run here.
pub struct Plan {
    /// The host's chain comes first.
    pub chains: Vec<Chain>,
    pub fat_binary: Command,
    pub host: Command,
    pub(crate) steps: Steps,
}

impl Chain {
    pub fn is_for_host(&self) -> bool {
        Path::new(&self.front_end[0]).ends_with("cudafe++")
    }

    /// The architecture that it compiles for. The host's has none.
    pub fn architecture(&self) -> Option<&OsString> {
        value(&self.front_end, "-arch").filter(|_| !self.is_for_host())
    }

    /// The preprocessed file that the front end reads.
    pub fn input(&self) -> Option<&Path> {
        value(&self.preprocess, "-o").map(Path::new)
    }

    /// The preprocessor's command with more flags. An `other` source gets no header before it.
    pub fn preprocess_with(&self, first_flags: &[OsString], other: Option<&Path>) -> Command {
        let mut command = self.preprocess.clone();
        if let Some(source) = other {
            command[self.preprocess.len() - 3] = source.into();
            if let Some(at) = command.windows(2).position(|it| it == ["-include", RUNTIME_HEADER]) {
                command.drain(at..at + 2);
            }
        }
        command.splice(1..1, first_flags.iter().cloned());
        command
    }

    /// Whether it is the host's, and lets sources share the stub of a kernel template.
    pub fn shares_stubs(&self) -> bool {
        self.is_for_host() && !has(&self.front_end, "--static-host-stub")
    }

    /// Whether a warning could fail the compile.
    pub fn is_strict(&self) -> bool {
        let is_strict = |word: &OsString| {
            ["--promote_warnings", "--diag_error"].iter().any(|it| argv::starts_with(word, it))
        };
        self.front_end.iter().any(is_strict)
    }

    /// The PTX file that this chain writes, unless it also writes code for LTO.
    pub fn ptx(&self) -> Option<&Path> {
        let is_for_lto = self.front_end.iter().any(|word| word == "-lto" || word == "-olto");
        let output = Path::new(value(&self.front_end, "-o")?);
        (output.extension()? == "ptx" && !is_for_lto).then_some(output)
    }
}

impl Plan {
    /// The host compile, stopped early by `flag`, such as `-E`.
    pub fn host_until(&self, flag: &str, output: &Path) -> Command {
        let command = with_value(&self.host, "-o", output).into_iter();
        command.map(|word| if word == "-c" { flag.into() } else { word }).collect()
    }

    /// The words of all its commands.
    pub fn words(&self) -> Command {
        self.steps.commands.concat()
    }

    /// The commands of all its preprocessors, without their sources and outputs.
    pub fn preprocessor_words(&self) -> Command {
        self.chains
            .iter()
            .flat_map(|it| &it.preprocess[..it.preprocess.len() - 3])
            .cloned()
            .collect()
    }

    /// The host code that `cudafe++` writes. Its command ends in `SOURCE -o OBJECT`.
    pub fn host_source(&self) -> &Path {
        self.host[self.host.len() - 3].as_ref()
    }

    /// Asks nvcc what its command `argv` would run. The inner error says what is not understood.
    pub(crate) fn read(runner: &Runner, argv: &[OsString]) -> Result<Result<Self, String>, Error> {
        Ok(Self::of(Steps::list(runner, argv)?))
    }

    /// The host compiler that nvcc would run.
    pub fn host_program(&self) -> Option<Command> {
        self.steps.with_program(&self.host[..1])
    }

    fn of(steps: Steps) -> Result<Self, String> {
        if steps.needs_shell {
            return Err("a path or a flag has characters that only nvcc's shell can read".into());
        }
        let plan =
            Self::sorted(steps).ok_or("nvcc's steps for these flags are not the usual ones")?;
        match host_flags::unknown_flag(&plan.host) {
            Some(flag) => Err(format!(
                "the host compiler's flag `{flag}` is not known to be safe in two steps"
            )),
            None => Ok(plan),
        }
    }

    fn sorted(steps: Steps) -> Option<Self> {
        let (host, earlier) = steps.commands.split_last()?;
        let named = |name: &'static str| {
            earlier.iter().filter(move |command| Path::new(&command[0]).ends_with(name))
        };
        let preprocessors: Vec<_> =
            earlier.iter().filter(|it| it[0] == host[0] && has(it, "-E")).collect();
        let chain = |front_end: &Command| {
            let feeds =
                |it: &&&Command| value(it, "-o").is_some_and(|text| front_end.contains(text));
            value(front_end, ID_FILE)?;
            let reads_it =
                |it: &&Command| value(front_end, "-o").is_some_and(|ptx| it.contains(ptx));
            Some(Chain {
                preprocess: (*preprocessors.iter().find(feeds)?).clone(),
                front_end: front_end.iter().filter(|it| *it != GENERATE_ID).cloned().collect(),
                assemblers: named("ptxas").filter(reads_it).cloned().collect(),
            })
        };
        let chains =
            named("cudafe++").chain(named("cicc")).map(chain).collect::<Option<Vec<_>>>()?;
        let assemblers: usize = chains.iter().map(|it| it.assemblers.len()).sum();
        let is_understood = named("cudafe++").count() == 1
            && preprocessors.len() == chains.len()
            && earlier.len() == 2 * chains.len() + assemblers + 1
            && has(host, "-c");
        let (fat_binary, host) = (named("fatbinary").next()?.clone(), host.clone());
        is_understood.then_some(Self { chains, fat_binary, host, steps })
    }
}

pub fn has(command: &[OsString], flag: &str) -> bool {
    command.iter().any(|word| word == flag)
}

pub fn value<'a>(command: &'a [OsString], flag: &str) -> Option<&'a OsString> {
    command.windows(2).rfind(|pair| pair[0] == flag).map(|pair| &pair[1])
}

pub fn with_value(command: &[OsString], flag: &str, value: impl Into<OsString>) -> Command {
    let mut command = command.to_vec();
    if let Some(slot) =
        command.iter().rposition(|word| word == flag).and_then(|index| command.get_mut(index + 1))
    {
        *slot = value.into();
    }
    command
}

/// Makes a front end choose the module's id. Ferrule chooses it instead, so that the front ends can run side by side.
const GENERATE_ID: &str = "--gen_module_id_file";

pub(crate) const ID_FILE: &str = "--module_id_file_name";

/// The header that nvcc puts before every source.
pub const RUNTIME_HEADER: &str = "cuda_runtime.h";
