//! Puts generated bindings in a source of their own, so that an edit to a function does not
//! recompile them.
//!
//! The bindings need each function's type, which is parsed from its declaration. The compiler
//! checks the parsed type, and if it is wrong the source is built in one piece.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cxx::lexer;
use ferrule_cxx::{includes, signatures};
use ferrule_sys::argv;
use ferrule_toolchain::Ran;

use crate::error::{Cause, Error};
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::paths::late_naming;
use crate::fastpath::steps::{BuiltLibrary, SourcesAttempt, SourcesStep};
use crate::framework::{FRAMEWORK, Tier};
use crate::report::data::Reason;
use crate::request::Request;
use crate::request::spec::{Bindings, Source};

/// Headers, besides the framework's, that can neither define a caster nor include the user's
/// headers. The C++ library's are not listed, since they are recognised by having no dot.
const HARMLESS_HEADERS: &[&str] = &[
    "cuda.h",
    "cuda_runtime.h",
    "cuda_fp16.h",
    "cuda_bf16.h",
    "assert.h",
    "float.h",
    "limits.h",
    "math.h",
    "omp.h",
    "stdint.h",
    "stdio.h",
    "stdlib.h",
    "string.h",
    "immintrin.h",
    "arm_neon.h",
];

pub(crate) struct SeparateBindings;

impl FastPath<SourcesStep<'_>> for SeparateBindings {
    fn name(&self) -> &'static str {
        "separate_bindings"
    }

    fn select(
        &self,
        SourcesStep(Request { spec, .. }): &SourcesStep,
        attempt: &mut SourcesAttempt,
    ) -> Result<(), Reason> {
        let Some((bindings, Source::Text { name, text })) =
            spec.bindings.as_ref().zip(spec.sources.first())
        else {
            return Err(Reason::irrelevant(format!(
                "it is for the {} bindings that `functions` generates",
                FRAMEWORK.name
            )));
        };
        if cfg!(target_os = "linux")
            && spec
                .sources
                .iter()
                .any(|it| matches!(it, Source::Text { name, .. } if name.ends_with(".cu")))
        {
            return Err(Reason::irrelevant(
                "the bindings of a CUDA extension are compiled behind a prelude",
            ));
        }
        if cfg!(windows) {
            return Err(Reason::because("it is not used on Windows"));
        }
        let is_hidden = |flag: &&OsString| {
            ["-include", "-imacros", "@", "-x", "/"].iter().any(|it| argv::starts_with(flag, it))
        };
        if let Some(flag) = spec.cflags.iter().find(is_hidden) {
            return Err(Reason::because(format!(
                "`{}` may bring casters or macros that the source does not show",
                flag.display()
            )));
        }
        let own = text.get(..bindings.length).and_then(|own| own.to_str().ok());
        let own = own.ok_or_else(|| Reason::because("the source is not UTF-8"))?;
        check_separable(own)?;
        let mut texts = spec.cflags.iter().map(|it| it.as_encoded_bytes()).chain([own.as_bytes()]);
        if texts.any(|it| it.contains_str("##") || names_binding_library(it)) {
            return Err(Reason::because(
                "the source or a flag has the name `py` or pastes names together, and so may define casters",
            ));
        }
        let [code, bindings] = split(own, bindings)?;
        attempt.halves = Some(
            [(name.clone(), code), ("bindings.cpp".into(), bindings)]
                .map(|(name, text)| Source::Text { name, text }),
        );
        Ok(())
    }

    fn check(
        &self,
        _: &SourcesStep,
        _: &SourcesAttempt,
        outcome: &Result<BuiltLibrary, Error>,
    ) -> Result<Option<Objection>, Error> {
        Ok(match outcome {
            Err(Error::Failed(failure)) if failure.cause == Cause::Unsplittable => {
                Some(Objection::Refused(failure.diagnostic.headline().into()))
            }
            _ => None,
        })
    }
}

/// Refuses code whose bindings might behave differently in a separate source.
fn check_separable(own: &str) -> Result<(), Reason> {
    if !own.contains('{') {
        return Err(Reason::irrelevant(
            "the source only declares its functions, so an edit to one leaves it alone",
        ));
    }
    if Tier::needed_by(own.as_bytes()) != Tier::Tensors {
        return Err(Reason::because(
            "the source uses more than tensors, and so may define casters for its bindings",
        ));
    }
    if late_naming::uses_name(own.as_bytes()) {
        return Err(Reason::because(format!("the source uses {}", FRAMEWORK.name_macro)));
    }
    let is_harmless = |name: &str| {
        !name.contains(['.', '/'])
            || HARMLESS_HEADERS
                .iter()
                .chain(FRAMEWORK.headers_without_casters)
                .any(|it| name == *it || it.ends_with('/') && name.starts_with(it))
    };
    let other = match includes::angled_only(own) {
        Some(headers) => {
            headers.into_iter().find(|name| !is_harmless(name)).map(|name| format!("<{name}>"))
        }
        None => Some("a header of its own".into()),
    };
    other.map_or(Ok(()), |header| {
        Err(Reason::because(format!(
            "the source includes {header}, which may define casters for its bindings"
        )))
    })
}

/// Refuses code that has read a header outside `installed` which may define casters.
pub(crate) fn check_headers(
    ran: &Ran,
    installed: &[PathBuf],
    workdir: &Path,
) -> Result<(), String> {
    let may_have_casters = |file: &PathBuf| {
        !installed.iter().any(|it| file.starts_with(it))
            && fs_err::read(file).map_or(true, |text| names_binding_library(&text))
    };
    let found = ran.files_read.iter().map(|it| workdir.join(it)).find(may_have_casters);
    found.map_or(Ok(()), |it| Err(format!("`{}` may define casters", it.display())))
}

/// Whether the text has a name of pybind11's namespace.
fn names_binding_library(text: &[u8]) -> bool {
    lexer::tokens(text).any(|it| {
        it.is("py") || it.spelling().get(..6).is_some_and(|it| it.eq_ignore_ascii_case(b"pybind"))
    })
}

/// The user's code with a getter for each function, and the bindings, which call those getters.
fn split(own: &str, bindings: &Bindings) -> Result<[Vec<u8>; 2], Reason> {
    let mut code = format!("{own}\n");
    let (mut declarations, mut definitions) = (String::new(), String::new());
    for (index, (name, [before, after])) in bindings.functions.iter().enumerate() {
        let (result, parameters) = signatures::of_function(own, name, FRAMEWORK.known_types).ok_or_else(|| {
let skip = Reason::because(format!("the type of `{name}` cannot be read from its declaration"));
skip.advise(format!("write its types out, with built-in ones and those of {} and of the standard library", FRAMEWORK.name))
})?;
        // The type is in the getter's symbol, so that a macro that changes it fails the link.
        let (pointer, getter) =
            (format!("ferrule_type_{index}"), format!("ferrule_function_{index}"));
        let declaration = format!(
            "using {pointer} = {result} (*)({parameters});\n__attribute__((visibility(\"hidden\"))) {pointer} {getter}({pointer})"
        );
        code += &format!(
            "{declaration} {{\n  static_assert(std::is_same_v<decltype(&{name}), {pointer}>);\n  return &{name};\n}}\n"
        );
        declarations += &format!("{declaration};\n");
        definitions += &format!("{before}*{getter}(nullptr){after}\n");
    }
    let bindings = format!(
        "#include <{}>\n{declarations}{} {{\n{definitions}}}\n",
        FRAMEWORK.main_header, bindings.opening
    );
    Ok([code.into(), bindings.into()])
}
