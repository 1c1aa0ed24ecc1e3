//! Runs nvcc's steps without nvcc: the host's and each architecture's side by side, each cached.
//!
//! The host's code is compiled without the fat binary, which joins it in assembly. So an edit to a
//! kernel's body does not compile it again. Whatever is not understood here is left to nvcc.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Mutex, PoisonError};

use bstr::ByteSlice;

use crate::nvcc::Steps;
use crate::step_cache::StepCache;
use crate::{
    Error, Family, Outcome, Runner, SpareJobs, Toolbox, bodies, depfile, host_flags, large, spare,
    words,
};

const GENERATE_ID: &str = "--gen_module_id_file";
const ID_FILE: &str = "--module_id_file_name";
const DATA_LABEL: &str = "fatbinData";

type Command = Vec<OsString>;

/// A preprocessor's command, and that of `cudafe++` or `cicc`, which reads its output.
struct Chain {
    preprocess: Command,
    front_end: Command,
}

/// nvcc's steps, in the stages in which they run here.
struct Stages {
    /// The one that makes the module's id comes first.
    chains: Vec<Chain>,
    assemblers: Vec<Command>,
    fat_binary: Command,
    host: Command,
}

pub(crate) struct Pipeline<'a> {
    pub toolbox: &'a Toolbox<'a>,
    pub runner: Runner<'a>,
    pub cache: StepCache<'a>,
    pub spare_jobs: SpareJobs<'a>,
    /// A source whose path changes with each edit, and the name that it goes by instead.
    pub renamed: Option<(&'a Path, &'a Path)>,
    pub host_only_folders: &'a [PathBuf],
    pub host_family: Family,
}

/// The outcome, and the files that were read.
pub(crate) type Finished = (Outcome, Vec<PathBuf>);

struct Progress<'a> {
    pipeline: &'a Pipeline<'a>,
    runner: Runner<'a>,
    steps: &'a Steps,
    printed: Mutex<Vec<u8>>,
    read: Mutex<Vec<PathBuf>>,
    /// Set once the first chain has made it.
    module_id: Mutex<Option<Vec<u8>>>,
}

enum Stop {
    /// A step failed.
    Failed(Outcome),
    NotUnderstood,
    Error(Error),
}

impl<T: Into<Error>> From<T> for Stop {
    fn from(error: T) -> Self {
        Self::Error(error.into())
    }
}

impl Pipeline<'_> {
    /// `argv` is nvcc's command. `None` if nvcc must run it itself.
    pub fn run(&self, argv: &[OsString]) -> Result<Option<Finished>, Error> {
        let keep = ["--keep".into(), "--keep-dir".into(), self.runner.scratch.into()];
        let steps = Steps::list(&self.runner, &[argv, &keep].concat())?;
        let Some(stages) = Stages::of(&steps) else { return Ok(None) };
        let variables: Vec<_> = steps.variables().collect();
        let progress = Progress {
            pipeline: self,
            runner: Runner { variables: &variables, ..self.runner },
            steps: &steps,
            printed: Mutex::default(),
            read: Mutex::default(),
            module_id: Mutex::default(),
        };
        match progress.run(&stages) {
            Ok(()) => Ok(Some((
                Outcome { status: ExitStatus::default(), output: take(&progress.printed) },
                take(&progress.read),
            ))),
            Err(Stop::Failed(outcome)) => Ok(Some((outcome, Vec::new()))),
            Err(Stop::NotUnderstood) => Ok(None),
            Err(Stop::Error(error)) => Err(error),
        }
    }
}

impl Chain {
    /// Not if a warning could fail the compile.
    fn goes_without_kernels(&self) -> bool {
        let is_strict = |word: &OsString| {
            ["--promote_warnings", "--diag_error"].iter().any(|it| words::starts_with(word, it))
        };
        Path::new(&self.front_end[0]).ends_with("cudafe++") && !self.front_end.iter().any(is_strict)
    }

    /// The device's code, if this makes it as text alone.
    fn ptx(&self) -> Option<&Path> {
        let is_for_lto = self.front_end.iter().any(|word| word == "-lto" || word == "-olto");
        let output = Path::new(value(&self.front_end, "-o")?);
        (output.extension()? == "ptx" && !is_for_lto).then_some(output)
    }
}

impl Stages {
    fn of(steps: &Steps) -> Option<Self> {
        let (host, earlier) = steps.commands.split_last().filter(|_| !steps.needs_shell)?;
        let named = |name: &'static str| {
            earlier.iter().filter(move |command| Path::new(&command[0]).ends_with(name))
        };
        let preprocessors: Vec<_> =
            earlier.iter().filter(|it| it[0] == host[0] && has(it, "-E")).collect();
        let chain = |front_end: &Command| {
            let feeds =
                |it: &&&Command| value(it, "-o").is_some_and(|text| front_end.contains(text));
            value(front_end, ID_FILE)?;
            Some(Chain {
                preprocess: (*preprocessors.iter().find(feeds)?).clone(),
                front_end: front_end.clone(),
            })
        };
        let mut chains =
            named("cudafe++").chain(named("cicc")).map(chain).collect::<Option<Vec<_>>>()?;
        chains.sort_by_key(|chain| !has(&chain.front_end, GENERATE_ID));
        let assemblers: Vec<_> = named("ptxas").cloned().collect();
        let is_understood = named("cudafe++").count() == 1
            && preprocessors.len() == chains.len()
            && earlier.len() == 2 * chains.len() + assemblers.len() + 1
            && has(&chains[0].front_end, GENERATE_ID)
            && has(host, "-c")
            && host_flags::can_compile_in_two_steps(host);
        let fat_binary = named("fatbinary").next()?.clone();
        is_understood.then(|| Self { chains, assemblers, fat_binary, host: host.clone() })
    }
}

impl Progress<'_> {
    fn run(&self, stages: &Stages) -> Result<(), Stop> {
        let chains: Vec<_> = stages.chains.iter().enumerate().collect();
        let ids = spare::share_out(&chains, self.pipeline.spare_jobs, |&(index, chain)| {
            self.preprocess(&chain.preprocess, index)?;
            self.lighten(chain)?;
            self.front_end(chain, index)
        });
        // A chain that ran beside the first made an id of its own, nearly always the same.
        for ((index, chain), id) in
            chains.iter().zip(ids.into_iter().collect::<Result<Vec<_>, _>>()?)
        {
            let is_used = || {
                self.files_in(&chain.front_end)
                    .iter()
                    .any(|it| large::read(it).is_ok_and(|text| text.contains_str(&id)))
            };
            if Some(&id) != lock(&self.module_id).as_ref() && is_used() {
                self.front_end(chain, *index)?;
            }
        }
        let assembled = spare::share_out(&stages.assemblers, self.pipeline.spare_jobs, |command| {
            self.cached(
                command,
                &self.files_in(command).into_iter().filter(|it| it.exists()).collect::<Vec<_>>(),
            )
        });
        assembled.into_iter().collect::<Result<(), _>>()?;
        self.start(&stages.fat_binary).map(|printed| lock(&self.printed).extend(printed))?;
        self.compile_host(stages)
    }

    fn preprocess(&self, command: &[OsString], index: usize) -> Result<(), Stop> {
        let list = self.runner.scratch.join(format!("{index}.d"));
        let listing =
            ["-MD".into(), "-MT".into(), depfile::TARGET.into(), "-MF".into(), list.clone().into()];
        let printed = self.start(&[command, &listing].concat())?;
        lock(&self.printed).extend(printed);
        let read = depfile::parse(&fs_err::read(list)?).ok_or(Stop::NotUnderstood)?;
        lock(&self.read).extend(read);
        Ok(())
    }

    /// Takes out of a front end's input what it has no use for.
    fn lighten(&self, chain: &Chain) -> Result<(), Stop> {
        let input = value(&chain.preprocess, "-o").ok_or(Stop::NotUnderstood)?;
        let folders = self.pipeline.host_only_folders;
        let (input, _turn) = (Path::new(input), lock(&self.pipeline.toolbox.large_text));
        if chain.goes_without_kernels() {
            fs_err::write(input, bodies::for_host(&large::read(input)?))?;
            if let Some((path, name)) = self.pipeline.renamed {
                let quoted = |it: &Path| [b"\"", it.as_os_str().as_encoded_bytes(), b"\""].concat();
                large::change_lines(input, |lines| lines.replace(quoted(path), quoted(name)))?;
            }
        } else if chain.ptx().is_some() && !has(&chain.front_end, "-g") && !folders.is_empty() {
            fs_err::write(input, bodies::for_device(&large::read(input)?, folders))?;
        }
        Ok(())
    }

    /// Gives the module's id, as this step knew it.
    fn front_end(&self, chain: &Chain, index: usize) -> Result<Vec<u8>, Stop> {
        let id_file = self.runner.scratch.join(format!("{index}.module_id"));
        let mut inputs = Vec::from_iter(value(&chain.preprocess, "-o").map(PathBuf::from));
        let mut command = with_value(&chain.front_end, ID_FILE, id_file.clone());
        command.retain(|word| word != GENERATE_ID);
        let known = lock(&self.module_id).clone();
        match known {
            Some(id) => fs_err::write(&id_file, id).map(|()| inputs.push(id_file.clone()))?,
            None => command.insert(1, GENERATE_ID.into()),
        }
        if let Some((path, name)) = self.pipeline.renamed {
            // The id has a hash of the path in it.
            command.iter_mut().filter(|word| *word == path).for_each(|word| *word = name.into());
        }
        if chain.goes_without_kernels() {
            // What only kernels use now looks unused. The device's passes tell what really is.
            command.insert(1, "--diag_suppress=177,550".into());
        }
        self.cached(&command, &inputs)?;
        if chain.ptx().map(large::read).transpose()?.is_some_and(|it| it.contains_str(bodies::TRAP))
        {
            return Err(Stop::NotUnderstood);
        }
        let id = fs_err::read(id_file)?;
        if index == 0 {
            *lock(&self.module_id) = Some(id.clone());
        }
        Ok(id)
    }

    fn compile_host(&self, stages: &Stages) -> Result<(), Stop> {
        let embedded =
            stages.fat_binary.iter().find_map(|word| words::strip(word, "--embedded-fatbin="));
        let embedded = embedded.ok_or(Stop::NotUnderstood)?;
        let (wrapper, data) =
            split_fat_binary(&fs_err::read(embedded)?).ok_or(Stop::NotUnderstood)?;
        fs_err::write(embedded, wrapper)?;

        let in_scratch = |name: &str| self.runner.scratch.join(name);
        let (expanded, assembly) = (in_scratch("host.ii"), in_scratch("host.s"));
        let variant = |flag: &str, output: &Path| {
            let command = with_value(&stages.host, "-o", output).into_iter();
            command.map(|word| if word == "-c" { flag.into() } else { word }).collect::<Command>()
        };
        // That leaves out the kernels' bodies, and takes in the stubs with their headers.
        self.preprocess(&variant("-E", &expanded), stages.chains.len())?;
        large::change_lines(&expanded, with_steady_temporary)?;
        let mut subject = variant("-S", &assembly);
        for folder in stages.host.iter().filter_map(|word| words::strip(word, "-ffile-prefix-map="))
        {
            let folder = folder.as_encoded_bytes().strip_suffix(b"=").ok_or(Stop::NotUnderstood)?;
            // These folders are left out of the code, so they are left out of the key.
            if self.pipeline.renamed.is_some_and(|(path, _)| path.starts_with(words::path(folder)))
            {
                large::change_lines(&expanded, |it| it.replace([b"\"", folder].concat(), "\""))?;
                subject.retain(|word| !word.as_encoded_bytes().contains_str(folder));
            }
        }
        let key = self.pipeline.cache.key(&subject, &[expanded])?;
        self.cached_as(key, &variant("-S", &assembly), std::slice::from_ref(&assembly))?;

        fs_err::File::options().append(true).open(&assembly)?.write_all(&data)?;
        let command = host_flags::for_assembly(&stages.host, &assembly, self.pipeline.host_family);
        self.start(&command).map(drop)
    }

    /// The files in the scratch folder that the command names.
    fn files_in(&self, command: &[OsString]) -> Vec<PathBuf> {
        command
            .iter()
            .map(PathBuf::from)
            .filter(|path| path.starts_with(self.runner.scratch))
            .collect()
    }

    fn cached(&self, command: &[OsString], inputs: &[PathBuf]) -> Result<(), Stop> {
        let key = self.pipeline.cache.key(command, inputs)?;
        let mut outputs = self.files_in(command);
        outputs.retain(|path| !inputs.contains(path));
        self.cached_as(key, command, &outputs)
    }

    fn cached_as(
        &self,
        key: ferrule_cache::Key,
        command: &[OsString],
        outputs: &[PathBuf],
    ) -> Result<(), Stop> {
        let cache = &self.pipeline.cache;
        let printed = match cache.restore(key, outputs) {
            Some(printed) => printed,
            None => self.start(command).inspect(|it| drop(cache.keep(key, outputs, it)))?,
        };
        lock(&self.printed).extend(printed);
        Ok(())
    }

    /// Gives what the command printed.
    fn start(&self, command: &[OsString]) -> Result<Vec<u8>, Stop> {
        let command = self.steps.with_program(command).ok_or(Stop::NotUnderstood)?;
        self.pipeline.toolbox.announce(&command);
        let outcome = self.runner.run(&command)?;
        if outcome.status.success() { Ok(outcome.output) } else { Err(Stop::Failed(outcome)) }
    }
}

/// The function that registers the kernels numbers its parameter after their temporary variables.
fn with_steady_temporary(text: &[u8]) -> Vec<u8> {
    const START: &str = "__nv_cudaEntityRegisterCallback( void **__T";
    let Some((before, rest)) = text.rsplit_once_str(START) else { return text.into() };
    let (number, rest) = rest.split_at(rest.iter().take_while(|it| it.is_ascii_digit()).count());
    let steady = |text: &[u8], end: &[u8]| {
        text.replace([b"__T", number, end].concat(), [b"__T", end].concat())
    };
    [before, START.as_bytes(), &steady(&steady(rest, b","), b")")].concat()
}

/// Parts the C file that holds the fat binary into the same without the data, and the data in assembly.
fn split_fat_binary(text: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let label = text.find(format!("\"{DATA_LABEL}:"))?;
    let (start, end) = (text[..label].rfind("asm(")?, label + text[label..].find("\");")?);
    let strings = text[start..=end].lines().skip(1);
    let lines = strings
        .map(|line| Some(line.strip_prefix(b"\"")?.strip_suffix(b"\\n\"")?.replace("\\\"", "\"")));
    let data =
        [b"\n".to_vec(), lines.collect::<Option<Vec<_>>>()?.join(&b'\n'), b"\n".to_vec()].concat();
    let (before_size, rest) = text[end + 3..].split_once_str(&format!("{DATA_LABEL}["))?;
    let after_size = &rest[rest.find("]")?..];
    Some(([&text[..start], before_size, DATA_LABEL.as_bytes(), b"[", after_size].concat(), data))
}

fn has(command: &[OsString], flag: &str) -> bool {
    command.iter().any(|word| word == flag)
}

fn value<'a>(command: &'a [OsString], flag: &str) -> Option<&'a OsString> {
    command.windows(2).rfind(|pair| pair[0] == flag).map(|pair| &pair[1])
}

fn with_value(command: &[OsString], flag: &str, value: impl Into<OsString>) -> Command {
    let mut command = command.to_vec();
    if let Some(slot) =
        command.iter().rposition(|word| word == flag).and_then(|index| command.get_mut(index + 1))
    {
        *slot = value.into();
    }
    command
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take<T: Default>(mutex: &Mutex<T>) -> T {
    std::mem::take(&mut lock(mutex))
}
