//! Groups tokens into directives, and reads the line markers in a preprocessor's output.

use std::path::Path;

use crate::lexer::{self, Kind, Lexer, Token};
use crate::names::path;

#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// A token outside directives. It is never a blank, a newline or a comment.
    Code(Token<'a>),
    Directive(Directive<'a>),
}

#[derive(Clone, Copy, Debug)]
pub struct Directive<'a> {
    /// The offset of its `#`.
    pub start: usize,
    /// From the `#` up to, but not including, the newline that ends it.
    pub text: &'a [u8],
}

/// A line such as `# 12 "a.h" 1 3`, which says where the text after it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineMarker<'a> {
    /// The number of the line after the marker.
    pub line: usize,
    /// As the preprocessor spells it, without the quotes.
    pub file: &'a [u8],
    /// Flag 1: an `#include` of the file starts here.
    pub enters_file: bool,
    /// Flag 2: the text returns to the file from one that it included.
    pub returns_to_file: bool,
    /// Flag 3: the file is a system header.
    pub is_system: bool,
}

/// An iterator over the code and the directives of a text.
pub struct Items<'a> {
    text: &'a [u8],
    lexer: Lexer<'a>,
}

impl<'a> Items<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, lexer: Lexer::new(text) }
    }

    /// Leaves out the code.
    pub fn directives(self) -> impl Iterator<Item = Directive<'a>> {
        self.filter_map(|item| match item {
            Item::Directive(directive) => Some(directive),
            Item::Code(_) => None,
        })
    }

    #[inline(never)]
    fn finish_directive(&mut self, start: usize) -> Directive<'a> {
        let newline = self.lexer.find(|token| token.kind == Kind::Newline);
        Directive { start, text: &self.text[start..newline.map_or(self.text.len(), |it| it.start)] }
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Item<'a>> {
        let token = self.lexer.next_significant()?;
        Some(match token.kind {
            Kind::DirectiveStart => Item::Directive(self.finish_directive(token.start)),
            _ => Item::Code(token),
        })
    }
}

impl<'a> Directive<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Its tokens after the `#`, without blanks and comments. Their offsets count from the `#`.
    pub fn tokens(&self) -> impl Iterator<Item = Token<'a>> + use<'a> {
        lexer::tokens(self.text).skip(1)
    }

    pub fn line_marker(&self) -> Option<LineMarker<'a>> {
        let mut tokens = self.tokens();
        let line = tokens.next().filter(|line| line.kind == Kind::Number)?;
        let line = str::from_utf8(line.text).ok()?.parse::<u32>().ok()? as usize;
        let file = tokens.next().filter(|file| file.kind == Kind::String)?;
        let file = file.text.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        let mut marker =
            LineMarker { line, file, enters_file: false, returns_to_file: false, is_system: false };
        for flag in tokens {
            marker.enters_file |= flag.text == b"1";
            marker.returns_to_file |= flag.text == b"2";
            marker.is_system |= flag.text == b"3";
        }
        Some(marker)
    }
}

/// The preprocessed text, with each file for which `is_library` holds marked as a system header, as
/// if it had been found through `-isystem`.
pub fn with_system_headers(text: &[u8], is_library: impl Fn(&Path) -> bool) -> Vec<u8> {
    let (mut result, mut copied) = (Vec::with_capacity(text.len()), 0);
    let lacks_mark = |it: LineMarker| !it.is_system && is_library(&path(it.file));
    for marker in
        Items::new(text).directives().filter(|it| it.line_marker().is_some_and(lacks_mark))
    {
        result.extend_from_slice(&text[copied..marker.end()]);
        result.extend_from_slice(b" 3");
        copied = marker.end();
    }
    result.extend_from_slice(&text[copied..]);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directive_runs_through_splices_and_comments() {
        let text = b"a # b\n/* c\n*/ # define D \\\r\n 1 /* e\n*/ 2\r\nR\"(\n#f\n)\"\n#";
        let found: Vec<_> = Items::new(text).directives().map(|it| it.text).collect();
        assert_eq!(found, [&b"# define D \\\r\n 1 /* e\n*/ 2"[..], b"#"]);
    }

    #[test]
    fn a_line_marker_has_a_number_and_a_file() {
        let marker = |text: &'static [u8]| Items::new(text).directives().next()?.line_marker();
        assert_eq!(
            marker(br#"# 12 "a \"1\".h" 2 3 4"#),
            Some(LineMarker {
                line: 12,
                file: br#"a \"1\".h"#,
                enters_file: false,
                returns_to_file: true,
                is_system: true
            })
        );
        assert!(marker(b"# 1 \"a.h\" 1\r\n").unwrap().enters_file);
        for text in ["# 12", "# 12 \"a.h", "#pragma \"a.h\"", "# 12\n\"a.h\""] {
            assert_eq!(marker(text.as_bytes()), None, "{text}");
        }
    }
}
