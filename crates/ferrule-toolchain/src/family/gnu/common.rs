//! What gcc and clang do alike.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use ferrule_cache::os;
use ferrule_sys::{Error, is_binary};

use crate::args::command_limit::ResponseSyntax;
use crate::deps::dep_format::DepFormat;
use crate::language::Language;
use crate::probe::question::Question;
use crate::probe::search_path::{self, Probe};

pub(crate) fn is_bare(program: &Path) -> bool {
    let real = os::canonical(program).unwrap_or_default();
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    is_binary(&real) && ["gcc", "++", "clang"].iter().any(|mark| name.contains(mark))
}

/// A wrapper may add flags only to a compile, to one language or to a link. `-v -E` shows the search
/// path.
pub(crate) fn questions_for_wrapper(is_link: bool) -> &'static [&'static [&'static str]] {
    match is_link {
        true => &[&["-###", "-shared", "empty.o"]],
        false => &[
            &["-###", "-c", "empty.c"],
            &["-###", "-c", "empty.cpp"],
            &["-v", "-w", "-E", "empty.c"],
        ],
    }
}

pub(crate) fn dep_format(language: Language) -> DepFormat {
    if language == Language::Hip { DepFormat::DepfileAndDevicePasses } else { DepFormat::Depfile }
}

pub(crate) fn probe(question: &Question, language: &str) -> Result<Option<Probe>, Error> {
    Probe::of_gnu(question.runner, question.fitted(ResponseSyntax::Gnu)?, language, &[])
}

/// Flags that keep the compiler from using a `.gch` that someone left beside a header, which it
/// would not check. Only the first include may be precompiled, so these make that an empty file.
pub(crate) fn without_pch(scratch: &Path) -> io::Result<Vec<OsString>> {
    Ok(vec!["-include".into(), search_path::empty_file(scratch)?.into()])
}
