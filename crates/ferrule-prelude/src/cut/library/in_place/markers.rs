//! Rewrites the line markers in a run of cut headers. Most of its files have no code left.

use std::io::Write;

use bstr::ByteSlice;
use ferrule_cxx::directives::{Items, LineMarker};
use ferrule_cxx::lexer::words;

/// What stands for the source's path in line markers.
pub const SOURCE: &str = "/<ferrule source>";

/// A marker, its own line in the text, and the text up to the next one.
type Section<'a> = (LineMarker<'a>, &'a [u8], &'a [u8]);

/// The text without the files that have only blanks.
pub(super) fn without_empty_files(text: &[u8]) -> Vec<u8> {
    filtered(text, |code| !code.trim_ascii().is_empty())
}

/// Only what the text after this one needs beside a precompiled form of it: the markers of the files that it returns
/// from, and the pragmas about warnings.
pub(super) fn without_code(text: &[u8]) -> Vec<u8> {
    let pragmas =
        Items::new(text).directives().filter(|it| it.text.starts_with(b"#pragma GCC diagnostic"));
    [filtered(text, |_| false), bstr::concat(pragmas.flat_map(|it| [it.text, b"\n"]))].concat()
}

/// Whether a pragma for the layout or the target is still in force at the end. gcc's precompiled headers lose those.
pub fn leaves_a_setting(text: &[u8]) -> bool {
    let (mut depth, mut is_set) = (0, false);
    for pragma in text.find_iter("\n#pragma ").filter_map(|at| text[at + 1..].lines().next()) {
        match Vec::from_iter(words::all(pragma))[1..] {
            [b"pack", b"push", ..] | [b"GCC", b"push_options"] => depth += 1,
            [b"pack", b"pop", ..] | [b"GCC", b"pop_options"] => depth -= 1,
            [b"pack"] if depth == 0 => is_set = false,
            [b"pack" | b"scalar_storage_order", ..] | [b"GCC", b"target" | b"optimize", ..] => {
                is_set |= depth == 0;
            }
            _ => {}
        }
    }
    depth != 0 || is_set
}

/// The text as system headers, with no record of who includes whom.
pub fn flattened(text: &[u8]) -> Vec<u8> {
    let (start, sections) = sections(text);
    let mut result = start.to_vec();
    for (marker, _, code) in sections {
        write_marker(&LineMarker { is_system: true, ..marker }, &mut result);
        result.extend_from_slice(code);
    }
    result
}

/// Every line that stays keeps its place, and those of the includes that led to it.
fn filtered(text: &[u8], stays: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let (start, sections) = sections(text);
    // The files that have started and are not yet written: the place of each `#include`, and the file's first marker.
    let (mut result, mut unwritten, mut place) = (start.to_vec(), Vec::new(), None);
    let write_starts = |unwritten: &mut Vec<(Option<LineMarker>, &[u8])>, result: &mut Vec<u8>| {
        for (place, line) in unwritten.drain(..) {
            place.iter().for_each(|it| write_marker(it, result));
            result.extend_from_slice(line);
        }
    };
    for (marker, line, code) in sections {
        if marker.enters_file {
            unwritten.push((place, line));
        } else if marker.returns_to_file && unwritten.pop().is_none() {
            result.extend_from_slice(line);
        }
        if stays(code) {
            write_starts(&mut unwritten, &mut result);
            write_marker(&marker, &mut result);
            result.extend_from_slice(code.trim_ascii_end());
            result.push(b'\n');
        }
        place = Some(LineMarker { line: marker.line + code.find_iter("\n").count(), ..marker });
    }
    write_starts(&mut unwritten, &mut result);
    result
}

/// The text before the first marker, and the sections from there on.
fn sections(text: &[u8]) -> (&[u8], Vec<Section<'_>>) {
    let markers = Items::new(text).directives().filter_map(|it| Some((it.line_marker()?, it)));
    let (markers, mut end) = (Vec::from_iter(markers), text.len());
    let mut sections = Vec::from_iter(markers.into_iter().rev().map(|(marker, directive)| {
        let (line, code) = text[directive.start..end]
            .split_at((end - directive.start).min(directive.text.len() + 1));
        end = directive.start;
        (marker, line, code)
    }));
    sections.reverse();
    (&text[..end], sections)
}

/// It neither starts a file nor returns to one.
fn write_marker(marker: &LineMarker, result: &mut Vec<u8>) {
    let _ = write!(result, "# {} \"", marker.line);
    result.extend_from_slice(marker.file);
    result.extend_from_slice(if marker.is_system { b"\" 3\n" } else { b"\"\n" });
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str =
        "# 1 'a' 1|# 1 'empty' 1 3|  |# 2 'a' 2||# 1 'b' 1 3||R'(|# 1 |)';||# 4 'a' 2||";

    fn rewritten(change: fn(&[u8]) -> Vec<u8>) -> String {
        let result = change(TEXT.replace('|', "\n").replace('\'', "\"").as_bytes());
        result.to_str().unwrap().replace('\n', "|").replace('"', "'")
    }

    #[test]
    fn code_keeps_its_line_and_the_lines_of_its_includes() {
        let wanted = "# 1 'a' 1|# 3 'a'|# 1 'b' 1 3|# 1 'b' 3||R'(|# 1 |)';|# 4 'a' 2|";
        assert_eq!(rewritten(without_empty_files), wanted);
    }

    #[test]
    fn a_file_that_is_still_open_keeps_its_start() {
        assert_eq!(rewritten(without_code), "# 1 'a' 1|");
    }
}
