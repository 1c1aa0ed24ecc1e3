//! The preprocessor passes of a compile: one for C++, and for CUDA the host's and each
//! architecture's.

use std::ffi::OsString;
use std::path::Path;

use ferrule_sys::{Error, argv};

use crate::compiler::Compiler;
use crate::discover::compilers::Candidate;
use crate::family::nvcc::steps::Steps;
use crate::family::role::Role;
use crate::language::Language;
use crate::step::compile::compilation::Compilation;
use crate::step::compile::nvcc_steps::host_flags;
use crate::step::compile::nvcc_steps::stages::{Chain, RUNTIME_HEADER, Stages, has};
use crate::step::compile::shortcuts::Part;
use crate::step::toolbox::Toolbox;

/// A pass, as a command of the host compiler. nvcc's flags that do not reach it, such as
/// `-lineinfo`, are not in it, and so need no prelude of their own.
pub struct Pass {
    pub compiler: Compiler,
    pub flags: Vec<OsString>,
    pub parts: &'static [Part],
    /// Whether nvcc lets sources share the stub of a kernel template.
    pub shares_stubs: bool,
}

impl Compilation {
    /// The passes, in the order of nvcc's steps. The inner error says why they cannot have a prelude.
    pub fn passes(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
    ) -> Result<Result<Vec<Pass>, String>, Error> {
        if self.language() == Language::Cuda {
            return self.passes_of_nvcc(toolbox, scratch);
        }
        let (compiler, flags) = (self.compiler.clone(), self.render_flags(self.roots()));
        let pass =
            Pass { compiler, flags, parts: &[Part::Header, Part::Support], shares_stubs: false };
        Ok(self.check_takes_prelude().map(|()| vec![pass]))
    }

    /// For C++, whether the compiler and the flags suit a prelude. The error says why not.
    pub fn check_takes_prelude(&self) -> Result<(), String> {
        check_compiler(&self.compiler)?;
        let (flags, ending) =
            (self.render_flags(self.roots()), argv::list(&["source", "-o", "object"]));
        let command =
            [self.compiler.words(), &self.compiler.indirect.words, &flags, &ending].concat();
        host_flags::unknown_flag(&command).map_or(Ok(()), |flag| {
            Err(format!("the flag `{flag}` is not known to be safe with a prelude"))
        })
    }

    fn passes_of_nvcc(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
    ) -> Result<Result<Vec<Pass>, String>, Error> {
        let (roots, env) = (self.roots(), toolbox.env);
        let runner = toolbox.runner_for(&self.compiler, &roots.workdir, scratch);
        let tail = self.tail(roots, &scratch.join(self.object_name()));
        let steps = Steps::list(
            &runner,
            &[self.program_words(roots), self.render_flags(roots), tail].concat(),
        )?;
        let stages = match Stages::of(&steps).and_then(|it| it.check_splittable().map(|()| it)) {
            Ok(stages) => stages,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let Some(words) = steps.with_program(&stages.host[..1]) else {
            return Ok(Err("nvcc's host compiler was not found".into()));
        };
        let compiler = Compiler::new(
            Candidate { words, ..Candidate::default() },
            Role::Host,
            env,
            toolbox.store,
        )?;
        if let Err(refusal) = check_compiler(&compiler) {
            return Ok(Err(refusal));
        }
        let pass = |chain: &Chain| {
            let flags = preprocessor_flags(&chain.preprocess);
            let parts: &[_] = match chain.is_for_host() {
                true => &[Part::Header, Part::Support, Part::Text],
                false => &[Part::Macros, Part::Text],
            };
            Ok(Pass {
                compiler: compiler.clone().for_flags(&flags, &roots.workdir, env)?,
                flags,
                parts,
                shares_stubs: chain.is_for_host() && !has(&chain.front_end, "--static-host-stub"),
            })
        };
        stages.chains.iter().map(pass).collect::<Result<_, Error>>().map(Ok)
    }
}

fn check_compiler(compiler: &Compiler) -> Result<(), String> {
    let refusal = || format!("it needs gcc on Linux, and the host compiler is {}", compiler.kind());
    compiler.features().takes_prelude.then_some(()).ok_or_else(refusal)
}

/// The flags in a command that ends in `SOURCE -o OUTPUT`, without those that say what to do.
fn preprocessor_flags(command: &[OsString]) -> Vec<OsString> {
    let (mut words, mut flags) = (command[1..command.len() - 3].iter().peekable(), Vec::new());
    while let Some(word) = words.next() {
        let is_pair = word == "-x"
            || word == "-include" && words.peek().is_some_and(|it| *it == RUNTIME_HEADER);
        if is_pair {
            words.next();
        } else if word != "-E" {
            flags.push(word.clone());
        }
    }
    flags
}
