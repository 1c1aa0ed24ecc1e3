//! Microsoft's compiler, and clang-cl, which takes the same options.

mod spelling;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::os;
use ferrule_sys::{Error, Runner, argv};

use crate::args::command_limit::ResponseSyntax;
use crate::args::flags;
use crate::deps::dep_format::DepFormat;
use crate::family::gnu::clang;
use crate::family::interface::driver::Driver;
use crate::family::interface::features::Features;
use crate::family::interface::kind::Kind;
use crate::family::interface::macro_probe::MacroProbe;
use crate::language::Language;
use crate::probe::linker::Linker;
use crate::probe::parts::Parts;
use crate::probe::question::Question;
use crate::probe::search_path::Probe;
use crate::version::Version;

/// The extra variables that Microsoft's tools, and those that imitate them, read.
pub(super) const VARIABLES: &[&str] =
    &["INCLUDE", "EXTERNAL_INCLUDE", "LIB", "CL", "_CL_", "LINK", "_LINK_"];

pub(super) struct Msvc {
    pub is_clang: bool,
}

impl Driver for Msvc {
    fn id(&self) -> u32 {
        if self.is_clang { 7 } else { 6 }
    }

    fn name(&self, _: Kind) -> &'static str {
        if self.is_clang { "clang-cl" } else { "MSVC" }
    }

    fn recognise(&self, macro_probe: &MacroProbe) -> Result<Option<Version>, Error> {
        let Some(number) = macro_probe.number("_MSC_VER") else { return Ok(None) };
        Ok(match clang::version(macro_probe) {
            _ if !self.is_clang => Some((number / 100, number % 100)),
            Some(version) if (macro_probe.accepts)("-nologo")? => Some(version),
            _ => None,
        })
    }

    fn features(&self, kind: Kind) -> Features {
        let is_outdated = !self.is_clang && kind.version < (19, 20);
        Features {
            is_tracked: true,
            has_msvc_flags: true,
            reads_configuration_files: self.is_clang,
            upgrade_for_cpp_abi: is_outdated.then_some("MSVC 19.20 or later"),
            ..Features::default()
        }
    }

    fn response_syntax(&self) -> ResponseSyntax {
        ResponseSyntax::Microsoft
    }

    fn normalise_flags(&self, flags: Vec<OsString>) -> Vec<OsString> {
        spelling::adopt(flags)
    }

    fn compile_flags(&self, _: Kind, flags: Vec<OsString>) -> Vec<OsString> {
        flags.into_iter().filter_map(spelling::for_compiler).collect()
    }

    fn compile_tail(&self, language: Language, source: &Path, object: &Path) -> Vec<OsString> {
        let source = argv::joined(if language == Language::C { "/Tc" } else { "/Tp" }, source);
        vec!["/nologo".into(), "/c".into(), source, argv::joined("/Fo", object)]
    }

    fn dep_format(&self, _: Language) -> Option<DepFormat> {
        Some(DepFormat::ShowIncludes)
    }

    fn probe(&self, _: Kind, question: &Question, language: &str) -> Result<Option<Probe>, Error> {
        if !self.is_clang {
            return Ok(Some(fixed_search_path(question)));
        }
        let runner = question.runner;
        let source = runner.scratch.join("probe.c");
        fs_err::write(&source, "")?;
        let source = argv::joined(if language == "c" { "/Tc" } else { "/Tp" }, source);
        let object = argv::joined("/Fo", runner.scratch.join("probe.obj"));
        let command = [
            question.fitted(ResponseSyntax::Microsoft)?,
            argv::list(&["-v", "/w", "/c"]),
            vec![source, object],
        ];
        Probe::from_run(runner, &command.concat(), &[])
    }

    /// Microsoft's linker and lld-link are run directly, and not through the compiler.
    fn linker_program(&self, compiler: &[OsString], programs: &[PathBuf]) -> Vec<OsString> {
        let names: &[&str] = if self.is_clang { &["lld-link", "link"] } else { &["link"] };
        // Git for Windows and coreutils have another `link`, so the compiler's folder comes first.
        let real = os::canonical(compiler[0].as_ref()).unwrap_or(compiler[0].clone().into());
        let folders: Vec<_> =
            real.parent().map(PathBuf::from).into_iter().chain(programs.iter().cloned()).collect();
        let found =
            names.iter().find_map(|name| ferrule_sys::find_program(&folders, name.as_ref()));
        vec![found.map_or(names[0].into(), Into::into)]
    }

    fn link_flags(&self, _: Kind, flags: Vec<OsString>, _: &[PathBuf]) -> Vec<OsString> {
        flags.into_iter().filter_map(spelling::for_linker).collect()
    }

    fn link_tail(&self, product: &Path) -> Vec<OsString> {
        vec!["/nologo".into(), argv::joined("/OUT:", product)]
    }

    fn probe_linker(&self, _: Kind, question: &Question) -> Result<Option<Linker>, Error> {
        let Question { runner, command, .. } = *question;
        let is_llvm = Path::new(&command[0]).file_stem().is_some_and(|name| name == "lld-link");
        let dep_format = if is_llvm { DepFormat::LlvmLinker } else { DepFormat::MicrosoftLinker };
        let folders = [
            vec![runner.workdir.into()],
            flags::folders_after(command, "/LIBPATH:"),
            listed_in(runner, "LIB"),
        ];
        Linker::standalone(
            runner,
            vec![command[0].clone().into()],
            dep_format,
            folders.concat(),
            Vec::new(),
        )
    }
}

/// Works out cl's search path. cl does not print it, but its rules are fixed.
fn fixed_search_path(question: &Question) -> Probe {
    let Question { runner, command, .. } = *question;
    let angle = [flags::folders_after(command, "-I"), listed_in(runner, "INCLUDE")].concat();
    let missing = [
        flags::folders_after(command, "/external:I"),
        flags::folders_after(command, "-external:I"),
        listed_in(runner, "EXTERNAL_INCLUDE"),
    ]
    .concat();
    let files =
        ["c1.dll", "c1xx.dll", "c2.dll"].map(|name| question.program().with_file_name(name));
    let parts =
        Parts { files: files.into_iter().filter(|it| it.is_file()).collect(), ..Parts::default() };
    Probe { angle, missing, parts, ..Probe::default() }
}

fn listed_in(runner: &Runner, variable: &str) -> Vec<PathBuf> {
    let list = runner.variable(variable).unwrap_or_default().as_encoded_bytes();
    list.split_str(";").filter(|it| !it.is_empty()).map(argv::path).collect()
}
