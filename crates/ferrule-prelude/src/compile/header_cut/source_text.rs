//! Finds the lines at which a source may be divided into a *start*, whose preprocessing is cached, and a *rest*.

use std::ops::Range;

use bstr::ByteSlice;
use ferrule_cxx::directives::{Item, Items};
use ferrule_cxx::includes::Lookup;
use ferrule_sys::argv;

/// The directives that mean the same in a copy of the text, and change nothing but macros.
const PLAIN_DIRECTIVES: &str = "define undef if ifdef ifndef elif else endif pragma error warning";

pub(super) struct SourceText {
    pub text: Vec<u8>,
    /// The ends of the possible starts, in order. Each follows an `#include`, or the `#endif` around one. No
    /// `#include` after the first has a macro for its name.
    pub ends: Vec<usize>,
    /// The bytes of each other `#include`, and what it seeks.
    pub includes: Vec<(Range<usize>, Lookup)>,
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
                    match (words.next()?, words.next()) {
                        ([b'<', name @ .., b'>'] | [b'"', name @ .., b'"'], None) => {
                            let quoted = directive.tokens().any(|it| it.text.starts_with(b"\""));
                            let lookup =
                                Lookup { name: argv::path(name), quoted, past_first: false };
                            includes.push((directive.start..directive.end(), lookup));
                        }
                        _ => ends.clear(),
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

    /// The text up to `end`. If it has only `#include <...>` lines, it lacks the blanks and the
    /// comments between them, so that files with different notices share it.
    pub fn meaning_of_start(&self, end: usize) -> Vec<u8> {
        let start = &self.text[..end];
        let lines = Items::new(start).map(|item| match item {
            Item::Directive(it) if it.tokens().next().is_some_and(|it| it.is("include")) => {
                Some(it.text).filter(|it| it.contains(&b'<') && !it.contains(&b'"'))
            }
            _ => None,
        });
        // `-Wcomment` has these to say.
        let opens = |it: &str| start.find_iter(it).count();
        let may_warn =
            opens("/*") > opens("*/") || start.contains(&b'\\') || start.contains_str("??");
        lines
            .collect::<Option<Vec<_>>>()
            .filter(|_| !may_warn)
            .map_or_else(|| start.into(), |it| bstr::join("\n", it))
    }

    /// The number of the line that starts at this offset.
    pub fn line_at(&self, offset: usize) -> usize {
        self.text[..offset].find_iter("\n").count() + 1
    }
}

/// Whether a header that compiles has surely passed a `#pragma once`. That is its first line, or the first in a
/// condition whose only other branch is an `#error`.
pub(super) fn is_read_once(header: &[u8]) -> bool {
    let lines = Items::new(header).map(|item| match item {
        Item::Directive(it) => Vec::from_iter(it.tokens().map(|it| it.text).take(2)),
        Item::Code(_) => Vec::new(),
    });
    let lines = Vec::from_iter(lines);
    let is = |at: usize, name: &str| {
        lines.get(at).and_then(|it| it.first()).is_some_and(|it| it.starts_with(name.as_bytes()))
    };
    let is_pragma = |at: usize| lines.get(at).is_some_and(|it| it == &[&b"pragma"[..], b"once"]);
    let mut depth = 0;
    let branch_end = (2..lines.len()).find(|&at| {
        depth += i32::from(is(at, "if")) - i32::from(is(at, "endif"));
        depth < 0 || depth == 0 && is(at, "el")
    });
    is_pragma(0)
        || is(0, "if")
            && is_pragma(1)
            && branch_end.is_some_and(|at| is(at, "else") && is(at + 1, "error"))
}

/// Whether a header has that pragma anywhere, in any form.
pub(super) fn may_be_read_once(header: &[u8]) -> bool {
    ferrule_cxx::lexer::tokens(header).any(|it| it.is("once") || it.is("\"once\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pragma_in_a_condition_counts_only_if_the_other_branch_fails() {
        let is_once = |rest: &str| {
            is_read_once(
                format!("#if A\n#pragma once\n#if B\n#else\n#endif\n{rest}#endif").as_bytes(),
            )
        };
        assert!(is_once("#else\n#error\n") && is_read_once(b"// a\n#pragma once"));
        assert!(!is_once("") && !is_once("#else\n") && !is_once("#elif C\n#else\n#error\n"));
    }

    #[test]
    fn only_a_start_of_includes_loses_its_comments() {
        let meaning =
            |text: &str| SourceText::of(text.into()).unwrap().meaning_of_start(text.len());
        assert_eq!(
            meaning("// a\n#include <b>\n\n/* c */\n#include <d>\n"),
            meaning("#include <b>\n#include <d>\n")
        );
        for line in ["#include \"a\"", "#define A 1", "int a;", "/* /* */"] {
            let text = format!("{line}\n#include <b>\n");
            assert_ne!(meaning(&format!("\n{text}")), meaning(&text), "{line}");
        }
    }

    #[test]
    fn a_start_ends_outside_conditions_and_after_every_computed_include() {
        let lines = |text: &str| {
            let source = SourceText::of(text.into())?;
            Some(Vec::from_iter(source.ends.iter().map(|it| source.line_at(*it))))
        };
        assert_eq!(
            lines("#include <a>\r\nint b;\n#if C\n#include <d>\n#endif\n"),
            Some(vec![2, 6])
        );
        assert_eq!(
            lines("#include <a>\n#include \"b\"\n#include <c> /*\n*/\n"),
            Some(vec![2, 3, 5])
        );
        assert_eq!(lines("#include <a>\n#include B\n"), Some(vec![3]));
        for text in
            ["#include <a>\n#line 7\n", "#include <a>\r", "#include <a>", "#if 1\n#include <a>\n"]
        {
            assert_eq!(lines(text), None, "{text}");
        }
    }
}
