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
use crate::step::compile::nvcc_steps::stages::{Chain, RUNTIME_HEADER, Stages};
use crate::step::compile::shortcuts::Part;
use crate::step::toolbox::Toolbox;

/// A pass, as a command of the host compiler. nvcc's flags that do not reach it, such as
/// `-lineinfo`, are not in it, and so need no prelude of their own.
pub struct Pass {
    pub compiler: Compiler,
    pub flags: Vec<OsString>,
    pub parts: &'static [Part],
}

impl Compilation {
    /// The passes, in the order of nvcc's steps. The inner error says why they cannot have a prelude.
    pub fn passes(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
    ) -> Result<Result<Vec<Pass>, String>, Error> {
        let passes = if self.language() == Language::Cuda {
            match self.passes_of_nvcc(toolbox, scratch)? {
                Ok(passes) => passes,
                refusal => return Ok(refusal),
            }
        } else {
            let flags = self.render_flags(self.roots());
            let ending = argv::list(&["source", "-o", "object"]);
            let command =
                [self.compiler.words(), &self.compiler.indirect.words, &flags, &ending].concat();
            if let Some(flag) = host_flags::unknown_flag(&command) {
                return Ok(Err(format!(
                    "the flag `{flag}` is not known to be safe with a prelude"
                )));
            }
            vec![Pass {
                compiler: self.compiler.clone(),
                flags,
                parts: &[Part::Header, Part::Support],
            }]
        };
        Ok(match passes.iter().find(|it| !it.compiler.features().takes_prelude) {
            Some(pass) => Err(format!(
                "it needs gcc on Linux, and the host compiler is {}",
                pass.compiler.kind()
            )),
            None => Ok(passes),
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
            })
        };
        stages.chains.iter().map(pass).collect::<Result<_, Error>>().map(Ok)
    }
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
