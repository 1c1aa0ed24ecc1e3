//! Finds the header lookups that a file may cause.
//!
//! Conditions are not evaluated and comments are not skipped, so this finds too many. That is safe:
//! a surplus lookup only adds facts. A missed one is caught by the compiler's own list of files.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use memchr::memmem;

use crate::words;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lookup {
    pub name: PathBuf,
    /// `"name"`, which is first sought beside the file that asks.
    pub quoted: bool,
    /// `#include_next` and the like, which may pass over a match.
    pub past_first: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Scan {
    pub lookups: Vec<Lookup>,
    /// There is an `#include` whose name is not written out.
    pub computes_include: bool,
    /// The macros in tests such as `__has_include(MACRO)`.
    pub tested_macros: Vec<Vec<u8>>,
    /// The quoted tests in the bodies of macros.
    pub roaming: Vec<Lookup>,
    /// The macros that put a header's name together from their arguments, and test it.
    pub test_builders: Vec<Vec<u8>>,
    /// The assembler is told to read a file, which no dependency list will show.
    pub assembler_reads: bool,
}

pub(crate) fn scan(text: &[u8]) -> Scan {
    let mut scan = Scan { assembler_reads: assembler_reads(text), ..Scan::default() };
    for (directive, rest) in directives(text) {
        match directive {
            b"include" | b"include_next" | b"import" | b"embed" => {
                match header_name(rest, directive == b"include_next") {
                    Some(lookup) => scan.lookups.push(lookup),
                    None => scan.computes_include = true,
                }
            }
            b"if" | b"elif" => scan.add_tests(&logical_line(rest), None),
            b"define" => {
                let line = logical_line(rest);
                let (name, after_name) = identifier(&line);
                let parameters =
                    after_name.strip_prefix(b"(").and_then(|list| list.split_once_str(")"));
                let (parameters, body) = parameters.unwrap_or((b"", after_name));
                scan.add_tests(body, Some(Macro { name, parameters }));
            }
            _ => {}
        }
    }
    scan
}

#[derive(Clone, Copy)]
struct Macro<'a> {
    name: &'a [u8],
    parameters: &'a [u8],
}

impl Macro<'_> {
    fn takes(&self, word: &[u8]) -> bool {
        word == b"__VA_ARGS__" || identifiers(self.parameters).any(|parameter| parameter == word)
    }
}

impl Scan {
    /// Libraries wrap `__has_include` in macros of their own, so any call on a header name counts.
    fn add_tests(&mut self, line: &[u8], within: Option<Macro>) {
        let is_parameter = |word: &[u8]| within.is_some_and(|it| it.takes(word));
        for open in memchr::memchr_iter(b'(', line) {
            let before = line[..open].trim_ascii_end();
            let callee = before.rsplit(|byte| !is_identifier(byte)).next().unwrap_or_default();
            let callee = callee.to_ascii_lowercase();
            let is_test = callee.contains_str("has_include") || callee.contains_str("has_embed");
            let argument = skip_blank(&line[open + 1..]);
            let builder = within.map(|it| it.name.to_vec());
            match header_name(argument, true) {
                // In a macro's body, a string in brackets is nearly always a message.
                Some(lookup) if lookup.quoted && within.is_some() => {
                    self.roaming.extend(is_test.then_some(lookup));
                }
                Some(lookup) => {
                    let name = lookup.name.as_os_str().as_encoded_bytes();
                    if is_test && identifiers(name).any(is_parameter) {
                        self.test_builders.extend(builder);
                    }
                    self.lookups.push(lookup);
                }
                None if is_test => match identifier(argument) {
                    (b"", [b'#', ..]) => self.test_builders.extend(builder),
                    (b"", _) => {}
                    (name, _) if !is_parameter(name) => self.tested_macros.push(name.into()),
                    (_, rest) if skip_blank(rest).starts_with(b")") => {}
                    _ => self.test_builders.extend(builder),
                },
                None => {}
            }
        }
    }
}

/// Whether `name` stands anywhere but in its own definitions.
pub(crate) fn uses_macro(text: &[u8], name: &[u8]) -> bool {
    text.contains_str(name)
        && identifiers(text).filter(|word| *word == name).count() > definitions(text, name).count()
}

/// Each definition of the macro `name`: the header that it spells, or `None` for anything else.
pub(crate) fn definitions<'a>(
    text: &'a [u8],
    name: &'a [u8],
) -> impl Iterator<Item = Option<Lookup>> + 'a {
    let defined = directives(text)
        .filter(|(directive, _)| *directive == b"define")
        .map(|(_, rest)| identifier(rest));
    defined
        .filter(move |(found, _)| *found == name)
        .map(|(_, value)| header_name(skip_blank(value), true))
}

/// The header in `#include <header>`, if only comments come before that line.
pub fn first_include(text: &[u8]) -> Option<&str> {
    let mut rest = words::without_bom(text);
    loop {
        rest = skip_blank(rest.trim_ascii_start());
        match rest {
            [b'/', b'/', ..] => rest = &rest[logical_line_length(rest)..],
            [b'\r' | b'\n', tail @ ..] => rest = tail,
            _ => break,
        }
    }
    let (directive, rest) = identifier(skip_blank(rest.strip_prefix(b"#")?));
    let (name, _) = skip_blank(rest).strip_prefix(b"<")?.split_once_str(">")?;
    name.to_str().ok().filter(|_| directive == b"include")
}

/// Where the text, if it stood in `folder`, might seek headers beside itself. `None` if anywhere.
pub fn sought_beside(text: &[u8], folder: &Path) -> Option<Vec<PathBuf>> {
    let scan = scan(text);
    let is_known =
        !scan.computes_include && scan.tested_macros.is_empty() && scan.test_builders.is_empty();
    let quoted = scan.lookups.iter().chain(&scan.roaming).filter(|lookup| lookup.quoted);
    is_known.then(|| quoted.map(|lookup| folder.join(&lookup.name)).collect())
}

/// The word after each `#`, and the text from its first operand on.
fn directives(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let starts_line = |&hash: &usize| {
        let before =
            words::without_bom(&text[..hash]).iter().rfind(|byte| !b" \t\x0b\x0c".contains(byte));
        // A slash may be the end of a comment.
        before.is_none_or(|byte| b"\n\r/".contains(byte))
    };
    memchr::memchr_iter(b'#', text).filter(starts_line).map(|hash| {
        let (directive, rest) = identifier(skip_blank(&text[hash + 1..]));
        (directive, skip_blank(rest))
    })
}

pub(crate) fn header_name(text: &[u8], past_first: bool) -> Option<Lookup> {
    let (close, rest) = match text {
        [b'"', rest @ ..] => (b'"', rest),
        [b'<', rest @ ..] => (b'>', rest),
        _ => return None,
    };
    let end = memchr::memchr2(close, b'\n', rest).filter(|&end| end > 0 && rest[end] == close)?;
    Some(Lookup { name: words::path(&rest[..end]), quoted: close == b'"', past_first })
}

fn assembler_reads(text: &[u8]) -> bool {
    let names_a_file = |start: usize| {
        let rest = &text[start + ".include".len()..];
        rest.starts_with(b" ") && matches!(rest.trim_ascii_start(), [b'"', ..] | [b'\\', b'"', ..])
    };
    text.contains_str(".incbin") || memmem::find_iter(text, ".include").any(names_a_file)
}

fn is_identifier(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn identifiers(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !is_identifier(byte)).filter(|word| !word.is_empty())
}

fn identifier(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| is_identifier(byte)).count())
}

/// Skips spaces, block comments and line continuations.
fn skip_blank(mut text: &[u8]) -> &[u8] {
    loop {
        text = match text {
            [b' ' | b'\t', rest @ ..]
            | [b'\\', b'\n', rest @ ..]
            | [b'\\', b'\r', b'\n', rest @ ..] => rest,
            [b'/', b'*', rest @ ..] => rest.split_once_str("*/").map_or(b"", |(_, rest)| rest),
            _ => return text,
        };
    }
}

fn logical_line_length(text: &[u8]) -> usize {
    let is_continued = |end: usize| text[..end].ends_with(b"\\") || text[..end].ends_with(b"\\\r");
    memchr::memchr_iter(b'\n', text).find(|&end| !is_continued(end)).unwrap_or(text.len())
}

fn logical_line(text: &[u8]) -> Vec<u8> {
    text[..logical_line_length(text)].replace("\\\r\n", "").replace("\\\n", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn includes_and_tests_are_found() {
        let text = "\u{feff}#include <a>\r\n/**/ # /**/ include \\\n\"b.h\"\n#if 1 && \\\n HAVE(<c.h>)\n\
                    #define HAS_INCLUDE(x) __has_include(x)\n#define D __has_include(\"d.h\")\n\
                    #define FAIL() abort(\"no\")\n#elif __has_include(NAME)\n#include NAME\n";
        let scan = scan(text.as_bytes());
        let found: Vec<_> =
            scan.lookups.iter().map(|it| (it.name.to_str().unwrap(), it.quoted)).collect();
        assert_eq!(found, [("a", false), ("b.h", true), ("c.h", false)]);
        assert_eq!(scan.roaming[0].name, Path::new("d.h"));
        assert_eq!(scan.tested_macros, [b"NAME"]);
        assert!(scan.computes_include && !scan.assembler_reads);
    }

    #[test]
    fn only_comments_may_precede_the_first_include() {
        let first = |text: &'static str| first_include(text.as_bytes());
        assert_eq!(first("\u{feff}// a\r\n/* b\n*/\n\n #  include <x/y.h>\n"), Some("x/y.h"));
        assert_eq!(first("#define A\n#include <x.h>"), None);
        assert_eq!(first("// continued \\\n#include <x.h>\nint a;"), None);
        assert_eq!(first("#include \"x.h\"\n#include <y.h>"), None);
    }
}
