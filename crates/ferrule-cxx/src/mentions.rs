//! Tells whether, and how, a source mentions a name.
//!
//! Comments and the literals in code do not count. Header names and the bodies of macros do. Each
//! check searches the bytes first, and lexes only if it finds
//! something.

use std::cell::OnceCell;
use std::ops::Range;

use memchr::memmem;

use crate::lexer::{self, Kind, Lexer, words};

/// The first of `marks` that the text has, such as `ops::` or `lib/ops`. One that starts with a
/// letter must start a word.
pub fn first_of<'a>(text: &[u8], marks: &[&'a str]) -> Option<&'a str> {
    let source = Source::new(text);
    marks.iter().copied().find(|mark| {
        let must_start_word = mark.starts_with(char::is_alphabetic);
        memmem::find_iter(text, mark)
            .any(|at| (!must_start_word || words::can_start_at(text, at)) && source.counts(at))
    })
}

/// Whether `name` stands anywhere but as the first argument of the macro `wanted`. It also counts
/// as a part of a longer name.
pub fn outside_first_argument(text: &[u8], name: &str, wanted: &str) -> bool {
    let (source, tokens) = (Source::new(text), OnceCell::new());
    // The usual spelling, `wanted(name`, is recognised without lexing.
    let follows_directly = |at: usize| {
        text[..at].strip_suffix(b"(").is_some_and(|it| words::last(it) == wanted.as_bytes())
    };
    let is_first_argument = |at: usize| {
        let tokens: &Vec<_> = tokens.get_or_init(|| lexer::tokens(text).collect());
        tokens.binary_search_by_key(&at, |token| token.start).is_ok_and(
            |index| matches!(tokens[..index], [.., callee, open] if callee.is(wanted) && open.is("(")),
        )
    };
    memmem::find_iter(text, name)
        .any(|at| !follows_directly(at) && source.counts(at) && !is_first_argument(at))
}

/// A text that is lexed only when the first match in it has to be judged.
struct Source<'a> {
    text: &'a [u8],
    ignored: OnceCell<Vec<Range<usize>>>,
}

impl<'a> Source<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { text, ignored: OnceCell::new() }
    }

    /// Whether a match at this offset is a mention.
    fn counts(&self, at: usize) -> bool {
        let ignored = self.ignored.get_or_init(|| ignored_ranges(self.text));
        let next = ignored.partition_point(|range| range.end <= at);
        !ignored.get(next).is_some_and(|range| range.contains(&at))
    }
}

/// The comments, and the literals outside directives. Raw strings still count, as C89 has none.
///
/// Nothing is ignored in a text that the lexer may misread. A single line may be a command line,
/// where `//` is part of a path. An unterminated token may mean that the text is a slice of a file,
/// and starts inside a literal.
fn ignored_ranges(text: &[u8]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    if !text.contains(&b'\n') {
        return ranges;
    }
    for token in Lexer::new(text) {
        match token.kind {
            Kind::LineComment | Kind::BlockComment => ranges.push(token.range()),
            Kind::String | Kind::Character if !token.in_directive => ranges.push(token.range()),
            Kind::Unterminated => return Vec::new(),
            _ => {}
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_modules_definition_may_have_the_name() {
        assert!(!outside_first_argument(
            b"PYBIND11_MODULE (\n TORCH_EXTENSION_NAME, m) {}",
            "TORCH_EXTENSION_NAME",
            "PYBIND11_MODULE"
        ));
        for text in [
            "MY_PYBIND11_MODULE(TORCH_EXTENSION_NAME)",
            "#ifdef TORCH_EXTENSION_NAME",
            "TORCH_LIBRARY(TORCH_EXTENSION_NAME, m)",
        ] {
            assert!(
                outside_first_argument(text.as_bytes(), "TORCH_EXTENSION_NAME", "PYBIND11_MODULE"),
                "{text}"
            );
        }
    }

    #[test]
    fn comments_and_literals_are_no_mentions() {
        let text =
            b"// NAME nn::\nMODULE(/* a */ NAME, m) { f(\"NAME nn:: __func__\"); /* class */ }";
        assert_eq!(first_of(text, &["nn::"]), None);
        assert!(!outside_first_argument(text, "NAME", "MODULE"));
        assert!(outside_first_argument(b"// MODULE(\nNAME", "NAME", "MODULE"));
    }

    #[test]
    fn directives_command_lines_and_slices_are_searched() {
        for text in [
            "#include <lib/nn.h>\n",
            "#include \"lib/nn.h\"\n",
            "#define HEADER \\\n \"lib/nn.h\"\n",
            "cc -I/a//b -I/o'neil -include lib/nn.h -I/o'neil",
            "end of a string\"; lib/nn; f(\"a\");\n",
            "a;\n/* lib/nn",
        ] {
            assert_eq!(first_of(text.as_bytes(), &["ib/", "lib/nn"]), Some("lib/nn"), "{text}");
            assert!(outside_first_argument(text.as_bytes(), "nn", "MODULE"), "{text}");
        }
    }
}
