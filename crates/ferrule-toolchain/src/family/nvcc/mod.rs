//! NVIDIA's nvcc, which runs a host compiler and several tools of its own.

pub mod arch;
pub mod clangd;
pub mod device_lto;
mod host_compiler;
pub mod options;
pub mod plan;
pub mod steps;
pub mod targets;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::{Env, Error, Runner};

use crate::args::command_limit::ResponseSyntax;
use crate::family::gnu::clang::Clang;
use crate::family::gnu::gcc::Gcc;
use crate::family::interface::driver::{Commands, Driver};
use crate::family::interface::features::Features;
use crate::family::interface::kind::Kind;
use crate::family::interface::macro_probe::MacroProbe;
use crate::family::nvcc::steps::Steps;
use crate::probe::question::Question;
use crate::probe::search_path::Probe;
use crate::version::{self, Version};

/// The extra variables that nvcc and its `nvcc.profile` read.
pub(super) const VARIABLES: &[&str] = &[
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "CUDAFE_FLAGS",
    "NVVM_FLAGS",
    "PTXAS_FLAGS",
    "OCG_FLAGS",
    "NVLINK_FLAGS",
    "LIBRARIES",
    "NV_NVVM_VERSION",
];

pub(super) struct Nvcc;

/// Runs `nvcc --version`. `None` if the output names no release.
pub(super) fn learn_kind(runner: &Runner, command: &[OsString]) -> Result<Option<Kind>, Error> {
    let output = runner.run(&[command, &["--version".into()]].concat())?.output;
    let release = output.split_once_str("release ").and_then(|(_, it)| it.split_once_str(","));
    let version = release.and_then(|(text, _)| version::parse_version(text.to_str().ok()?));
    Ok(version.map(|version| Kind { family: Nvcc.id(), version, ..Kind::default() }))
}

impl Driver for Nvcc {
    fn id(&self) -> u32 {
        8
    }

    fn name(&self, _: Kind) -> &'static str {
        "nvcc"
    }

    /// Never matches: nvcc is identified by its role, and is never a host compiler.
    fn recognise(&self, _: &MacroProbe) -> Result<Option<Version>, Error> {
        Ok(None)
    }

    fn features(&self, kind: Kind) -> Features {
        Features {
            is_tracked: kind.family == self.id(),
            has_host_compiler: true,
            runs_by_steps: cfg!(target_os = "linux") && matches!(kind.version.0, 12 | 13),
            ..Features::default()
        }
    }

    fn is_bare(&self, program: &Path) -> bool {
        program.ends_with("nvcc") && ferrule_sys::is_binary(program)
    }

    fn questions_for_wrapper(&self, _: bool) -> &'static [&'static [&'static str]] {
        &[&["--dryrun", "-c", "empty.cu"]]
    }

    fn host_program(&self, flags: &[OsString], env: &Env) -> Option<(PathBuf, &dyn Driver)> {
        Some((options::host_program(flags, env)?, &Gcc))
    }

    /// nvcc splits paths at commas and pastes them into shell commands, with little quoting.
    fn can_spell(&self, path: &Path) -> bool {
        let troublesome: &[u8] = if cfg!(windows) { b"," } else { b"$`'\",\\\n" };
        !path.as_os_str().as_encoded_bytes().iter().any(|byte| troublesome.contains(byte))
    }

    fn response_syntax(&self) -> ResponseSyntax {
        ResponseSyntax::OptionsFile
    }

    fn compile_flags(&self, _: Kind, flags: Vec<OsString>) -> Vec<OsString> {
        options::with_quote_folders(flags)
    }

    /// The host compiler's kind, only as exact as the cache's flags need. Any clang counts as
    /// version 10, since nvcc accepts no clang that lacks prefix maps.
    fn host_kind(&self, _: Kind, probe: &Probe) -> Kind {
        let clang = (Clang { is_apples: false }.id(), 10);
        let (family, major) = probe.gcc_major.map_or(clang, |major| (Gcc.id(), major));
        Kind { family, version: (major, 0), ..Kind::default() }
    }

    fn for_host_compiler(&self, flags: Vec<OsString>) -> Vec<OsString> {
        flags.iter().flat_map(|flag| options::for_host(flag)).collect()
    }

    fn implicit_headers(&self) -> &'static [&'static str] {
        &["cuda_runtime.h"]
    }

    fn probe(&self, kind: Kind, question: &Question, _: &str) -> Result<Option<Probe>, Error> {
        if !self.features(kind).is_tracked {
            return Ok(None);
        }
        host_compiler::probe(question.runner, question.fitted(self.response_syntax())?)
    }

    fn preprocessor_runs(
        &self,
        runner: &Runner,
        command: &[OsString],
    ) -> Result<Option<Commands>, Error> {
        Ok(Steps::list(runner, command)?.runnable(|step| step.iter().any(|word| word == "-E")))
    }
}
