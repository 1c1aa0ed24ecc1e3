//! Finds the definitions of functions in preprocessed C++, by the shapes of their heads alone.
//!
//! It passes over whatever it is not sure of, such as a function with a trailing return type.

use std::ops::Range;

use bstr::ByteSlice;

/// What follows these in brackets is no list of parameters.
pub(crate) const ATTRIBUTES: &[&str] =
    &["__attribute__", "__attribute", "alignas", "__declspec", "decltype"];
const QUALIFIERS: &[&str] = &["const", "noexcept", "override", "final", "&"];
/// In a shape, these stand for a pair with all that is inside.
const BRACKETS: &[u8] = b"()";
const BRACES: &[u8] = b"{}";

pub(crate) struct Definition<'a> {
    /// The tokens before the body.
    head: &'a [&'a [u8]],
    /// As the preprocessor spells it.
    pub file: &'a [u8],
    /// It is a template, or a member of one.
    pub is_generic: bool,
    /// What is between the braces.
    pub body: Range<usize>,
}

impl Definition<'_> {
    pub fn has(&self, word: &str) -> bool {
        has(self.head, word)
    }

    pub fn has_attribute(&self, name: &str) -> bool {
        let tokens = ["(", "(", name, ")", ")"].map(str::as_bytes);
        self.head.windows(tokens.len()).any(|found| found == tokens)
    }
}

/// Visits them in order, until the text ends or makes no sense.
pub(crate) fn visit(text: &[u8], mut visitor: impl FnMut(Definition)) -> Option<()> {
    let mut tokens = Tokens { text, at: 0, file: b"" };
    // The shape is the head without its attributes, and without what is inside brackets.
    let (mut head, mut shape) = (Vec::<&[u8]>::new(), Vec::<&[u8]>::new());
    let mut scopes = Vec::<bool>::new();
    loop {
        let token = tokens.next()?;
        // Braces before a word were a body. Others were a part of the head, as in `S() : a{1}, b(2)`.
        if shape.last() == Some(&BRACES) && is_word(token) && !has(&shape, "requires") {
            (head, shape) = Default::default();
        }
        let is_generic = || has(&shape, "template") || scopes.contains(&true);
        match token {
            b";" => {}
            b"}" => scopes.pop().map(drop)?,
            b"{" if opens_scope(&shape) => scopes.push(is_generic()),
            b"{" => {
                let (start, file) = (tokens.at, tokens.file);
                tokens.close(BRACES, |_| {})?;
                let mut ending = shape.iter().rev().skip_while(|it| is_among(it, QUALIFIERS));
                if ending.next() != Some(&BRACKETS) || has(&shape, "requires") {
                    shape.push(BRACES);
                    continue;
                }
                if !shape.contains(&BRACES) {
                    let body = start..tokens.at - 1;
                    visitor(Definition { head: &head, file, is_generic: is_generic(), body });
                }
            }
            b"(" => {
                head.push(token);
                tokens.close(BRACKETS, |inner| head.push(inner))?;
                if shape.pop_if(|last| is_among(last, ATTRIBUTES)).is_none() {
                    shape.push(BRACKETS);
                }
                continue;
            }
            _ => {
                head.push(token);
                shape.push(token);
                continue;
            }
        }
        head.clear();
        shape.clear();
    }
}

fn opens_scope(shape: &[&[u8]]) -> bool {
    let is_class = ["struct", "class", "union"].iter().any(|it| has(shape, it));
    let is_other = ["()", "{}", "=", "enum", "requires"].iter().any(|it| has(shape, it));
    let is_linkage = matches!(shape, [b"extern", [b'"', ..]]);
    is_linkage || (is_class || has(shape, "namespace")) && !is_other
}

fn has(tokens: &[&[u8]], word: &str) -> bool {
    tokens.contains(&word.as_bytes())
}

pub(crate) fn is_among(token: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| word.as_bytes() == token)
}

pub(crate) fn is_word(token: &[u8]) -> bool {
    token
        .first()
        .is_some_and(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 128..))
}

/// The file that a line such as `# 12 "a.h" 3` names.
pub(crate) fn marked_file(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"# ").filter(|rest| rest.first().is_some_and(u8::is_ascii_digit))?;
    line.get(line.find_byte(b'"')? + 1..line.rfind_byte(b'"')?)
}

pub(crate) fn tokens(text: &[u8]) -> Vec<&[u8]> {
    Tokens { text, at: 0, file: b"" }.collect()
}

pub(crate) fn tokens_and_directives(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let rest = text.trim_ascii_start();
        let token;
        (token, text) = rest.split_at(token_length(rest).unwrap_or(rest.len()));
        Some(token).filter(|it| !it.is_empty())
    })
}

/// Words, literals and single marks. Directives are passed over.
struct Tokens<'a> {
    text: &'a [u8],
    at: usize,
    file: &'a [u8],
}

impl<'a> Tokens<'a> {
    /// Goes on to the partner of the opening mark that has just been read.
    fn close(&mut self, pair: &[u8], mut inspect: impl FnMut(&'a [u8])) -> Option<()> {
        let mut depth = 1;
        while depth > 0 {
            let token = self.next().inspect(|token| inspect(token))?;
            depth += i32::from(token == &pair[..1]) - i32::from(token == &pair[1..]);
        }
        Some(())
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let rest = self.text[self.at..].trim_ascii_start();
            self.at = self.text.len() - rest.len();
            let token = &rest[..token_length(rest)?];
            self.at += token.len();
            if !token.starts_with(b"#") {
                return Some(token);
            }
            self.file = marked_file(token).unwrap_or(self.file);
        }
    }
}

fn token_length(text: &[u8]) -> Option<usize> {
    let first = *text.first()?;
    if first == b'#' {
        return text.lines().next().map(<[u8]>::len);
    }
    if matches!(first, b'"' | b'\'') {
        let mut is_escaped = false;
        let end = text[1..].iter().position(|&byte| {
            let was_escaped = std::mem::replace(&mut is_escaped, false);
            is_escaped = !was_escaped && byte == b'\\';
            !was_escaped && byte == first
        });
        return Some(end? + 2);
    }
    let is_part = |byte: &&u8| is_word(&[**byte]) || first.is_ascii_digit() && **byte == b'\'';
    let (word, rest) = text.split_at(text.iter().take_while(is_part).count());
    if let (b"R" | b"LR" | b"uR" | b"UR" | b"u8R", [b'"', inner @ ..]) = (word, rest) {
        let end = [b")", inner.split_once_str("(")?.0, b"\""].concat();
        return Some(text.find(&end)? + end.len());
    }
    Some(word.len().max(1))
}
