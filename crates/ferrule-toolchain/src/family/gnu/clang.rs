//! clang, and Apple's clang, which has its own version numbers.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use ferrule_sys::{Error, Platform, argv};

use crate::deps::dep_format::DepFormat;
use crate::family::gnu::{behind_driver, common};
use crate::family::interface::driver::{Driver, PchUse};
use crate::family::interface::features::Features;
use crate::family::interface::kind::Kind;
use crate::family::interface::macro_probe::MacroProbe;
use crate::language::Language;
use crate::probe::linker::Linker;
use crate::probe::question::Question;
use crate::probe::search_path::Probe;
use crate::version::Version;

pub(crate) struct Clang {
    pub is_apples: bool,
}

/// The version of any compiler that is built on clang.
pub(crate) fn version(macro_probe: &MacroProbe) -> Option<Version> {
    macro_probe.number("__clang_major__").zip(macro_probe.number("__clang_minor__"))
}

impl Driver for Clang {
    fn id(&self) -> u32 {
        if self.is_apples { 3 } else { 2 }
    }

    fn name(&self, _: Kind) -> &'static str {
        if self.is_apples { "Apple clang" } else { "clang" }
    }

    fn recognise(&self, macro_probe: &MacroProbe) -> Result<Option<Version>, Error> {
        Ok(version(macro_probe)
            .filter(|_| macro_probe.number("__apple_build_version__").is_some() == self.is_apples))
    }

    fn features(&self, kind: Kind) -> Features {
        Features {
            is_tracked: true,
            maps_paths: kind.version.0 >= if self.is_apples { 12 } else { 10 },
            has_known_flags: true,
            takes_source_date: kind.version.0 >= 16,
            reads_configuration_files: true,
            has_system_cpp_abi: !self.is_apples || kind.platform == Platform::MacOs,
            precompiles_headers: true,
            takes_prelude: kind.platform == Platform::Linux && kind.version.0 >= 14,
            takes_header_cut: kind.platform == Platform::Linux,
            warns_of_expanded_macros: true,
            has_cacheable_probes: !self.is_apples,
            can_be_distributed: !self.is_apples,
            ..Features::default()
        }
    }

    fn pch_flags(&self, pch: PchUse, scratch: &Path) -> io::Result<Vec<OsString>> {
        match pch {
            PchUse::None => common::without_pch(scratch),
            PchUse::Make => {
                Ok(argv::list(&["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"]))
            }
            PchUse::Use(file) => Ok(vec!["-include-pch".into(), file.into()]),
        }
    }

    fn prelude_flags(&self) -> &'static [&'static str] {
        // clang would look for the files that the header was made from, which are temporary.
        &[
            "-fpch-instantiate-templates",
            "-Xclang",
            "-fno-pch-timestamp",
            "-Xclang",
            "-fmodules-embed-all-files",
        ]
    }

    fn preprocessed_header_flags(&self) -> &'static [&'static str] {
        &["-x", "c++-header"]
    }

    fn behind_header(&self, file: &Path) -> (Vec<OsString>, Vec<u8>) {
        // The driver passes on no option of the preprocessor for such code.
        let flags = argv::list(&["-Xclang", "-include-pch", "-Xclang"]);
        ([flags, vec![file.into()]].concat(), Vec::new())
    }

    fn support_flags(&self) -> &'static [&'static str] {
        // clang would emit only one of the symbols that a constructor or a destructor has.
        &["-Xclang", "-mno-constructor-aliases"]
    }

    fn flags_for_one_step(&self) -> &'static [&'static str] {
        // Without this, clang warns about each flag that the step does not use.
        &["-Qunused-arguments"]
    }

    fn fast_linkers(&self, _: Kind) -> &'static [&'static str] {
        if self.is_apples { &[] } else { &["mold", "lld", "gold"] }
    }

    fn is_bare(&self, program: &Path) -> bool {
        common::is_bare(program)
    }

    fn questions_for_wrapper(&self, is_link: bool) -> &'static [&'static [&'static str]] {
        common::questions_for_wrapper(is_link)
    }

    fn dep_format(&self, language: Language) -> Option<DepFormat> {
        Some(common::dep_format(language))
    }

    fn probe(&self, _: Kind, question: &Question, language: &str) -> Result<Option<Probe>, Error> {
        common::probe(question, language)
    }

    fn probe_linker(&self, kind: Kind, question: &Question) -> Result<Option<Linker>, Error> {
        behind_driver::probe(kind, question)
    }
}
