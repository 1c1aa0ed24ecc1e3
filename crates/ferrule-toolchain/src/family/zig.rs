//! `zig cc` and `zig c++`: clang with a linker, a C library and a C++ library of zig's own.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::{Error, argv};

use crate::args::flags;
use crate::deps::dep_format::DepFormat;
use crate::family::gnu::{clang, common};
use crate::family::interface::driver::{self, Driver, PchUse};
use crate::family::interface::features::Features;
use crate::family::interface::kind::Kind;
use crate::family::interface::macro_probe::MacroProbe;
use crate::language::Language;
use crate::probe::linker::{self, Linker};
use crate::probe::question::Question;
use crate::probe::search_path::Probe;
use crate::version::Version;

pub(super) struct Zig;

impl Driver for Zig {
    fn id(&self) -> u32 {
        4
    }

    fn name(&self, _: Kind) -> &'static str {
        "zig with clang"
    }

    fn recognise(&self, macro_probe: &MacroProbe) -> Result<Option<Version>, Error> {
        Ok(clang::version(macro_probe).filter(|_| macro_probe.has_zig_cache))
    }

    fn features(&self, kind: Kind) -> Features {
        Features {
            is_tracked: true,
            maps_paths: kind.version.0 >= 10,
            has_own_system_headers: true,
            ..Features::default()
        }
    }

    /// Overrides zig's defaults, which are the local CPU, sanitiser checks and debugging
    /// information.
    fn base_flags(&self, words: &[OsString], target: &str) -> Vec<OsString> {
        let has_target =
            words.iter().any(|word| word == "-target" || argv::starts_with(word, "--target"));
        let target = if has_target { Vec::new() } else { argv::list(&["-target", target]) };
        [target, argv::list(&["-g0", "-fno-sanitize=undefined"])].concat()
    }

    fn pch_flags(&self, _: PchUse, scratch: &Path) -> io::Result<Vec<OsString>> {
        common::without_pch(scratch)
    }

    fn dep_format(&self, language: Language) -> Option<DepFormat> {
        Some(common::dep_format(language))
    }

    fn probe(&self, _: Kind, question: &Question, language: &str) -> Result<Option<Probe>, Error> {
        common::probe(question, language)
    }

    fn link_flags(
        &self,
        kind: Kind,
        flags: Vec<OsString>,
        system_folders: &[PathBuf],
    ) -> Vec<OsString> {
        let flags =
            driver::with_library_paths(driver::without_pic_on_windows(kind, flags), system_folders);
        // Without `-O2`, zig builds and links its runtime for debugging.
        [vec!["-O2".into()], flags].concat()
    }

    fn probe_linker(&self, _: Kind, question: &Question) -> Result<Option<Linker>, Error> {
        let Question { runner, command, compiler, .. } = *question;
        // Record zig's own program too, since the command may start with a wrapper.
        let version = runner.run(&[compiler, &["--version".into()]].concat())?.output;
        let folder = version.lines().find_map(|line| line.strip_prefix(b"InstalledDir: "));
        let zig =
            ferrule_sys::find_program(&Vec::from_iter(folder.map(argv::path)), "zig".as_ref());
        let programs = [command[0].clone().into()].into_iter().chain(zig).collect();
        Linker::standalone(
            runner,
            programs,
            DepFormat::ZigCommand,
            flags::library_folders(command),
            linker::library_path(runner),
        )
    }
}
