//! Keeps a result that an earlier release may have built wrongly from being served.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_cxx::includes::{self, unlisted};
use ferrule_sys::argv;
use ferrule_toolchain::{Compilation, Language, own_files};

/// Every hit reads this many of a C source's own files, at most.
const MOST_FILES: usize = 64;
/// The words that make code hold a path or a file's bytes.
const CORRECTED_WORDS: [&str; 5] = ["__FILE__", "assert", "ASSERT", "#embed", "__has_embed"];

/// A part of each key. When a release finds that earlier ones built some requests wrongly, it gives
/// those requests a new revision. The others keep theirs, and so their cached results.
#[derive(Clone, Copy)]
pub(crate) enum Revision {
    First,
    /// For C sources that use the framework, or may have inputs that the compiler does not list, or
    /// may hold a path. Under `First`, their results could be wrong.
    Corrected,
    /// For C++ and GPU code, preludes and the framework's links. It follows the source of the
    /// cuts, through `build.rs`.
    Cut,
}

impl Revision {
    pub fn latest(language: Language) -> Self {
        if language == Language::C { Self::Corrected } else { Self::Cut }
    }

    /// For C that does not use the framework. Only the project's own files are read.
    pub fn of_plain_c(
        compilation: &Compilation,
        flags: &[OsString],
        installed: &[PathBuf],
    ) -> Self {
        let is_corrected = |text: &[u8]| {
            unlisted::names_clock(text)
                || unlisted::assembler_reads(text)
                || CORRECTED_WORDS.iter().any(|it| text.contains_str(it))
        };
        let hides_header =
            |flag| ["-include", "-imacros"].iter().any(|it| argv::starts_with(flag, it));
        let mut folders = compilation.folders();
        folders.retain(|it| !it.iter().any(|name| name == OsStr::new("site-packages")));
        let mut files = own_files(&compilation.source(), &folders, installed).enumerate();
        let differs = flags
            .iter()
            .any(|it| hides_header(it) || is_corrected(it.as_encoded_bytes()))
            || files.any(|(index, (_, text))| {
                index == MOST_FILES || is_corrected(&text) || includes::scan(&text).computes_include
            });
        if differs { Self::Corrected } else { Self::First }
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::First => "1",
            Self::Corrected => "2",
            Self::Cut => env!("FERRULE_CUT_VERSION"),
        }
    }
}
