//! Splits C, C++ and CUDA text into preprocessing tokens.
//!
//! The text is bytes, in UTF-8, Latin-1 or any other encoding that agrees with ASCII. Lexing never
//! fails, and every byte is in exactly one token, so a rewriter can copy what it does not change.
//! Macros are not expanded and conditions are not evaluated. Trigraphs and digraphs are not known.
//!
//! ```
//! use ferrule_cxx::lexer::{Kind, tokens};
//!
//! let found: Vec<_> = tokens(b"f(1'000) // call").map(|it| (it.kind, it.range())).collect();
//! assert_eq!(found[2], (Kind::Number, 2..7));
//! assert_eq!(found.len(), 4);
//! ```

pub mod splices;
pub mod words;

use std::borrow::Cow;
use std::ops::Range;

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The directives whose operand is a header name.
pub(crate) const INCLUDE_DIRECTIVES: &[&[u8]] = &[b"include", b"include_next", b"import", b"embed"];
const INCLUDE_TESTS: &[&[u8]] = &[b"__has_include", b"__has_include_next", b"__has_embed"];
const LONGEST_RAW_DELIMITER: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A name or a keyword. It may hold `$`, bytes outside ASCII, and escapes such as `\u00e9`.
    Identifier,
    /// A preprocessing number, such as `1'000`, `0x1p-3f` or `12_km`.
    Number,
    /// A string with its prefix, such as `u8"a"`. A suffix is an identifier of its own.
    String,
    /// Such as `R"x(a)x"`. If it is never closed, it is read as C89 does: `R`, then a string.
    RawString,
    /// A character literal with its prefix.
    Character,
    /// `<a.h>` or `"a.h"`, after `#include` and the like, or in `__has_include(...)`.
    HeaderName,
    /// Any other single byte. `::` is two tokens and `<<<` is three, because only a parser can tell
    /// what `>>` means. Compare their ranges to see whether they touch.
    Punctuator,
    /// The `#` that starts a directive or a line marker.
    DirectiveStart,
    /// A literal without its closing quote, up to the end of its line. Or a `/*` comment without
    /// its `*/`, up to the end of the text.
    Unterminated,
    /// Spaces, tabs and line splices between tokens, or a byte order mark.
    Blank,
    /// `\n`, `\r\n` or `\r`.
    Newline,
    /// It does not include the newline.
    LineComment,
    BlockComment,
}

impl Kind {
    /// Whether it only separates other tokens: a blank, a newline or a comment.
    pub fn is_trivia(self) -> bool {
        matches!(self, Self::Blank | Self::Newline | Self::LineComment | Self::BlockComment)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: Kind,
    /// The offset of its first byte.
    pub start: usize,
    /// Its bytes as they are written, with any line splices.
    pub text: &'a [u8],
    /// True from a directive's `#` up to, but not including, the newline that ends it.
    pub in_directive: bool,
}

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }

    /// Its bytes as the compiler reads them: without line splices, except in a raw string's quotes.
    pub fn spelling(&self) -> Cow<'a, [u8]> {
        if self.kind != Kind::RawString {
            return splices::remove(self.text);
        }
        let (prefix, quoted) = self.text.split_at(memchr::memchr(b'"', self.text).unwrap_or(0));
        match splices::remove(prefix) {
            Cow::Borrowed(_) => Cow::Borrowed(self.text),
            Cow::Owned(prefix) => Cow::Owned([&prefix, quoted].concat()),
        }
    }

    /// Whether it is spelled `spelling`.
    pub fn is(&self, spelling: &str) -> bool {
        *self.spelling() == *spelling.as_bytes()
    }
}

/// The tokens of the text, without blanks, newlines and comments.
pub fn tokens(text: &[u8]) -> impl Iterator<Item = Token<'_>> + Clone {
    let mut lexer = Lexer::new(text);
    std::iter::from_fn(move || lexer.next_significant())
}

/// Whether the text starts with an identifier. This tells a token's kind where only its bytes are
/// kept.
pub fn starts_with_identifier(text: &[u8]) -> bool {
    Lexer::within_line(text, 0).next().is_some_and(|token| token.kind == Kind::Identifier)
}

/// The text after the blanks, line splices and block comments that it starts with.
pub(crate) fn skip_blanks(text: &[u8]) -> &[u8] {
    let lexer = Lexer::within_line(text, 0);
    let mut at = lexer.end_of_blank(0);
    while text.get(at) == Some(&b'/')
        && let (Kind::BlockComment, end) = lexer.kind_and_end(at, b'/')
    {
        at = lexer.end_of_blank(end);
    }
    &text[at..]
}

/// The header name that the text starts with, with its quotes or angle brackets.
pub(crate) fn header_name(text: &[u8]) -> Option<&[u8]> {
    Some(&text[..Lexer::within_line(text, 0).end_of_header_name(0)?])
}

/// An iterator over all the tokens of a text, with its blanks, newlines and comments.
#[derive(Clone, Debug)]
pub struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
    state: State,
}

/// What the earlier tokens of a line mean for the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Only blanks and comments have come, so a `#` starts a directive.
    LineStart,
    Code,
    BeforeDirectiveName,
    /// `__has_include` has come, and its `(` has not.
    AfterIncludeTest,
    BeforeHeaderName,
    Directive,
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    // Inlining this into each caller's loop keeps the token in registers.
    #[inline(always)]
    fn next(&mut self) -> Option<Token<'a>> {
        let start = self.at;
        let (kind, end) = self.kind_and_end(start, *self.text.get(start)?);
        let text = &self.text[start..end];
        self.at = end;
        self.state = match (kind, self.state) {
            (Kind::Newline, _) => State::LineStart,
            (Kind::DirectiveStart, _) => State::BeforeDirectiveName,
            (Kind::Blank | Kind::LineComment | Kind::BlockComment, state) => state,
            (_, State::LineStart | State::Code) => State::Code,
            (_, state) => state.in_directive_after(kind, text),
        };
        let in_directive = !matches!(self.state, State::LineStart | State::Code);
        Some(Token { kind, start, text, in_directive })
    }
}

impl State {
    fn in_directive_after(self, kind: Kind, text: &[u8]) -> Self {
        let is_among =
            |names: &[&[u8]]| kind == Kind::Identifier && names.contains(&&*splices::remove(text));
        match self {
            Self::BeforeDirectiveName if is_among(INCLUDE_DIRECTIVES) => Self::BeforeHeaderName,
            Self::AfterIncludeTest if text == b"(" => Self::BeforeHeaderName,
            _ if text.starts_with(b"_") && is_among(INCLUDE_TESTS) => Self::AfterIncludeTest,
            _ => Self::Directive,
        }
    }
}

impl<'a> Lexer<'a> {
    /// Starts at the beginning of the text, which is taken to be the beginning of a line.
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, state: State::LineStart }
    }

    /// Starts at the offset `at`, which is taken to be between two tokens of a line of code.
    pub fn within_line(text: &'a [u8], at: usize) -> Self {
        Self { text, at, state: State::Code }
    }

    /// The next token that is not a blank, a newline or a comment.
    #[inline(always)]
    pub fn next_significant(&mut self) -> Option<Token<'a>> {
        loop {
            // Spaces and newlines are so common that it pays not to make tokens of them.
            match self.text.get(self.at)? {
                b' ' => self.at += 1,
                b'\n' => (self.at, self.state) = (self.at + 1, State::LineStart),
                _ => match self.next()? {
                    token if token.kind.is_trivia() => {}
                    token => return Some(token),
                },
            }
        }
    }

    #[inline(always)]
    fn kind_and_end(&self, start: usize, first: u8) -> (Kind, usize) {
        let next = start + 1;
        let punctuator = (Kind::Punctuator, next);
        match first {
            b' ' | b'\t' | b'\x0b' | b'\x0c' => (Kind::Blank, self.end_of_blank(next)),
            b'\r' if self.text.get(next) == Some(&b'\n') => (Kind::Newline, next + 1),
            b'\r' | b'\n' => (Kind::Newline, next),
            0xef if start == 0
                && self.state == State::LineStart
                && self.text.starts_with(BYTE_ORDER_MARK) =>
            {
                (Kind::Blank, BYTE_ORDER_MARK.len())
            }
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | 128.. => self.identifier_or_literal(start),
            b'0'..=b'9' => (Kind::Number, self.end_of_number(start)),
            b'.' if matches!(self.read(next), Some((b'0'..=b'9', _))) => {
                (Kind::Number, self.end_of_number(start))
            }
            b'<' | b'"' if self.state == State::BeforeHeaderName => {
                match self.end_of_header_name(start) {
                    Some(end) => (Kind::HeaderName, end),
                    None if first == b'<' => punctuator,
                    None => self.literal(next, first),
                }
            }
            b'"' | b'\'' => self.literal(next, first),
            b'/' => match self.read(next) {
                Some((b'/', inside)) => (Kind::LineComment, self.end_of_line(inside)),
                Some((b'*', inside)) => self.block_comment(inside),
                _ => punctuator,
            },
            b'#' if self.state == State::LineStart => (Kind::DirectiveStart, next),
            b'\\' if splices::skip(self.text, start) > start => {
                (Kind::Blank, self.end_of_blank(start))
            }
            b'\\' if self.is_character_name(next) => self.identifier_or_literal(start),
            _ => punctuator,
        }
    }

    /// The first byte from `at` on that is not in a line splice, and the offset after it.
    #[inline]
    fn read(&self, at: usize) -> Option<(u8, usize)> {
        let at = splices::skip(self.text, at);
        Some((*self.text.get(at)?, at + 1))
    }

    #[inline(always)]
    fn end_of_blank(&self, mut at: usize) -> usize {
        loop {
            match self.text.get(at) {
                Some(b' ' | b'\t' | b'\x0b' | b'\x0c') => at += 1,
                Some(b'\\') if splices::skip(self.text, at) > at => {
                    at = splices::skip(self.text, at)
                }
                _ => return at,
            }
        }
    }

    fn end_of_line(&self, at: usize) -> usize {
        memchr::memchr2_iter(b'\n', b'\r', &self.text[at..])
            .map(|offset| at + offset)
            .find(|&end| !splices::is_spliced(self.text, end))
            .unwrap_or(self.text.len())
    }

    fn block_comment(&self, inside: usize) -> (Kind, usize) {
        memchr::memchr_iter(b'*', &self.text[inside..])
            .find_map(|star| self.read(inside + star + 1).filter(|(byte, _)| *byte == b'/'))
            .map_or((Kind::Unterminated, self.text.len()), |(_, end)| (Kind::BlockComment, end))
    }

    #[inline(always)]
    fn identifier_or_literal(&self, start: usize) -> (Kind, usize) {
        let end = self.end_of_identifier_bytes(start);
        match self.text.get(end) {
            Some(b'\\' | b'"' | b'\'') => self.unusual_identifier_or_literal(start, end),
            _ => (Kind::Identifier, end),
        }
    }

    #[inline(always)]
    fn end_of_identifier_bytes(&self, mut at: usize) -> usize {
        // Testing eight bytes at once avoids a mispredicted branch at the end of each identifier.
        while let Some(chunk) = self.text[at..].first_chunk::<8>() {
            let bits = chunk
                .iter()
                .rev()
                .fold(0, |bits, &it| bits * 2 + u32::from(is_identifier_byte(it)));
            if bits != 0xff {
                return at + bits.trailing_ones() as usize;
            }
            at += 8;
        }
        at + self.text[at..].iter().take_while(|&&byte| is_identifier_byte(byte)).count()
    }

    /// Goes on from `end` through splices and escapes, and into a literal if this is its prefix.
    #[cold]
    fn unusual_identifier_or_literal(&self, start: usize, mut end: usize) -> (Kind, usize) {
        while let Some((byte, next)) = self.read(end)
            && (is_identifier_byte(byte) || byte == b'\\' && self.is_character_name(next))
        {
            end = self.end_of_identifier_bytes(next);
        }
        match (&*splices::remove(&self.text[start..end]), self.read(end)) {
            (b"L" | b"u" | b"U" | b"u8", Some((quote @ (b'"' | b'\''), inside))) => {
                self.literal(inside, quote)
            }
            (b"R" | b"LR" | b"uR" | b"UR" | b"u8R", Some((b'"', inside))) => self
                .end_of_raw_string(inside)
                .map_or((Kind::Identifier, end), |end| (Kind::RawString, end)),
            _ => (Kind::Identifier, end),
        }
    }

    /// Whether the backslash before `at` starts a universal character name, such as `\u00e9`.
    fn is_character_name(&self, at: usize) -> bool {
        matches!(self.read(at), Some((b'u' | b'U', digits))
            if self.read(digits).is_some_and(|(digit, _)| digit.is_ascii_hexdigit()))
    }

    fn end_of_number(&self, mut at: usize) -> usize {
        let mut previous = 0;
        while let Some((byte, next)) = self.read(at) {
            let is_part = match byte {
                b'+' | b'-' => matches!(previous, b'e' | b'E' | b'p' | b'P'),
                b'\'' => self.read(next).is_some_and(|(it, _)| it.is_ascii_alphanumeric()),
                _ => byte == b'.' || is_identifier_byte(byte),
            };
            if !is_part {
                break;
            }
            (previous, at) = (byte, next);
        }
        at
    }

    /// A string or a character literal, from `at` after its opening quote.
    fn literal(&self, mut at: usize, quote: u8) -> (Kind, usize) {
        loop {
            let rest = &self.text[at..];
            let length = memchr::memchr3(quote, b'\\', b'\n', rest).unwrap_or(rest.len());
            at += memchr::memchr(b'\r', &rest[..length]).unwrap_or(length);
            at = match self.read(at) {
                Some((byte, end)) if byte == quote => {
                    return (if quote == b'"' { Kind::String } else { Kind::Character }, end);
                }
                Some((b'\r' | b'\n', next)) => return (Kind::Unterminated, next - 1),
                None => return (Kind::Unterminated, self.text.len()),
                Some((b'\\', next)) => match self.read(next) {
                    Some((b'\r' | b'\n', _)) | None => next,
                    Some((_, after_escape)) => after_escape,
                },
                Some((_, next)) => next,
            };
        }
    }

    /// Splices and escapes have no effect from `inside`, after the opening quote, to the end.
    fn end_of_raw_string(&self, inside: usize) -> Option<usize> {
        let rest = &self.text[inside..];
        let open = rest.iter().take(LONGEST_RAW_DELIMITER + 1).position(|&byte| byte == b'(')?;
        let delimiter = &rest[..open];
        if delimiter.iter().any(|byte| !byte.is_ascii_graphic() || b")\\".contains(byte)) {
            return None;
        }
        let closing = [b")", delimiter, b"\""].concat();
        Some(inside + memchr::memmem::find(rest, &closing)? + closing.len())
    }

    /// A header name has no escapes and no comments, so `<a//b>` and `"a\"` are whole.
    fn end_of_header_name(&self, start: usize) -> Option<usize> {
        let (inside, close) = match self.text.get(start)? {
            b'<' => (start + 1, b'>'),
            b'"' => (start + 1, b'"'),
            _ => return None,
        };
        let end = memchr::memchr2_iter(close, b'\n', &self.text[inside..])
            .map(|offset| inside + offset)
            .find(|&at| self.text[at] == close || !splices::is_spliced(self.text, at))?;
        (self.text[end] == close).then_some(end + 1)
    }
}

#[inline(always)]
fn is_identifier_byte(byte: u8) -> bool {
    // A table is faster than comparisons, and most of a text's bytes come through here.
    static TABLE: [bool; 256] = {
        let (mut table, mut byte) = ([true; 256], 0_u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$');
            byte += 1;
        }
        table
    };
    TABLE[usize::from(byte)]
}
