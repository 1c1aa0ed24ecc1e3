//! The cut for a library's *common names*, which are those that most sources use.
//!
//! A cut that keeps more than a source reaches is the cut of a larger source, and so is as sound. All sources
//! within the common names get the same one. So they can share its compiled bodies, and its precompiled text.
//!
//! Names reach far more functions than such a source calls. Those in the library's *rare headers* are disabled, and
//! the merge refuses an object that calls one all the same.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::BString;
use ferrule_cxx::lexer::{self, words};
use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::outline::Declaration;
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::cut::inline_bodies::{self, Bodies, Shared, SupportSource};
use crate::cut::library::in_place::files::remembering;
use crate::cut::library::pieces::{self, Division};
use crate::cut::library::rules::Reader;
use crate::cut::macros::define::Define;

/// Headers with less preprocessed text than this get a whole prelude about as quickly, and that serves every source.
pub const LARGE_HEADERS: usize = 6 << 20;

/// A word, and the names that are common in the code which has it. With an empty word they are common in all code.
/// `::` follows a name that may be a namespace.
pub type Group = (&'static str, &'static str);

/// The groups, each with the words of its macros too.
#[derive(Default, Serialize, Deserialize)]
pub struct Names(Vec<(String, BString)>);

impl Names {
    /// `directives` has the definitions of the macros.
    pub fn of<'a>(groups: &[Group], directives: impl Iterator<Item = &'a [u8]>) -> Self {
        let macros = HashMap::from_iter(directives.filter_map(Define::of).map(|it| (it.name, it)));
        let expanded = |listed: &str| {
            let (mut found, mut unread) = (BTreeSet::new(), names_in(listed.as_bytes(), b""));
            while let Some(name) = unread.pop() {
                let definition = macros.get(&name[..]);
                if let Some(it) = definition.filter(|_| !found.contains(&name)) {
                    unread.extend(names_in(it.body, it.parameters));
                }
                found.insert(name);
            }
            bstr::join(" ", found).into()
        };
        Self(groups.iter().map(|(word, listed)| (word.to_string(), expanded(listed))).collect())
    }

    pub fn all(&self) -> Vec<u8> {
        bstr::join(" ", self.0.iter().map(|it| &it.1))
    }

    pub fn for_code(&self, code: &[u8]) -> Vec<u8> {
        let applies =
            |word: &str| word.is_empty() || words::find(code, word.as_bytes()).next().is_some();
        bstr::join(" ", self.0.iter().filter(|it| applies(&it.0)).map(|it| &it.1))
    }
}

/// Each identifier that is none of the `parameters`, with the `::` after it.
fn names_in(text: &[u8], parameters: &[u8]) -> Vec<Vec<u8>> {
    let all = lexer::tokens(text).filter(|it| it.kind == lexer::Kind::Identifier);
    let own = all.filter(|it| words::find(parameters, it.text).next().is_none());
    own.map(|it| {
        let qualifies = text[it.end()..].trim_ascii_start().starts_with(b"::");
        [it.text, if qualifies { b"::" } else { b"" }].concat()
    })
    .collect()
}

/// Has the compiler emit only those of the `bodies` that the `names` reach, and none from the files that are `is_rare`.
pub fn for_support(
    text: &[u8],
    bodies: &Bodies,
    names: &[u8],
    is_rare: impl Fn(&Path) -> bool,
) -> Option<SupportSource> {
    let tokens = &Tokens::of(text)?;
    let (declarations, is_rare) = (parser::declarations(tokens), remembering(is_rare));
    let shared = Shared::of(tokens, &declarations);
    let (disabled, mut emitted): (Vec<_>, Vec<_>) =
        shared.bodies.iter().partition(|it| it.can_be_disabled(tokens, &is_rare));
    let ranges = Vec::from_iter(disabled.iter().map(|it| it.tokens()));
    let Division { graph: mut pieces, owners, bodies: gone } =
        pieces::of(tokens, &declarations, Reader::default(), &ranges);
    gone.into_iter().for_each(|it| pieces.rule_out(it));
    let (is_kept, mut edits) =
        (pieces.kept_by(&pieces.facts_in(b"", names).ok()?), Edits::new(tokens));
    let stays = |it: &Declaration| is_kept[owners[it.tokens.start] as usize];
    for (piece, run) in declarations.iter().flat_map(|it| pieces::runs(it, &owners)) {
        if !is_kept[piece as usize] {
            edits.remove(run);
        }
    }
    disabled.iter().filter(|it| stays(it.function)).for_each(|it| it.disable(&mut edits));
    for it in shared.private_variables.iter().filter(|it| stays(it)) {
        inline_bodies::share_variable(it, &mut edits);
    }
    emitted.retain(|it| stays(it.function) && bodies.digests.contains(&it.digest));
    emitted.iter().for_each(|it| it.emit(&mut edits));
    let mut result = Vec::new();
    edits.apply(0..text.len(), &mut result);
    Some((result, emitted.iter().map(|it| it.digest).collect()))
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;

    use super::*;

    #[test]
    fn a_macro_brings_its_words_but_not_its_parameters() {
        let macros = ["#define A(b, c) B(b) + d(c)", "#define B (e ::i) A", "#define F g"];
        let names = Names::of(&[("", "A h"), ("word", "F")], macros.iter().map(|it| it.as_bytes()));
        assert_eq!(names.for_code(b"words").as_bstr(), "A B d e:: h i");
        assert_eq!(names.for_code(b"a word").as_bstr(), "A B d e:: h i F g");
    }

    #[test]
    fn the_support_object_gets_the_bodies_that_the_names_reach() {
        let text = b"# 1 \"/lib/a.h\"\nnamespace a { inline int inner() { return 1; }
            inline int f() { return inner(); } inline int other() { return 2; } }";
        let all = inline_bodies::list(text, |_| true, |_| true, false).unwrap();
        let (source, digests) = for_support(text, &all, b"a:: f", |_| false).unwrap();
        assert_eq!((source.find_iter("((used))").count(), digests.len()), (2, 2));
        assert!(!source.contains_str("other"));
    }
}
