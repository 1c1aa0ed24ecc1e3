//! What a listing does and does not show of the preprocessor's state at the end of a source's start.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};
use ferrule_cxx::lexer::{self, words};
use serde::{Deserialize, Serialize};

use crate::cut::library::in_place::listing::COUNTER;
use crate::cut::library::in_place::markers::SOURCE;
use crate::cut::library::in_place::origins::ChangeKind;
use crate::cut::macros::define::Define;

/// The built-in macros that a copy of the rest would expand otherwise than the source does.
const BUILT_INS: &[&str] =
    &["__COUNTER__", "__BASE_FILE__", "__TIMESTAMP__", "__has_include", "__has_include_next"];
/// The ones whose value differs between sources with the same start.
const OF_THE_SOURCE: &[&str] = &["__BASE_FILE__", "__TIMESTAMP__"];
/// What a macro expands to if its value is not known. An `@` after it makes a condition fail.
pub(super) const UNKNOWN: &str = "ferrule_unknown_macro";
const POP: &str = "pop_macro";
const POISON: &str = "poison";

#[derive(Serialize, Deserialize)]
pub(super) struct MacroState {
    /// Every `#define` and `#undef` in the start's files, in order.
    directives: BString,
    /// Those of the compiler and the command.
    given: BString,
    /// The names that may have been poisoned or popped, and the macros that lead to those.
    unknown: BTreeSet<BString>,
    /// The [`BUILT_INS`], and the macros that lead to those.
    built_ins: BTreeSet<BString>,
}

/// What the text of a start's files tells.
#[derive(Default)]
pub(super) struct Pragmas {
    /// The words in the strings of each file that pops a macro.
    near_pops: BTreeSet<BString>,
    poisoned: BTreeSet<BString>,
}

impl Pragmas {
    /// `None` if the text may differ between extensions or sources.
    pub fn add(&mut self, text: &[u8], name_macro: &str) -> Option<()> {
        OF_THE_SOURCE.iter().chain([&name_macro]).all(|it| !text.contains_str(it)).then_some(())?;
        let follows_gcc =
            |at: &usize| text[..*at].trim_end_with(|it| !it.is_alphanumeric()).ends_with(b"GCC");
        for at in words::find(text, POISON.as_bytes()).filter(follows_gcc) {
            let line = lexer::Lexer::within_line(text, at)
                .take_while(|it| it.kind != lexer::Kind::Newline);
            self.poisoned
                .extend(line.skip(1).flat_map(|it| words::all(it.text)).map(BString::from));
        }
        if text.contains_str(POP) {
            let strings = lexer::tokens(text).filter(|it| it.text.ends_with(b"\""));
            self.near_pops.extend(strings.flat_map(|it| words::all(it.text)).map(BString::from));
        }
        Some(())
    }
}

impl MacroState {
    /// It must then be [completed](Self::complete).
    pub fn of<'c>(changes: impl Iterator<Item = &'c ChangeKind>) -> Self {
        let (mut directives, mut given, mut was_system) =
            (BString::default(), BString::default(), None);
        for change in changes {
            match change {
                ChangeKind::File(_) => {}
                ChangeKind::Given(directive) => given.extend([&directive[..], b"\n"].concat()),
                ChangeKind::Macro { directive, is_system } => {
                    if was_system.replace(*is_system) != Some(*is_system) {
                        directives.extend(marker(*is_system).bytes());
                    }
                    directives.extend([&directive[..], b"\n"].concat());
                }
            }
        }
        Self { directives, given, unknown: BTreeSet::new(), built_ins: BTreeSet::new() }
    }

    /// Finds the unknown names. `None` if a macro could hide a pragma, or lead to what differs between builds.
    pub fn complete(&mut self, pragmas: &Pragmas, name_macro: &str) -> Option<()> {
        // The body of each macro that has been defined. It has none after an `#undef`, as which a listing shows a pop.
        let mut bodies = BTreeMap::new();
        for line in self.given.lines().chain(self.directives.lines()) {
            if line.starts_with(b"#define ") {
                let Define { name, body, .. } = Define::of(line)?;
                let is_differing = OF_THE_SOURCE
                    .iter()
                    .chain([&name_macro, &SOURCE])
                    .any(|it| body.contains_str(it));
                let is_pragma = [POP, POISON]
                    .iter()
                    .any(|it| words::find(body, it.as_bytes()).next().is_some())
                    || ["\"once\"", "(once)"].iter().any(|it| body.contains_str(it));
                (!is_differing && !is_pragma).then_some(())?;
                bodies.insert(name, Some(body));
            } else if let Some(body) =
                line.strip_prefix(b"#undef ").and_then(|it| bodies.get_mut(it.trim_ascii()))
            {
                *body = None;
            }
        }
        let popped = pragmas.near_pops.iter().filter(|it| bodies.get(&it[..]) == Some(&None));
        self.unknown =
            with_users(popped.chain(&pragmas.poisoned).map(|it| &it[..]).collect(), &bodies);
        self.built_ins = with_users(BUILT_INS.iter().map(|it| it.as_bytes()).collect(), &bodies);
        Some(())
    }

    /// Whether a header may be read behind [`Self::text`].
    pub fn allows_header(&self, text: &[u8]) -> bool {
        words::all(text).all(|it| it != POP.as_bytes() && !self.unknown.contains(it.as_bstr()))
    }

    /// Whether a file of the start has surely left this macro defined.
    pub fn is_defined(&self, name: &[u8]) -> bool {
        let is_after = |at: usize, word: &[u8]| self.directives[..at].ends_with(word);
        let changes = words::find(&self.directives, name)
            .filter(|at| is_after(*at, b"\n#define ") || is_after(*at, b"\n#undef "));
        changes.last().is_some_and(|at| is_after(at, b"#define "))
            && !self.unknown.contains(name.as_bstr())
    }

    pub fn allows_rest(&self, text: &[u8]) -> bool {
        self.allows_header(text)
            && !words::all(text).any(|it| self.built_ins.contains(it.as_bstr()))
    }

    /// The directives that restore it. A name that is pasted together escapes the checks above, and expands to [`UNKNOWN`].
    pub fn text(&self) -> Vec<u8> {
        let names = BUILT_INS
            .iter()
            .map(|it| it.as_bytes().as_bstr())
            .chain(self.unknown.iter().map(|it| it.as_bstr()));
        let markers =
            String::from_iter(names.map(|it| format!("#undef {it}\n#define {it} {UNKNOWN} @\n")));
        let counter = format!("#undef __COUNTER__\n#define __COUNTER__ {COUNTER}\n");
        [&self.directives[..], marker(true).as_bytes(), markers.as_bytes(), counter.as_bytes()]
            .concat()
    }
}

/// The `names`, and each macro whose expansion may have one.
fn with_users<'a>(
    mut names: BTreeSet<&'a [u8]>,
    bodies: &BTreeMap<&'a [u8], Option<&[u8]>>,
) -> BTreeSet<BString> {
    loop {
        let has_any = |body: &Option<&[u8]>| {
            words::all(body.unwrap_or_default()).any(|it| names.contains(it))
        };
        let users = bodies.iter().filter(|(name, body)| !names.contains(*name) && has_any(body));
        let users = Vec::from_iter(users.map(|it| *it.0));
        if users.is_empty() {
            return names.into_iter().map(BString::from).collect();
        }
        names.extend(users);
    }
}

fn marker(is_system: bool) -> String {
    format!("# 1 \"macros\"{}\n", if is_system { " 3" } else { "" })
}
