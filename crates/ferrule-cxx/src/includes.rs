//! Finds the header lookups that a file may cause.
//!
//! A missed lookup could make a cached result stale, whereas a surplus one only costs a check. So
//! the scan errs towards too many. It evaluates no conditions, and it looks inside comments and
//! literals, because where those end depends on the language: `R"(` opens a raw string in C++ but
//! not in C89, and quotes need not pair up in assembly. To that end it starts the lexer afresh at
//! each `#` that may begin a directive, and at each `(` in such a directive.

pub mod opening;
pub mod unlisted;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::lexer::{
    self, BYTE_ORDER_MARK, INCLUDE_DIRECTIVES, Kind, Lexer, skip_blanks, splices, words,
};
use crate::names::path;

/// The directives that may hold a test such as `__has_include(<a.h>)`.
const TESTING_DIRECTIVES: &[&[u8]] = &[b"if", b"elif", b"define"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub name: PathBuf,
    /// It is written `"name"`, so the search starts in the folder of the file that has it.
    pub quoted: bool,
    /// The search may go on past the first match, as that of `#include_next` does.
    pub past_first: bool,
}

#[derive(Debug, Default)]
pub struct Scan {
    pub lookups: Vec<Lookup>,
    /// There is an `#include` whose name is not written out.
    pub computes_include: bool,
    /// The macros in tests such as `__has_include(MACRO)`.
    pub tested_macros: Vec<Vec<u8>>,
    /// The quoted tests in the bodies of macros. They search beside whichever file uses the macro.
    pub from_every_folder: Vec<Lookup>,
    /// The macros that put a header's name together from their arguments, and test it.
    pub test_builders: Vec<Vec<u8>>,
    /// The assembler is told to read a file, which no dependency list will show.
    pub assembler_reads: bool,
    /// A macro such as `__TIME__` is named, though perhaps never expanded.
    pub names_clock: bool,
}

pub fn scan(text: &[u8]) -> Scan {
    let mut scan = Scan {
        assembler_reads: unlisted::assembler_reads(text),
        names_clock: unlisted::names_clock(text),
        ..Scan::default()
    };
    for directive in possible_directives(text) {
        if INCLUDE_DIRECTIVES.contains(&&*directive.name) {
            scan.add_include(&directive);
        } else if TESTING_DIRECTIVES.contains(&&*directive.name) {
            let line = logical_line(skip_blanks(directive.after_name));
            scan.add_line(&directive, &line);
            // A comment can split a test, or carry the directive on to a later line.
            if line.contains(&b'*') && line.contains_str("/*") {
                scan.add_line(&directive, directive.operands_without_comments().trim_ascii_start());
            }
        }
    }
    scan
}

/// The macro whose definition is being scanned.
#[derive(Clone, Copy)]
struct Macro<'a> {
    name: &'a [u8],
    parameters: &'a [u8],
}

impl Macro<'_> {
    fn has_parameter(&self, word: &[u8]) -> bool {
        word == b"__VA_ARGS__" || words::all(self.parameters).any(|parameter| parameter == word)
    }
}

impl Scan {
    fn add_include(&mut self, directive: &PossibleDirective) {
        let operand = skip_blanks(directive.after_name);
        let lookup = header_name(operand, *directive.name == *b"include_next");
        self.computes_include |= lookup.is_none() || !is_usual_include(directive, operand);
        self.lookups.extend(lookup);
    }

    /// `line` holds the operands of an `#if`, an `#elif` or a `#define`.
    fn add_line(&mut self, directive: &PossibleDirective, line: &[u8]) {
        if *directive.name != *b"define" {
            return self.add_tests(line, None);
        }
        let (name, after_name) = words::split_first(line);
        let parameters = after_name.strip_prefix(b"(").and_then(|list| list.split_once_str(")"));
        let (parameters, body) = parameters.unwrap_or((b"", after_name));
        self.add_tests(body, Some(Macro { name, parameters }));
    }

    /// Any call on a header name counts as a test, since libraries wrap `__has_include` in macros.
    fn add_tests(&mut self, line: &[u8], within: Option<Macro>) {
        let is_parameter = |word: &[u8]| within.is_some_and(|it| it.has_parameter(word));
        let builder = || within.map(|it| it.name.to_vec());
        for open in memchr::memchr_iter(b'(', line) {
            let is_test = is_named_like_a_test(words::last(line[..open].trim_ascii_end()));
            let argument = skip_blanks(&line[open + 1..]);
            match header_name(argument, true) {
                // In a macro's body, a string in brackets is nearly always a message.
                Some(lookup) if lookup.quoted && within.is_some() => {
                    self.from_every_folder.extend(is_test.then_some(lookup));
                }
                Some(lookup) => {
                    let name = lookup.name.as_os_str().as_encoded_bytes();
                    if is_test && words::all(name).any(is_parameter) {
                        self.test_builders.extend(builder());
                    }
                    self.lookups.push(lookup);
                }
                None if is_test => match words::split_first(argument) {
                    (b"", [b'#', ..]) => self.test_builders.extend(builder()),
                    (b"", _) => {}
                    (name, _) if !is_parameter(name) => self.tested_macros.push(name.into()),
                    (_, rest) if skip_blanks(rest).starts_with(b")") => {}
                    _ => self.test_builders.extend(builder()),
                },
                None => {}
            }
        }
    }
}

fn is_named_like_a_test(name: &[u8]) -> bool {
    [&b"has_include"[..], b"has_embed"]
        .iter()
        .any(|part| name.windows(part.len()).any(|found| found.eq_ignore_ascii_case(part)))
}

/// An `#include` with a form feed, or with a line splice in an odd place, also counts as computed.
/// Compilers differ on those, so the name that the lexer reads may not be the one that is sought.
fn is_usual_include(directive: &PossibleDirective, operand: &[u8]) -> bool {
    let gap = &directive.after_name[..directive.after_name.len() - operand.len()];
    let is_usual_gap = gap.iter().all(|byte| !b"\\\x0b\x0c".contains(byte))
        || matches!(gap.trim_with(|it| it == ' ' || it == '\t'), b"\\\n" | b"\\\r\n");
    is_usual_gap && lexer::header_name(operand).is_some_and(|name| splices::remove(name) == name)
}

/// Whether `name` stands anywhere but in its own definitions.
pub fn uses_macro(text: &[u8], name: &[u8]) -> bool {
    let count = words::find(text, name).count();
    count > 0 && count > definitions(text, name).count()
}

/// Each definition of the macro `name`: the header that it spells, or `None` for anything else.
pub fn definitions<'a>(
    text: &'a [u8],
    name: &'a [u8],
) -> impl Iterator<Item = Option<Lookup>> + 'a {
    possible_directives(text)
        .filter(|directive| *directive.name == *b"define")
        .map(|directive| words::split_first(skip_blanks(directive.after_name)))
        .filter(move |(found, _)| *found == name)
        .map(|(_, value)| header_name(skip_blanks(value), true))
}

/// The paths in `folder` at which the text, if it were a file there, might seek quoted headers.
/// `None` if it computes a header's name, and so might seek any.
pub fn sought_beside(text: &[u8], folder: &Path) -> Option<Vec<PathBuf>> {
    let scan = scan(text);
    let is_known =
        !scan.computes_include && scan.tested_macros.is_empty() && scan.test_builders.is_empty();
    let quoted = scan.lookups.iter().chain(&scan.from_every_folder).filter(|lookup| lookup.quoted);
    is_known.then(|| quoted.map(|lookup| folder.join(&lookup.name)).collect())
}

/// The lookup of the `<name>` or `"name"` that the text starts with.
pub fn header_name(text: &[u8], past_first: bool) -> Option<Lookup> {
    match &*splices::remove(lexer::header_name(text)?) {
        [open, name @ .., _] if !name.is_empty() => {
            Some(Lookup { name: path(name), quoted: *open == b'"', past_first })
        }
        _ => None,
    }
}

/// What follows a `#` that may begin a directive. It may in fact be in a comment or a literal.
struct PossibleDirective<'a> {
    name: Cow<'a, [u8]>,
    /// From the `#` to the end of the file.
    text: &'a [u8],
    /// From the end of the name to the end of the file.
    after_name: &'a [u8],
}

fn possible_directives(text: &[u8]) -> impl Iterator<Item = PossibleDirective<'_>> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let may_start_line = |&hash: &usize| {
        let before = text[..hash].iter().rfind(|byte| !b" \t\x0b\x0c".contains(byte));
        // A slash may be the end of a comment.
        before.is_none_or(|byte| b"\n\r/".contains(byte))
    };
    memchr::memchr_iter(b'#', text)
        .filter(may_start_line)
        .map(|hash| PossibleDirective::new(&text[hash..]))
}

impl<'a> PossibleDirective<'a> {
    fn new(text: &'a [u8]) -> Self {
        // The name ends at the first byte outside ASCII, since clang takes some of those for
        // blanks.
        let from_name = skip_blanks(&text[1..]);
        let (name, after_name) = words::split_first(from_name);
        let is_whole = !after_name.starts_with(b"\\")
            || INCLUDE_DIRECTIVES.contains(&name)
            || TESTING_DIRECTIVES.contains(&name);
        if !is_whole && let Some(name) = Lexer::within_line(from_name, 0).next() {
            return Self { name: name.spelling(), text, after_name: &from_name[name.end()..] };
        }
        Self { name: name.into(), text, after_name }
    }

    /// The operands as the compiler reads them, with a space for each comment.
    fn operands_without_comments(&self) -> Vec<u8> {
        let (name_end, mut line) = (self.text.len() - self.after_name.len(), Vec::new());
        let tokens = Lexer::new(self.text).take_while(|token| token.in_directive);
        for token in tokens.filter(|token| token.start >= name_end) {
            match token.kind {
                Kind::LineComment | Kind::BlockComment => line.push(b' '),
                _ => line.extend_from_slice(&token.spelling()),
            }
        }
        line
    }
}

/// The text up to the first `\n` outside a line splice, without the splices.
fn logical_line(text: &[u8]) -> Cow<'_, [u8]> {
    let end = memchr::memchr_iter(b'\n', text).find(|&end| !splices::is_spliced(text, end));
    splices::remove(&text[..end.unwrap_or(text.len())])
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
        assert_eq!(scan.from_every_folder[0].name, Path::new("d.h"));
        assert_eq!(scan.tested_macros, [b"NAME"]);
        assert!(scan.computes_include && !scan.assembler_reads);
    }

    fn names(text: &str) -> Vec<String> {
        scan(text.as_bytes()).lookups.iter().map(|it| it.name.display().to_string()).collect()
    }

    #[test]
    fn no_earlier_text_hides_a_lookup() {
        for before in ["puts(R\"(\");", "mov 'a, \"b", "; a /* b", "// c \\", "#error don't"] {
            let text = format!("{before}\n#include <a>\n#if __has_include(<b>)\n*/ )\"");
            assert_eq!(names(&text), ["a", "b"], "{before}");
        }
        assert_eq!(names("#if ' || \"(\" R\"( // HAVE(<a>) )\""), [" R", "a"]);
    }

    #[test]
    fn splices_and_comments_do_not_hide_a_lookup() {
        assert_eq!(names("#inc\\\nlude <a>\n#if 0 \\ \n || __has_include(<b>)"), ["a", "b"]);
        assert_eq!(names("#if 1 /* a\n */ && __has_include(<b>)"), ["b"]);
        assert_eq!(scan(b"#if __has_include /* a */ (NAME)").tested_macros, [b"NAME"]);
    }

    #[test]
    fn an_oddly_written_include_also_counts_as_computed() {
        for text in ["#include <a\\\nb>", "#include\x0c<ab>", "#include \\ \n<ab>"] {
            assert!(names(text) == ["ab"] && scan(text.as_bytes()).computes_include, "{text}");
        }
        assert!(scan("#include\u{a0}<a>".as_bytes()).computes_include);
        assert!(!scan(b"#include \\\r\n  <a>\n#include /**/ \"b\\c\"").computes_include);
    }
}
