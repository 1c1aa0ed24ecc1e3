//! Reads the opening of a source: its directives, and those of its own headers, up to the first line
//! that no other header may be moved across.
//!
//! A branch is left out only if it is known to be dead, so the result holds whichever branches the
//! compiler takes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::directives::{Directive, Item, Items};
use crate::includes::{Lookup, header_name};
use crate::lexer;

/// The limit on nested includes, which is gcc's.
const DEEPEST_INCLUDE: usize = 200;
/// The starts of the pragmas that change only the compiler's messages, or how often a file is read.
const HARMLESS_PRAGMAS: &[&[&str]] = &[
    &["once"],
    &["message"],
    &["warning"],
    &["region"],
    &["endregion"],
    &["GCC", "diagnostic"],
    &["GCC", "system_header"],
    &["clang", "diagnostic"],
    &["nv_diag_suppress"],
    &["diag_suppress"],
];

/// What an `#include` leads to.
pub enum Header {
    /// One of the project's files, and its text.
    Own(PathBuf, Vec<u8>),
    /// A header that means the same in any order with others of its kind.
    Independent,
    Other,
}

/// What the text alone does not tell.
pub trait Surroundings {
    fn find(&self, includer: &Path, lookup: &Lookup) -> Header;

    /// Whether the macro is defined at the source's first line, if that is known.
    fn is_defined(&self, name: &[u8]) -> Option<bool>;

    /// The values that the command line gives the macro.
    fn values(&self, name: &[u8]) -> Vec<Vec<u8>>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// An independent header is included, whichever branches are taken.
    Includes(PathBuf),
    /// One is included in some branches.
    MayInclude(PathBuf),
    /// A macro may be defined or undefined.
    Changes(Vec<u8>),
    /// A condition may depend on a macro.
    Tests(Vec<u8>),
    /// The opening ends. The text says what the line does, as in "has code".
    Ends(String),
}

impl Action {
    /// The independent header that is or may be included.
    pub fn header(&self) -> Option<&Path> {
        match self {
            Self::Includes(header) | Self::MayInclude(header) => Some(header),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Line {
    pub file: PathBuf,
    pub number: usize,
    pub action: Action,
}

/// The lines of the opening that matter, in the order in which the compiler reads them.
pub fn read(file: &Path, text: &[u8], surroundings: &dyn Surroundings) -> Vec<Line> {
    let (lines, changes, visited) = Default::default();
    let mut reader = Reader { surroundings, lines, changes, visited };
    let _ = reader.read_file(file, text, Reach::Sure, 0);
    reader.lines
}

/// Whether the compiler gets to a line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Never,
    Maybe,
    Sure,
}

impl Reach {
    fn of(condition: Option<bool>) -> Self {
        condition.map_or(Self::Maybe, |holds| if holds { Self::Sure } else { Self::Never })
    }
}

/// An `#if` that is not closed yet.
struct Conditional {
    current: Reach,
    /// Whether the compiler gets to the next `#elif` or `#else` without having taken a branch.
    rest: Reach,
}

/// A `#define` or an `#undef`.
struct Change {
    file: PathBuf,
    /// What follows the macro's name.
    body: Vec<u8>,
}

struct Ended;

struct Reader<'a> {
    surroundings: &'a dyn Surroundings,
    lines: Vec<Line>,
    changes: HashMap<Vec<u8>, Vec<Change>>,
    /// The files that cannot be read twice, and how surely each has been read.
    visited: HashMap<PathBuf, Reach>,
}

impl Reader<'_> {
    fn read_file(
        &mut self,
        file: &Path,
        text: &[u8],
        reach: Reach,
        depth: usize,
    ) -> Result<(), Ended> {
        let guard = include_guard(text);
        let (mut open, mut number, mut counted) = (Vec::<Conditional>::new(), 1, 0);
        for (index, item) in Items::new(text).enumerate() {
            let start = match item {
                Item::Code(token) => token.start,
                Item::Directive(directive) => directive.start,
            };
            (number, counted) = (number + text[counted..start].find_iter("\n").count(), start);
            let here = open.last().map_or(reach, |it| it.current);
            let Item::Directive(directive) = item else {
                if here == Reach::Never {
                    continue;
                }
                return self.end((file, number), "has code".into());
            };
            let (place, words) = ((file, number), words_of(directive));
            let Some((name, operands)) = words.split_first() else { continue };
            match name.as_slice() {
                b"if" | b"ifdef" | b"ifndef" | b"elif" | b"elifdef" | b"elifndef" | b"else" => {
                    let before = match name.starts_with(b"if") {
                        true => here,
                        false => open.pop().map_or(Reach::Never, |it| it.rest),
                    };
                    let own_guard = guard.filter(|(at, _)| *at == index).map(|(_, name)| name);
                    let holds = match own_guard {
                        Some(guard) if self.is_set_only_by(guard, file) => Some(true),
                        _ => self.evaluate(name, operands),
                    };
                    if before != Reach::Never {
                        self.note_tests(place, operands)?;
                    }
                    if own_guard.is_some() {
                        self.visited.insert(file.into(), reach);
                    }
                    let (current, rest) = (Reach::of(holds), Reach::of(holds.map(|it| !it)));
                    open.push(Conditional { current: before.min(current), rest: before.min(rest) });
                }
                b"endif" => drop(open.pop()),
                _ if here == Reach::Never => {}
                b"define" | b"undef" => self.note_change(place, directive, operands),
                b"include" => self.include(place, operands, here, depth)?,
                b"pragma" if operands.first().is_some_and(|it| it == b"once") => {
                    self.visited.insert(file.into(), reach);
                }
                b"pragma" if HARMLESS_PRAGMAS.iter().any(|it| starts_with(operands, it)) => {}
                b"error" | b"warning" | b"line" => {}
                _ => {
                    return self
                        .end(place, format!("has `{}`", directive.text.trim_ascii().as_bstr()));
                }
            }
        }
        Ok(())
    }

    fn include(
        &mut self,
        place: (&Path, usize),
        operands: &[Vec<u8>],
        reach: Reach,
        depth: usize,
    ) -> Result<(), Ended> {
        let Some(lookup) = operands.first().and_then(|it| header_name(it, false)) else {
            return self.end(place, "includes a header whose name is computed".into());
        };
        match self.surroundings.find(place.0, &lookup) {
            Header::Own(file, _) if self.visited.get(&file).is_some_and(|it| *it >= reach) => {}
            Header::Own(file, text) if depth < DEEPEST_INCLUDE => {
                self.read_file(&file, &text, reach, depth + 1)?;
            }
            Header::Independent if reach == Reach::Sure => {
                self.add(place, Action::Includes(lookup.name));
            }
            Header::Independent => self.add(place, Action::MayInclude(lookup.name)),
            _ => return self.end(place, format!("includes `{}`", lookup.name.display())),
        }
        Ok(())
    }

    fn note_change(&mut self, place: (&Path, usize), directive: Directive, operands: &[Vec<u8>]) {
        let Some((name, token)) = operands.first().zip(directive.tokens().nth(1)) else { return };
        let change = Change { file: place.0.into(), body: directive.text[token.end()..].into() };
        self.changes.entry(name.clone()).or_default().push(change);
        self.add(place, Action::Changes(name.clone()));
    }

    /// Notes the macros in a condition, and those that they may expand to.
    fn note_tests(&mut self, place: (&Path, usize), operands: &[Vec<u8>]) -> Result<(), Ended> {
        let (mut pending, mut seen) = (operands.to_vec(), Vec::new());
        while let Some(word) = pending.pop() {
            if word == b"#" {
                return self.end(place, "tests a macro whose name is computed".into());
            }
            if !lexer::starts_with_identifier(&word) || word == b"defined" || seen.contains(&word) {
                continue;
            }
            let own = self.changes.get(&word).into_iter().flatten().map(|it| it.body.clone());
            for body in own.chain(self.surroundings.values(&word)) {
                pending.extend(lexer::tokens(&body).map(|it| it.spelling().into_owned()));
            }
            self.add(place, Action::Tests(word.clone()));
            seen.push(word);
        }
        Ok(())
    }

    /// The value of a condition, if it is a simple one about a macro that is known.
    fn evaluate(&self, directive: &[u8], operands: &[Vec<u8>]) -> Option<bool> {
        let words = Vec::from_iter(operands.iter().map(Vec::as_slice));
        match (directive, words.as_slice()) {
            (b"else", _) | (b"if", [b"1"]) => Some(true),
            (b"if", [b"0"]) => Some(false),
            _ => {
                let (name, wants_defined) = tested_for_definition(directive, &words)?;
                let is_defined = self.surroundings.is_defined(name)?;
                (!self.changes.contains_key(name)).then_some(is_defined == wants_defined)
            }
        }
    }

    /// Whether a defined `guard` can only mean that `file` has been read already.
    fn is_set_only_by(&self, guard: &[u8], file: &Path) -> bool {
        self.surroundings.values(guard).is_empty()
            && self.changes.get(guard).into_iter().flatten().all(|it| it.file == file)
    }

    fn add(&mut self, (file, number): (&Path, usize), action: Action) {
        self.lines.push(Line { file: file.into(), number, action });
    }

    fn end(&mut self, place: (&Path, usize), what: String) -> Result<(), Ended> {
        self.add(place, Action::Ends(what));
        Err(Ended)
    }
}

fn words_of(directive: Directive) -> Vec<Vec<u8>> {
    directive.tokens().map(|it| it.spelling().into_owned()).collect()
}

fn starts_with(words: &[Vec<u8>], start: &[&str]) -> bool {
    words.iter().map(Vec::as_slice).take(start.len()).eq(start.iter().map(|it| it.as_bytes()))
}

/// The macro in a condition such as `#ifdef A` or `#if !defined(A)`, and whether it must be defined.
fn tested_for_definition<'a>(directive: &[u8], words: &[&'a [u8]]) -> Option<(&'a [u8], bool)> {
    match (directive, words) {
        (b"ifdef", [name]) => Some((name, true)),
        (b"ifndef", [name]) => Some((name, false)),
        (b"if" | b"elif", [b"defined", name] | [b"defined", b"(", name, b")"]) => {
            Some((name, true))
        }
        (b"if" | b"elif", [b"!", rest @ ..]) => {
            tested_for_definition(directive, rest).map(|(name, wanted)| (name, !wanted))
        }
        _ => None,
    }
}

/// The include guard around the whole text: the index of its `#ifndef` among the text's items, and
/// its macro. A `#pragma` may come first.
pub fn include_guard(text: &[u8]) -> Option<(usize, &[u8])> {
    let items = Items::new(text).map(|item| match item {
        Item::Directive(directive) => Vec::from_iter(directive.tokens().map(|it| it.text)),
        Item::Code(_) => Vec::new(),
    });
    let mut items = items.enumerate().skip_while(|(_, it)| it.starts_with(&[b"pragma"]));
    let ((index, test), (_, definition)) = (items.next()?, items.next()?);
    let (directive, operands) = test.split_first()?;
    let (name, wants_defined) = tested_for_definition(directive, operands)?;
    (!wants_defined && definition.starts_with(&[b"define", name])).then_some(())?;
    let mut depth = 1;
    while depth > 0 {
        match items.next()?.1.first().copied().unwrap_or_default() {
            b"endif" => depth -= 1,
            word if word.starts_with(b"if") => depth += 1,
            word if word.starts_with(b"el") && depth == 1 => return None,
            _ => {}
        }
    }
    items.next().is_none().then_some((index, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Own headers by name. `-DON` and `-DALIAS=FAR` are given, and `OFF` is known to be undefined.
    struct Files<'a>(&'a [(&'a str, &'a str)]);

    impl Surroundings for Files<'_> {
        fn find(&self, _: &Path, lookup: &Lookup) -> Header {
            match self.0.iter().find(|(name, _)| lookup.name == Path::new(name)) {
                Some((name, text)) => Header::Own(name.into(), text.as_bytes().into()),
                None if lookup.name.extension().is_none() => Header::Independent,
                None => Header::Other,
            }
        }

        fn is_defined(&self, name: &[u8]) -> Option<bool> {
            [&b"ON"[..], b"OFF"].contains(&name).then_some(name == b"ON")
        }

        fn values(&self, name: &[u8]) -> Vec<Vec<u8>> {
            Vec::from_iter((name == b"ALIAS").then(|| b"FAR".into()))
        }
    }

    fn summary(text: &str, files: &[(&str, &str)]) -> String {
        let lines = read("main".as_ref(), text.as_bytes(), &Files(files));
        let words = lines.into_iter().map(|line| match line.action {
            Action::Includes(name) => format!("<{}>", name.display()),
            Action::MayInclude(name) => format!("({})", name.display()),
            Action::Changes(name) => format!("={}", name.as_bstr()),
            Action::Tests(name) => format!("?{}", name.as_bstr()),
            Action::Ends(what) => format!("{}:{} {what}", line.file.display(), line.number),
        });
        Vec::from_iter(words).join(" ")
    }

    #[test]
    fn own_headers_are_read_once_and_code_ends_the_opening() {
        let files = [
            ("a.h", "#pragma once\n#include <x>\n#include \"b.h\""),
            ("b.h", "// b\r\n#if !defined(B)\r\n#define B\r\n#include \"a.h\"\r\n#endif"),
            ("c.h", "#include <y>\n\nint c;\n#include <z>"),
        ];
        let text = "\u{feff}#include \"a.h\"\n#include \"b.h\"\n#include <c.h>\n#include <w>";
        assert_eq!(summary(text, &files), "<x> ?B =B <y> c.h:3 has code");
    }

    #[test]
    fn only_a_dead_branch_is_left_out_and_only_a_sure_include_counts() {
        let branches = |condition: &str| {
            summary(&format!("{condition}\n#include <a>\n#else\n#undef B\n#endif"), &[])
        };
        assert_eq!(branches("#ifdef ON"), "?ON <a>");
        assert_eq!(branches("#if !defined OFF"), "?OFF <a>");
        assert_eq!(branches("#if 0\nint a;\n#if X\n#endif\n#elif defined(OFF)"), "?OFF =B");
        assert_eq!(branches("#if X > 1"), "?X (a) =B");
        assert_eq!(branches("#undef ON\n#ifdef ON"), "=ON ?ON (a) =B");
        assert_eq!(branches("#if X\n#elif defined ON"), "?X ?ON (a)");
    }

    #[test]
    fn a_guard_that_something_else_may_set_is_a_condition_like_any_other() {
        let files = [("a.h", "#ifndef A\n#define A\n#include <x>\n#endif")];
        assert_eq!(summary("#define A\n#include <a.h>", &files), "=A ?A =A (x)");
        assert_eq!(
            summary("#ifndef A\n#define A\n#include <x>\n#endif\n#undef B", &[]),
            "?A =A (x) =B"
        );
        let twice = "#if X\n#include <a.h>\n#endif\n#include <a.h>";
        assert_eq!(summary(twice, &files), "?X ?A =A (x) ?A =A <x>");
    }

    #[test]
    fn a_condition_tests_what_its_macros_expand_to() {
        assert_eq!(summary("#define A (B + A)\n#if A\n#endif", &[]), "=A ?A ?B");
        assert_eq!(summary("#if ALIAS\n#endif", &[]), "?ALIAS ?FAR");
        let pasted = summary("#define J(a) a##_X\n#if J(B)\n#endif", &[]);
        assert!(pasted.ends_with("main:2 tests a macro whose name is computed"), "{pasted}");
    }

    #[test]
    fn whatever_is_not_understood_ends_the_opening() {
        for (text, end) in [
            ("#pragma GCC diagnostic push\n#pragma pack(1)", "main:2 has `#pragma pack(1)`"),
            ("#include NAME", "main:1 includes a header whose name is computed"),
            ("#include_next <a>", "main:1 has `#include_next <a>`"),
            ("#if X\n#include <other.h>\n#endif", "?X main:2 includes `other.h`"),
            ("#include <loop.h>", "loop.h:1 includes `loop.h`"),
        ] {
            assert_eq!(summary(text, &[("loop.h", "#include <loop.h>")]), end);
        }
    }
}
