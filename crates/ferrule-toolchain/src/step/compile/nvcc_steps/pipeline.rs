//! Runs the stages: the host's and each architecture's side by side, each cached.
//!
//! The host code is compiled without the fat binary, which is appended to its assembly. So an edit
//! to a kernel's body does not recompile the host code. Whatever is not understood is left to nvcc.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Mutex;

use bstr::ByteSlice;
use ferrule_sys::{Error, JobTokens, Outcome, Runner, argv, lock, schedule, streaming_io};

use crate::deps::depfile;
use crate::family::interface::kind::Kind;
use crate::family::nvcc::plan::{Chain, GENERATE_ID, ID_FILE, Plan, with_value};
use crate::step::compile::nvcc_steps::host_code::{split_fat_binary, without_temporary_number};
use crate::step::compile::nvcc_steps::step_cache::StepCache;
use crate::step::ran::Compiled;
use crate::step::toolbox::Toolbox;

/// The steps of one compile, ready to run.
pub struct Pipeline<'a> {
    pub plan: Plan,
    pub toolbox: &'a Toolbox<'a>,
    pub scratch: &'a Path,
    pub(super) runner: Runner<'a>,
    pub(super) cache: StepCache<'a>,
    pub(super) job_tokens: JobTokens<'a>,
    /// The path of an inline source, which changes with each edit, and the stable name to use
    /// instead.
    pub(super) renamed: Option<(PathBuf, PathBuf)>,
    /// The kind of the host compiler.
    pub host: Kind,
    pub(super) printed: Mutex<Vec<u8>>,
    pub(super) read: Mutex<Vec<PathBuf>>,
    /// The module's id, once the first chain has generated it.
    pub(super) module_id: Mutex<Option<Vec<u8>>>,
}

/// What a preprocessor printed, and the files that it read.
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

    /// Gives every front end this module id, so that none runs again because it generated another.
    pub fn set_module_id(&self, id: Vec<u8>) {
        *lock(&self.module_id) = Some(id);
    }

    /// Runs all but the last step. `write_input` stands for each chain's preprocessor.
    pub fn make_fat_binary<E: From<Stop> + Send>(
        &self,
        write_input: impl Fn(usize, &Chain) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let plan = &self.plan;
        let chains: Vec<_> = plan.chains.iter().enumerate().collect();
        let ids =
            schedule::run_on_tokens(&chains, chains.len(), self.job_tokens, |&(index, chain)| {
                write_input(index, chain)?;
                Ok(self.front_end(chain, index)?)
            });
        // A chain that ran in parallel with the first generated its own module id, nearly always
        // the same one. Run its front end again if the id differs and is used.
        for ((index, chain), id) in
            chains.iter().zip(ids.into_iter().collect::<Result<Vec<_>, E>>()?)
        {
            let is_used = || {
                self.files_in(&chain.front_end)
                    .iter()
                    .any(|it| streaming_io::read(it).is_ok_and(|text| text.contains_str(&id)))
            };
            if Some(&id) != lock(&self.module_id).as_ref() && is_used() {
                self.front_end(chain, *index)?;
            }
        }
        let assembled = schedule::run_on_tokens(
            &plan.assemblers,
            plan.assemblers.len(),
            self.job_tokens,
            |command| {
                self.cached(
                    command,
                    &self
                        .files_in(command)
                        .into_iter()
                        .filter(|it| it.exists())
                        .collect::<Vec<_>>(),
                )
            },
        );
        assembled.into_iter().collect::<Result<(), _>>()?;
        Ok(self.run_and_print(&plan.fat_binary)?)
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

    /// Takes the path of an inline source out of the host's input.
    pub fn rename_source(&self, chain: &Chain) -> Result<(), Stop> {
        let input = chain.input().ok_or(Stop::NotUnderstood)?;
        if let Some((path, name)) = self.renamed.as_ref().filter(|_| chain.is_for_host()) {
            let quoted = |it: &Path| [b"\"", it.as_os_str().as_encoded_bytes(), b"\""].concat();
            streaming_io::change_lines(input, |lines| lines.replace(quoted(path), quoted(name)))?;
        }
        Ok(())
    }

    /// Runs a chain's front end, and returns the module id that it used.
    pub fn front_end(&self, chain: &Chain, index: usize) -> Result<Vec<u8>, Stop> {
        let id_file = self.scratch.join(format!("{index}.module_id"));
        let _span = self.toolbox.env.span("front end");
        let mut inputs = Vec::from_iter(chain.input().map(PathBuf::from));
        let mut command = with_value(&chain.front_end, ID_FILE, id_file.clone());
        command.retain(|word| word != GENERATE_ID);
        let known = lock(&self.module_id).clone();
        match known {
            Some(id) => fs_err::write(&id_file, id).map(|()| inputs.push(id_file.clone()))?,
            None => command.insert(1, GENERATE_ID.into()),
        }
        if let Some((path, name)) = &self.renamed {
            // Use the stable name, since the module id includes a hash of the source's path.
            command.iter_mut().filter(|word| *word == path).for_each(|word| *word = name.into());
        }
        self.cached(&command, &inputs)?;
        let id = fs_err::read(id_file)?;
        if index == 0 {
            *lock(&self.module_id) = Some(id.clone());
        }
        Ok(id)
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
        let key = self.cache.key(&subject, &[expanded])?;
        self.cached_as(key, &plan.host_until("-S", &assembly), std::slice::from_ref(&assembly))?;

        fs_err::File::options().append(true).open(&assembly)?.write_all(&data)?;
        let (flags, ending) = plan.host.split_at(plan.host.len() - 3);
        let language = [self.host.driver().flags_for_one_step(), &["-x", "assembler"]].concat();
        self.start(&[flags, &argv::list(&language), &[assembly.into()], &ending[1..]].concat())
            .map(drop)
    }

    /// The files in the scratch folder that the command names.
    fn files_in(&self, command: &[OsString]) -> Vec<PathBuf> {
        command.iter().map(PathBuf::from).filter(|path| path.starts_with(self.scratch)).collect()
    }

    fn cached(&self, command: &[OsString], inputs: &[PathBuf]) -> Result<(), Stop> {
        let key = self.cache.key(command, inputs)?;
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
        let cache = &self.cache;
        let printed = match cache.restore(key, outputs) {
            Some(printed) => printed,
            None => self.start(command).inspect(|it| drop(cache.keep(key, outputs, it)))?,
        };
        lock(&self.printed).extend(printed);
        Ok(())
    }

    /// Runs a command, and adds what it printed to the compile's output.
    pub fn run_and_print(&self, command: &[OsString]) -> Result<(), Stop> {
        self.start(command).map(|printed| lock(&self.printed).extend(printed))
    }

    /// Runs a command, and returns what it printed.
    fn start(&self, command: &[OsString]) -> Result<Vec<u8>, Stop> {
        let command = self.plan.steps.with_program(command).ok_or(Stop::NotUnderstood)?;
        self.toolbox.announce(&command);
        let variables = Vec::from_iter(self.plan.steps.variables());
        let outcome = Runner { variables: &variables, ..self.runner }.run(&command)?;
        if outcome.status.success() { Ok(outcome.output) } else { Err(Stop::Failed(outcome)) }
    }
}

fn take<T: Default>(mutex: &Mutex<T>) -> T {
    std::mem::take(&mut lock(mutex))
}
