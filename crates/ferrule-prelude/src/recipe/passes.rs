//! The preprocessor passes of a compile: one for C++, and for CUDA the host's and each
//! architecture's.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_cache::KeyBuilder;
use ferrule_sys::argv;
use ferrule_toolchain::compilers::Candidate;
use ferrule_toolchain::nvcc_plan::{Chain, RUNTIME_HEADER};
use ferrule_toolchain::{Compilation, Compiler, Language, Role, Setting, settings};
use serde::{Deserialize, Serialize};

use crate::build::Build;
use crate::finder::Finder;
use crate::part::job::PartJob;
use crate::part::{Contents, Part};
use crate::recipe::command::Command;
use crate::recipe::requirements::{check_gcc, check_splittable, check_takes_cut};
use crate::skip::Skip;

/// The level of a support object for optimised code.
const OPTIMISED: &str = "-O2";

/// A pass, as a command of the host compiler. nvcc's flags that do not reach it, such as
/// `-lineinfo`, are not in it, and so need no prelude of their own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pass {
    /// `None` for the host's pass.
    pub architecture: Option<OsString>,
    /// The source of the pass's parts.
    pub text: Vec<u8>,
    pub flags: Vec<OsString>,
    pub parts: Vec<Part>,
    /// Whether nvcc lets sources share the stub of a kernel template.
    pub shares_stubs: bool,
    compiler: Compiler,
    pub workdir: OsString,
    is_for_wheel: bool,
}

impl Pass {
    /// The one pass of C++, with all the command's flags.
    pub fn of_cpp(command: Command, text: Vec<u8>, parts: &[Part]) -> Self {
        Self {
            architecture: None,
            text,
            flags: command.flags_without_name(),
            parts: parts.into(),
            shares_stubs: false,
            compiler: command.compiler.clone(),
            workdir: command.workdir.into(),
            is_for_wheel: command.is_for_wheel,
        }
    }

    /// The passes by which `command` would compile `text`. A prelude needs more of them than a support object does.
    pub fn all(
        command: Command,
        text: &str,
        is_for_prelude: bool,
        build: &dyn Build,
    ) -> Result<Vec<Self>, Skip> {
        let (tools, store) = (build.tools(), build.workspace().store);
        let Command { language, compiler, workdir, .. } = command;
        let pass = Self::of_cpp(command, text.into(), &[Part::Header]);
        let name = if language == Language::Cuda { "prelude.cu" } else { "prelude.cpp" };
        let source = store.path(&store.add_text(name, &pass.text)?);
        let compilation =
            Compilation::new(compiler, language, pass.flags.clone(), &source, workdir, tools.env);
        if is_for_prelude {
            check_takes_cut(&compilation)?;
        }
        if language != Language::Cuda {
            return Ok(vec![Self { flags: compilation.plain_flags(), ..pass }]);
        }

        let plan = compilation.nvcc_plan(tools, build.workspace().scratch()?.path())?;
        let plan = plan.map_err(Skip::UnusualSteps)?;
        if is_for_prelude {
            check_splittable(&plan)?;
        }
        let missing = || Skip::UnusualSteps("nvcc's host compiler was not found".into());
        let host =
            Candidate { words: plan.host_program().ok_or_else(missing)?, ..Candidate::default() };
        let host = Compiler::new(host, Role::Host, tools.env, store)?;
        if is_for_prelude {
            check_gcc(&host)?;
        }
        let of_chain = |chain: &Chain| {
            let flags = preprocessor_flags(&chain.preprocess);
            Ok(Self {
                architecture: chain.architecture().cloned(),
                compiler: host.clone().for_flags(
                    &flags,
                    &compilation.roots().workdir,
                    tools.env,
                )?,
                flags,
                parts: match chain.is_for_host() {
                    true => vec![Part::Header, Part::Text],
                    false => vec![Part::Macros, Part::Text],
                },
                shares_stubs: chain.shares_stubs(),
                ..pass.clone()
            })
        };
        plan.chains.iter().map(of_chain).collect()
    }

    /// The pass for a support object that is made from `text`: plain C++, with no flag that only describes.
    pub fn for_support(&self, text: &str) -> Self {
        let matters = |(setting, words): &(Setting, &[OsString])| match setting {
            Setting::Macro { name, .. } => {
                !name.starts_with(b"__CUDA") && !name.starts_with(b"__NV")
            }
            Setting::Messages => false,
            _ => !argv::starts_with(&words[0], "-g") && words[0] != "-m64",
        };
        let flags =
            Vec::from_iter(settings(&self.flags).filter(matters).flat_map(|it| it.1).cloned());
        let this = Self {
            text: text.into(),
            flags,
            parts: Vec::new(),
            shares_stubs: false,
            ..self.clone()
        };
        match this.level() {
            Some(level) if level == "-Ofast" || !this.rounds_alike() => this.with_level(level),
            _ => this.with_level(if this.is_optimised() { OPTIMISED } else { "-O0" }),
        }
    }

    /// The pass for a cut header, which is preprocessed and so needs no macro or folder. `text` only tells it from others.
    pub fn for_cut_header(&self, text: Vec<u8>) -> Self {
        let flags = settings(&self.flags)
            .filter(|it| matches!(it.0, Setting::Optimisation | Setting::Other));
        let flags = flags.flat_map(|it| it.1).cloned().collect();
        Self { text, flags, parts: vec![Part::CutHeader], ..self.clone() }
    }

    pub fn optimised(&self) -> Self {
        if self.is_optimised() { self.clone() } else { self.with_level(OPTIMISED) }
    }

    pub fn is_optimised(&self) -> bool {
        self.level().is_some_and(|it| it != "-O0")
    }

    /// Whether every level gives the same floating-point results. Fused instructions and fast mathematics do not.
    pub fn rounds_alike(&self) -> bool {
        let may_differ = |flag: &OsString| {
            argv::starts_with(flag, "-m") || flag.as_encoded_bytes().contains_str("math")
        };
        let flags = settings(&self.flags).filter(|it| it.0 == Setting::Other).map(|it| &it.1[0]);
        cfg!(target_arch = "x86_64") && !flags.chain(self.compiler.other_options()).any(may_differ)
    }

    fn level(&self) -> Option<&OsString> {
        settings(&self.flags).filter(|it| it.0 == Setting::Optimisation).last().map(|it| &it.1[0])
    }

    fn with_level(&self, level: impl Into<OsString>) -> Self {
        let others =
            settings(&self.flags).filter(|it| it.0 != Setting::Optimisation).flat_map(|it| it.1);
        self.with_flags(&Vec::from_iter(others.cloned().chain([level.into()])))
    }

    pub fn with_flags(&self, flags: &[OsString]) -> Self {
        Self { flags: flags.into(), ..self.clone() }
    }

    /// The compile of the pass's text, and the start of its parts' keys.
    pub fn compilation(&self, build: &dyn Build) -> io::Result<(Compilation, KeyBuilder)> {
        let (store, env) = (build.workspace().store, build.tools().env);
        let text = store.add_text("prelude.h", &self.text)?;
        build.workspace().hold(&text);
        let (flags, source, workdir) =
            (self.flags.clone(), store.path(&text), self.workdir.as_ref());
        let compilation =
            Compilation::new(&self.compiler, Language::Cpp, flags, &source, workdir, env)
                .for_wheel(self.is_for_wheel);
        // The folders' paths are in the key, since a precompiled header holds them and so cannot move.
        let roots = compilation.roots();
        let key = compilation.key(env).text("revision", build.revision()).bytes("text", &self.text);
        // Only clang reads the text again, so the other parts may be in a layer that has moved.
        let anchors = roots
            .anchors
            .iter()
            .filter(|it| self.parts == [Part::Whole] || Some(it.as_path()) != source.parent());
        let key = key.texts("folder", anchors.chain(&roots.compiler));
        Ok((compilation, key))
    }

    /// The bytes of a part that takes only as long to make as preprocessing does, and so is made at once.
    /// Without `may_run`, a missing part is empty.
    pub fn quick_part(
        &self,
        header: &str,
        contents: Contents,
        may_run: bool,
        installed: &[PathBuf],
        build: &dyn Build,
    ) -> Result<Vec<u8>, Skip> {
        let part = PartJob::new(header, self.compilation(build)?, contents);
        let path = Finder::new(build, installed).quick_part(&part, may_run)?;
        Ok(path.map(fs_err::read).transpose()?.unwrap_or_default())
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
