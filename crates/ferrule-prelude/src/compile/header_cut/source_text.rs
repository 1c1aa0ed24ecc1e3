//! Finds the lines at which a source may be divided into a *start*, whose preprocessing is cached, and a *rest*.

use std::ops::Range;
use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_cxx::directives::{Item, Items};
use ferrule_sys::argv;

/// The directives that mean the same in a copy of the text, and change nothing but macros.
const PLAIN_DIRECTIVES: &str = "define undef if ifdef ifndef elif else endif pragma error warning";

pub(super) struct SourceText {
    pub text: Vec<u8>,
    /// The ends of the possible starts, in order. Each follows an `#include`, or the `#endif` around one. No
    /// `#include` after the first seeks a file beside the source.
    pub ends: Vec<usize>,
    /// The bytes of each `#include <name>`, and the name.
    pub includes: Vec<(Range<usize>, PathBuf)>,
}

impl SourceText {
    /// `None` for a text that only the preprocessor can be trusted with.
    pub fn of(text: Vec<u8>) -> Option<Self> {
        let has_lone_return = text.find_iter("\r").any(|at| text.get(at + 1) != Some(&b'\n'));
        (!has_lone_return && !text.contains_str("%:") && !text.contains_str("??=")).then_some(())?;
        let (mut ends, mut includes, mut depth, mut is_due) = (Vec::new(), Vec::new(), 0, false);
        for directive in Items::new(&text).directives() {
            let mut words = directive.tokens().map(|it| it.text);
            match words.next().unwrap_or(b"pragma") {
                b"include" => {
                    match words.next()?.strip_prefix(b"<").and_then(|it| it.strip_suffix(b">")) {
                        Some(name) => {
                            includes.push((directive.start..directive.end(), argv::path(name)))
                        }
                        None => ends.clear(),
                    }
                    is_due = true;
                }
                b"if" | b"ifdef" | b"ifndef" => depth += 1,
                b"endif" => depth -= 1,
                name if PLAIN_DIRECTIVES.split(' ').any(|it| it.as_bytes() == name) => {}
                _ => return None,
            }
            if depth == 0 && std::mem::take(&mut is_due) {
                ends.push(directive.end() + text[directive.end()..].find_byte(b'\n')? + 1);
            }
        }
        (depth == 0).then_some(Self { text, ends, includes })
    }

    /// The number of the line that starts at this offset.
    pub fn line_at(&self, offset: usize) -> usize {
        self.text[..offset].find_iter("\n").count() + 1
    }
}

/// Whether a header starts with `#pragma once`.
pub(super) fn is_read_once(header: &[u8]) -> bool {
    matches!(Items::new(header).next(), Some(Item::Directive(it))
        if it.tokens().map(|it| it.text).eq([&b"pragma"[..], b"once"]))
}

/// Whether a header has that pragma anywhere, in any form.
pub(super) fn may_be_read_once(header: &[u8]) -> bool {
    ferrule_cxx::lexer::tokens(header).any(|it| it.is("once") || it.is("\"once\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_ends_outside_conditions_and_after_every_quoted_include() {
        let lines = |text: &str| {
            let source = SourceText::of(text.into())?;
            Some(Vec::from_iter(source.ends.iter().map(|it| source.line_at(*it))))
        };
        assert_eq!(
            lines("#include <a>\r\nint b;\n#if C\n#include <d>\n#endif\n"),
            Some(vec![2, 6])
        );
        assert_eq!(lines("#include <a>\n#include \"b\"\n#include <c> /*\n*/\n"), Some(vec![3, 5]));
        assert_eq!(lines("#include <a>\n#include B\n"), Some(vec![3]));
        for text in
            ["#include <a>\n#line 7\n", "#include <a>\r", "#include <a>", "#if 1\n#include <a>\n"]
        {
            assert_eq!(lines(text), None, "{text}");
        }
    }
}
