//! Runs the stages: the host's and each architecture's side by side, each cached.
//!
//! The host code is compiled without the fat binary, which is appended to its assembly. So an edit
//! to a kernel's body does not recompile the host code. Whatever is not understood is left to nvcc.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use bstr::ByteSlice;
use ferrule_sys::{Error, Outcome, Runner, argv, lock, schedule, streaming_io};

use crate::deps::depfile;
use crate::family::interface::kind::Kind;
use crate::family::nvcc::plan::{Chain, ID_FILE, Plan, value};
use crate::step::compile::nvcc_steps::host_code::{split_fat_binary, without_temporary_number};
use crate::step::compile::nvcc_steps::module_id;
use crate::step::compile::nvcc_steps::step_cache::{Side, StepCache};
use crate::step::compile::shortcuts::Stages;
use crate::step::ran::Compiled;
use crate::step::toolbox::Toolbox;

/// The steps of one compile, ready to run.
pub struct Pipeline<'a> {
    pub plan: Plan,
    pub toolbox: &'a Toolbox<'a>,
    pub scratch: &'a Path,
    pub(super) runner: Runner<'a>,
    pub(super) cache: StepCache<'a>,
    pub(super) stages: &'a dyn Stages,
    /// The path of an inline source, which changes with each edit, and the stable name to use
    /// instead.
    pub(super) renamed: Option<(PathBuf, PathBuf)>,
    /// The kind of the host compiler.
    pub host: Kind,
    pub(super) printed: Mutex<Vec<u8>>,
    pub(super) read: Mutex<Vec<PathBuf>>,
    /// Ends the devices' stages, which could run for minutes more. The host's error is the one that counts.
    pub(super) has_host_failed: AtomicBool,
}

/// What a preprocessor printed, and the files that it read.
#[derive(Clone)]
pub struct Preprocessing {
    pub printed: Vec<u8>,
    pub read: Vec<PathBuf>,
}

pub enum Stop {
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
    /// What the steps gave, once they have all succeeded.
    pub fn finish(&self) -> Compiled {
        let outcome = Outcome { status: ExitStatus::default(), output: take(&self.printed) };
        Compiled::new(outcome, Some(take(&self.read)))
    }

    /// Runs all the steps on the whole source.
    pub fn run(&self) -> Result<(), Stop> {
        self.make_fat_binary(|index, chain| {
            self.preprocess(&chain.preprocess, index)?;
            self.rename_source(chain)
        })?;
        self.compile_host()
    }

    /// Runs all but the last step. `write_input` stands for each chain's preprocessor.
    pub fn make_fat_binary<E: From<Stop> + Send>(
        &self,
        write_input: impl Fn(usize, &Chain) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let chains = Vec::from_iter(self.plan.chains.iter().enumerate());
        // Every front end needs the module's id, which comes from the host's input.
        let (has_id, failure) = (OnceLock::new(), Mutex::new(None));
        let write_hosts_input = || {
            let host = &self.plan.chains[0];
            let written = write_input(0, host).and_then(|()| {
                Ok(module_id::write(&self.plan, &self.cache, self.stages.name_macro())
                    .map_err(Stop::from)?)
            });
            written.map_err(|it| *lock(&failure) = Some(it)).is_ok()
        };
        let run_chain = |&(index, chain): &(usize, &Chain)| {
            if !chain.is_for_host() {
                write_input(index, chain)?;
            }
            if !has_id.get_or_init(write_hosts_input) {
                return lock(&failure).take().map_or(Ok(()), Err);
            }
            self.front_end(chain)
                .inspect_err(|_| _ = self.has_host_failed.fetch_or(chain.is_for_host(), Relaxed))?;
            Ok(chain.assemblers.iter().try_for_each(|command| {
                let ptx = value(&chain.front_end, "-o").map(PathBuf::from);
                self.cached(Side::Device, command, ptx.as_slice())
            })?)
        };
        let tokens = &|work: &mut dyn FnMut()| self.stages.try_extra_job(work);
        let ended = schedule::run_on_tokens(&chains, chains.len(), tokens, run_chain);
        ended.into_iter().collect::<Result<(), E>>()?;
        Ok(self.start(&self.plan.fat_binary).map(|printed| lock(&self.printed).extend(printed))?)
    }

    pub fn preprocess(&self, command: &[OsString], index: usize) -> Result<(), Stop> {
        self.try_preprocess(command, index).map(|it| self.count(it))
    }

    /// Runs a preprocessor, which is no part of the compile until it is [counted](Self::count).
    pub fn try_preprocess(
        &self,
        command: &[OsString],
        index: usize,
    ) -> Result<Preprocessing, Stop> {
        let list = self.scratch.join(format!("{index}.d"));
        let printed = self.start(&[command, &depfile::flags(&list)].concat())?;
        let read = depfile::parse(&fs_err::read(list)?).ok_or(Stop::NotUnderstood)?;
        Ok(Preprocessing { printed, read })
    }

    pub fn count(&self, Preprocessing { printed, read }: Preprocessing) {
        lock(&self.printed).extend(printed);
        lock(&self.read).extend(read);
    }

    /// What the preprocessors have read so far.
    pub fn files_read(&self) -> Vec<PathBuf> {
        lock(&self.read).clone()
    }

    /// Takes the path of an inline source out of the host's input.
    pub fn rename_source(&self, chain: &Chain) -> Result<(), Stop> {
        let input = chain.input().ok_or(Stop::NotUnderstood)?;
        if let Some((path, name)) = self.renamed.as_ref().filter(|_| chain.is_for_host()) {
            let quoted = |it: &Path| [b"\"", it.as_os_str().as_encoded_bytes(), b"\""].concat();
            streaming_io::change_lines(input, |lines| lines.replace(quoted(path), quoted(name)))?;
        }
        Ok(())
    }

    pub fn front_end(&self, chain: &Chain) -> Result<(), Stop> {
        let _span = self.toolbox.env.span("front end");
        let id_file = value(&chain.front_end, ID_FILE).map(Path::new);
        let inputs = Vec::from_iter(chain.input().into_iter().chain(id_file).map(PathBuf::from));
        let mut command = chain.front_end.clone();
        if let Some((path, name)) = &self.renamed {
            command.iter_mut().filter(|word| *word == path).for_each(|word| *word = name.into());
        }
        self.cached(if chain.is_for_host() { Side::Host } else { Side::Device }, &command, &inputs)
    }

    /// Runs the last step.
    pub fn compile_host(&self) -> Result<(), Stop> {
        let plan = &self.plan;
        let embedded =
            plan.fat_binary.iter().find_map(|word| argv::strip(word, "--embedded-fatbin="));
        let embedded = embedded.ok_or(Stop::NotUnderstood)?;
        let (wrapper, data) =
            split_fat_binary(&fs_err::read(embedded)?).ok_or(Stop::NotUnderstood)?;
        fs_err::write(embedded, wrapper)?;

        let in_scratch = |name: &str| self.scratch.join(name);
        let (expanded, assembly) = (in_scratch("host.ii"), in_scratch("host.s"));
        // Preprocess the host code for its key. The output lacks the kernels' bodies, and includes
        // the stubs and their headers.
        self.preprocess(&plan.host_until("-E", &expanded), plan.chains.len())?;
        streaming_io::change_lines(&expanded, without_temporary_number)?;
        let mut subject = plan.host_until("-S", &assembly);
        for folder in plan.host.iter().filter_map(|word| argv::strip(word, "-ffile-prefix-map=")) {
            let folder = folder
                .as_encoded_bytes()
                .split_once_str("=")
                .map(|it| it.0)
                .ok_or(Stop::NotUnderstood)?;
            // These folders are left out of the code, so they are left out of the key.
            if self.renamed.as_ref().is_some_and(|(path, _)| path.starts_with(argv::path(folder))) {
                streaming_io::change_lines(&expanded, |it| {
                    it.replace([b"\"", folder].concat(), "\"")
                })?;
                subject.iter_mut().for_each(|word| {
                    *word = argv::from_bytes(&word.as_encoded_bytes().replace(folder, ""));
                });
            }
        }
        let key = (Side::Host, self.cache.key(Side::Host, &subject, &[expanded])?);
        self.cached_as(key, &plan.host_until("-S", &assembly), std::slice::from_ref(&assembly))?;

        fs_err::File::options().append(true).open(&assembly)?.write_all(&data)?;
        let (flags, ending) = plan.host.split_at(plan.host.len() - 3);
        let language = [self.host.driver().flags_for_one_step(), &["-x", "assembler"]].concat();
        self.start(&[flags, &argv::list(&language), &[assembly.into()], &ending[1..]].concat())
            .map(drop)
    }

    /// Runs a stage, whose outputs are the other files in the scratch folder that its command names.
    fn cached(&self, side: Side, command: &[OsString], inputs: &[PathBuf]) -> Result<(), Stop> {
        let is_output = |it: &PathBuf| it.starts_with(self.scratch) && !inputs.contains(it);
        let outputs = Vec::from_iter(command.iter().map(PathBuf::from).filter(is_output));
        self.cached_as((side, self.cache.key(side, command, inputs)?), command, &outputs)
    }

    fn cached_as(
        &self,
        key: (Side, ferrule_cache::Key),
        command: &[OsString],
        outputs: &[PathBuf],
    ) -> Result<(), Stop> {
        let (cache, end) = (&self.cache, self.stages.start(stage_name(command)));
        let restored = cache.restore(key, outputs);
        let was_cached = restored.is_some();
        let run = || self.start(command).inspect(|it| drop(cache.keep(key, outputs, it)));
        let printed = restored.map_or_else(run, Ok);
        end(was_cached);
        printed.map(|it| lock(&self.printed).extend(it))
    }

    /// Runs a stage that is not cached, and adds what it printed to the compile's output.
    pub fn run_and_print(&self, command: &[OsString]) -> Result<(), Stop> {
        let end = self.stages.start(stage_name(command));
        let printed = self.start(command);
        end(false);
        printed.map(|it| lock(&self.printed).extend(it))
    }

    /// Runs a command, and returns what it printed.
    fn start(&self, command: &[OsString]) -> Result<Vec<u8>, Stop> {
        let command = self.plan.steps.with_program(command).ok_or(Stop::NotUnderstood)?;
        self.toolbox.announce(&command);
        let variables = Vec::from_iter(self.plan.steps.variables());
        let runner = Runner { variables: &variables, ..self.runner };
        runner.cancel.check()?;
        let outcome = runner.cancel.unless(
            || self.has_host_failed.load(Relaxed),
            |cancel| Runner { cancel, ..runner }.run_with_huge_pages(&command),
        )?;
        if outcome.status.success() { Ok(outcome.output) } else { Err(Stop::Failed(outcome)) }
    }
}

/// The tool's name, with the architecture if it has one.
fn stage_name(command: &[OsString]) -> String {
    let tool = Path::new(&command[0]).file_name().unwrap_or_default().display();
    let joined = || command.iter().find_map(|it| argv::strip(it, "-arch="));
    let architecture = value(command, "-arch").map(|it| &**it).or_else(joined);
    architecture.map_or(tool.to_string(), |it| format!("{tool} for {}", it.display()))
}

fn take<T: Default>(mutex: &Mutex<T>) -> T {
    std::mem::take(&mut lock(mutex))
}
