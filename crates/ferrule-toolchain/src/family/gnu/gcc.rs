//! gcc, mingw included.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_cxx::names;
use ferrule_sys::{Error, Platform};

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

pub(crate) struct Gcc;

impl Driver for Gcc {
    fn id(&self) -> u32 {
        1
    }

    fn name(&self, kind: Kind) -> &'static str {
        if kind.platform == Platform::Windows { "mingw gcc" } else { "gcc" }
    }

    fn recognise(&self, macro_probe: &MacroProbe) -> Result<Option<Version>, Error> {
        // Other compilers define gcc's macros too.
        let version = macro_probe.number("__GNUC__").zip(macro_probe.number("__GNUC_MINOR__"));
        Ok(version.filter(|_| macro_probe.output.contains_str("gcc version ")))
    }

    fn features(&self, kind: Kind) -> Features {
        let is_linux = kind.platform == Platform::Linux;
        Features {
            is_tracked: true,
            maps_paths: kind.version.0 >= 8,
            has_known_flags: true,
            takes_source_date: kind.version.0 >= 7,
            links_to_dlls: true,
            has_system_cpp_abi: is_linux,
            upgrade_for_cpp_abi: (is_linux && kind.version.0 < 5).then_some("gcc 5 or later"),
            precompiles_headers: true,
            takes_prelude: is_linux && kind.version.0 >= 8,
            preprocesses_with_header: is_linux && kind.version.0 >= 8,
            takes_header_cut: is_linux,
            gains_by_a_pipe: is_linux,
            has_cacheable_probes: true,
            can_be_distributed: true,
            ..Features::default()
        }
    }

    fn reload_flags(&self, kind: Kind) -> Vec<OsString> {
        // GNU unique symbols would make a reloaded extension share its old version's static data.
        Vec::from_iter((kind.platform == Platform::Linux).then(|| "-fno-gnu-unique".into()))
    }

    fn cache_flags(&self, _: Kind) -> Vec<OsString> {
        // Canonical paths would hide the links through which a header was reached.
        vec!["-fno-canonical-system-headers".into()]
    }

    fn pch_flags(&self, pch: PchUse, scratch: &Path) -> io::Result<Vec<OsString>> {
        match pch {
            PchUse::None | PchUse::Make => common::without_pch(scratch),
            PchUse::Use(file) => {
                Ok(vec!["-Winvalid-pch".into(), "-include".into(), file.with_extension("").into()])
            }
        }
    }

    fn prelude_flags(&self) -> &'static [&'static str] {
        // Without this, gcc would save the history of each macro expansion that it reads.
        &["-ftrack-macro-expansion=0"]
    }

    fn flags_for_a_cut(&self) -> &'static [&'static str] {
        // The collector would take a tenth of the time, to free a sixth of the memory.
        &["--param=ggc-min-heapsize=786432"]
    }

    fn preprocessed_header_flags(&self) -> &'static [&'static str] {
        &["-x", "c++-header", "-fpreprocessed"]
    }

    fn behind_header(&self, file: &Path) -> (Vec<OsString>, Vec<u8>) {
        let name = names::quoted_path(file);
        (Vec::new(), [b"#pragma GCC pch_preprocess \"", &name[..], b"\"\n"].concat())
    }

    fn fast_linkers(&self, kind: Kind) -> &'static [&'static str] {
        match kind.version.0 {
            12.. => &["mold", "lld", "gold"],
            9.. => &["lld", "gold"],
            _ => &[],
        }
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
