//! TinyCC, which Triton bundles on Windows.

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_sys::{Error, Runner, argv};

use crate::args::flags;
use crate::deps::dep_format::DepFormat;
use crate::family::interface::driver::{self, Driver};
use crate::family::interface::features::Features;
use crate::family::interface::kind::Kind;
use crate::family::interface::macro_probe::MacroProbe;
use crate::language::Language;
use crate::probe::linker::Linker;
use crate::probe::parts::Parts;
use crate::probe::question::Question;
use crate::probe::search_path::Probe;
use crate::version::Version;

pub(super) struct TinyCc;

impl Driver for TinyCc {
    fn id(&self) -> u32 {
        5
    }

    fn name(&self, _: Kind) -> &'static str {
        "TinyCC"
    }

    fn describe(&self, kind: Kind) -> String {
        format!("TinyCC 0.{}.{}", kind.version.0, kind.version.1)
    }

    fn recognise(&self, macro_probe: &MacroProbe) -> Result<Option<Version>, Error> {
        Ok(macro_probe.number("__TINYC__").map(|number| (number / 100, number % 100)))
    }

    fn features(&self, _: Kind) -> Features {
        Features { is_tracked: true, links_to_dlls: true, ..Features::default() }
    }

    fn compile_flags(&self, _: Kind, flags: Vec<OsString>) -> Vec<OsString> {
        flags
            .into_iter()
            .map(|flag| driver::as_plain_folder(&flag, &["-iquote"]).unwrap_or(flag))
            .collect()
    }

    fn dep_format(&self, _: Language) -> Option<DepFormat> {
        Some(DepFormat::Arrows)
    }

    /// TinyCC runs no other programs. It lists only its system folders, so `-I` and `CPATH` are
    /// added here.
    fn probe(&self, _: Kind, question: &Question, _: &str) -> Result<Option<Probe>, Error> {
        let Question { runner, command, .. } = *question;
        let mut angle = flags::folders_after(command, "-I");
        angle.extend(runner.env.raw("CPATH").iter().flat_map(std::env::split_paths));
        angle.extend(system_folders(runner, command, "include:")?);
        let parts = Parts { programs: vec![question.program().into()], ..Parts::default() };
        Ok(Some(Probe { angle, parts, ..Probe::default() }))
    }

    fn link_flags(
        &self,
        kind: Kind,
        flags: Vec<OsString>,
        system_folders: &[PathBuf],
    ) -> Vec<OsString> {
        driver::with_library_paths(driver::without_pic_on_windows(kind, flags), system_folders)
    }

    fn probe_linker(&self, _: Kind, question: &Question) -> Result<Option<Linker>, Error> {
        let Question { runner, command, program_words, .. } = *question;
        let system = system_folders(runner, &command[..program_words], "libraries:")?;
        Linker::standalone(
            runner,
            vec![command[0].clone().into()],
            DepFormat::Arrows,
            flags::library_folders(command),
            system,
        )
    }
}

/// The folders under one heading of `tcc -vv`.
fn system_folders(
    runner: &Runner,
    command: &[OsString],
    heading: &str,
) -> Result<Vec<PathBuf>, Error> {
    let output = runner.run(&[command, &["-vv".into()]].concat())?.output;
    let lines = output.lines().skip_while(|line| *line != heading.as_bytes()).skip(1);
    Ok(lines.map_while(|line| line.strip_prefix(b"  ")).map(argv::path).collect())
}
