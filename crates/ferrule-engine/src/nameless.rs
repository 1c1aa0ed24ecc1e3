//! Keeps an extension's name out of its objects, so that a new name costs only a link.
//!
//! They are compiled under a long stand-in, which is overwritten before the link. That gives what
//! compiling with the name would, as long as only `PYBIND11_MODULE` sees it, and nothing in that
//! macro's body takes its name from the function around it. The object itself is checked for that.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};

use crate::spec::LONGEST_NAME;
use crate::torch::NAME_MACRO;

const MARK: &str = "ferrule_extension_";
/// With these, code can hold a function's name, or just its length or hash, which leave no trace.
const FUNCTION_NAMES: &[&str] =
    &["__func__", "__FUNCTION__", "__PRETTY_FUNCTION__", "__builtin_FUNCTION", "source_location"];
/// A local type is named after its function.
const TYPE_KEYWORDS: &[&str] = &["struct", "class", "union", "enum"];

fn stand_in() -> String {
    format!("{MARK:_<LONGEST_NAME$}x")
}

pub(crate) fn flag() -> OsString {
    format!("-D{NAME_MACRO}={}", stand_in()).into()
}

/// Whether the text has the name anywhere but as that of pybind11's module.
pub(crate) fn uses_name(text: &[u8]) -> bool {
    text.find_iter(NAME_MACRO).any(|at| {
        let callee =
            text[..at].trim_ascii_end().strip_suffix(b"(").unwrap_or_default().trim_ascii_end();
        let before = callee.strip_suffix(b"PYBIND11_MODULE");
        before.is_none_or(|it| {
            it.last().is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
        })
    })
}

/// Whether the body of the module's definition might see the name. `texts` are a source and its own headers.
pub(crate) fn may_show_in_module(texts: &[Vec<u8>]) -> bool {
    let bodies: Vec<_> =
        texts.iter().filter_map(|text| Some(text.split_once_str(NAME_MACRO)?.1)).collect();
    let words = |text| <[u8]>::split(text, |byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
    let has = |text, wanted: &[&str]| {
        words(text).any(|word| wanted.iter().any(|it| it.as_bytes() == word))
    };
    bodies.iter().any(|body| has(body, TYPE_KEYWORDS))
        || !bodies.is_empty() && texts.iter().any(|text| has(text, FUNCTION_NAMES))
}

/// Whether the object has the stand-in anywhere but where `with_name` replaces it, or in local symbols.
pub(crate) fn shows_in(object: &Path) -> io::Result<bool> {
    let (bytes, stand_in) = (fs_err::read(object)?, stand_in());
    let file = object::File::parse(bytes.as_slice()).map_err(io::Error::other)?;
    let is_in_symbol = file.symbols().filter(|symbol| !symbol.is_local()).any(|symbol| {
        let name = symbol.name_bytes().unwrap_or_default();
        name.contains_str(MARK) && name != format!("PyInit_{stand_in}").as_bytes()
    });
    let whole = format!("{stand_in}\0");
    let is_in_data =
        file.sections().filter(|it| it.kind() != SectionKind::Metadata).any(|section| {
            let (name, data) =
                (section.name().unwrap_or_default(), section.data().unwrap_or_default());
            let is_whole_string = |at: usize| {
                let is_continued =
                    data[..at].last().is_some_and(|it| it.is_ascii_graphic() || *it == b' ');
                name.starts_with(".rodata")
                    && !is_continued
                    && data[at..].starts_with(whole.as_bytes())
            };
            // Debugging information has it too, but may be compressed.
            name.starts_with(".debug") && bytes.contains_str(&whole)
                || !data.find_iter(MARK).all(is_whole_string)
        });
    Ok(is_in_symbol || is_in_data)
}

/// The object, or if it has the stand-in, a copy at `copy` with the name.
pub(crate) fn with_name(object: &Path, name: &str, copy: PathBuf) -> io::Result<PathBuf> {
    let mut bytes = fs_err::read(object)?;
    let (stand_in, mut places) = (stand_in(), Vec::new());
    for section in object::File::parse(bytes.as_slice()).map_err(io::Error::other)?.sections() {
        let prefix = match section.name().unwrap_or_default() {
            ".strtab" => "PyInit_",
            name if name.starts_with(".rodata") => "",
            _ => continue,
        };
        let (start, _) = section.file_range().unwrap_or_default();
        let whole = format!("{prefix}{stand_in}\0");
        places.extend(
            section
                .data()
                .unwrap_or_default()
                .find_iter(&whole)
                .map(|at| start as usize + at + prefix.len()),
        );
    }
    for place in &places {
        bytes[*place..][..stand_in.len()].fill(0);
        bytes[*place..][..name.len()].copy_from_slice(name.as_bytes());
    }
    if places.is_empty() { Ok(object.into()) } else { fs_err::write(&copy, bytes).map(|()| copy) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_modules_definition_may_have_the_name() {
        assert!(!uses_name(b"PYBIND11_MODULE (\n TORCH_EXTENSION_NAME, m) {}"));
        for text in [
            "MY_PYBIND11_MODULE(TORCH_EXTENSION_NAME)",
            "#ifdef TORCH_EXTENSION_NAME",
            "TORCH_LIBRARY(TORCH_EXTENSION_NAME, m)",
        ] {
            assert!(uses_name(text.as_bytes()), "{text}");
        }
    }
}
