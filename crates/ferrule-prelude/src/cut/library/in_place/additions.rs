//! Refuses what the user adds to the headers' templates and namespaces, if a part that is cut could have met it.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashSet;

use crate::cut::library::facts::OPERATOR;
use crate::cut::library::rules::effects::registering_template;
use crate::skip::Skip;

/// Whether it is a full or a partial specialisation.
pub(super) fn specialises(it: &Declaration, tokens: &Tokens) -> bool {
    it.is_specialisation
        || it.is_template
            && it.names.first().is_some_and(|name| tokens.get(name.last + 1) == b"<")
            && it.name(tokens) != OPERATOR
}

/// Refuses a `source` with a specialisation of a library's template, or an operator in one of the library's
/// `namespaces`, that names no class of the user's. A part that is cut may have used the template or sought the
/// operator, and a compiler remembers what it found then.
pub(super) fn check_additions(source: &[u8], namespaces: &[BString]) -> Result<(), Skip> {
    let tokens = &Tokens::of(source).ok_or(Skip::Digraph)?;
    let all = parser::declarations(tokens);
    let new = all
        .iter()
        .filter(|it| !specialises(it, tokens) && (it.kind == Kind::Class || it.is_template));
    let own_names =
        HashSet::from_iter(new.map(|it| it.name(tokens)).filter(|it| *it != b"operator"));
    let mut theirs_until = 0;
    let addition = all.iter().find(|it| {
        if it.kind == Kind::Open && namespaces.iter().any(|name| name == it.name(tokens)) {
            theirs_until = theirs_until.max(tokens.partner(it.tokens.end - 1));
        }
        let is_operator =
            it.name(tokens) == b"operator" && !it.is_qualified() && it.tokens.start < theirs_until;
        // Neither a class's bases nor a variable's initialiser say what it is for.
        let head = it.specifiers..it.body.unwrap_or(it.tokens.end);
        let mut head = head
            .take_while(|&at| it.kind == Kind::Function || !matches!(tokens.get(at), b":" | b"="));
        (specialises(it, tokens) || is_operator)
            && !head.any(|at| own_names.contains(tokens.get(at)))
    });
    addition.map_or(Ok(()), |it| Err(Skip::HeadersChanged(place(it, tokens))))
}

/// If the user's `earlier` text changes the headers, a part that is cut may have instantiated one of its templates. That must
/// have had no effect, and must not matter to the `later` text.
pub(super) fn check_instances(
    [earlier, later]: [&[u8]; 2],
    namespaces: &[BString],
) -> Result<(), Skip> {
    for text in [earlier, later] {
        let tokens = &Tokens::of(text).ok_or(Skip::Digraph)?;
        let all = parser::declarations(tokens);
        if let Some(name) = all.iter().find_map(|it| registering_template(it, tokens)) {
            return Err(Skip::Uninitialised(name.as_bstr().to_string()));
        }
    }
    check_additions(later, namespaces)
}

/// The names of the outermost namespaces in these `declarations`.
pub(super) fn namespaces_of<'d>(
    declarations: impl Iterator<Item = &'d Declaration>,
    tokens: &Tokens,
) -> Vec<BString> {
    let (mut names, mut open_until) = (BTreeSet::new(), 0);
    for it in declarations.filter(|it| it.kind == Kind::Open) {
        if let Some(name) = it.names.first().filter(|_| it.tokens.start >= open_until) {
            names.insert(tokens.get(name.first));
            open_until = tokens.partner(it.tokens.end - 1);
        }
    }
    names.into_iter().map(BString::from).collect()
}

pub(super) fn place(it: &Declaration, tokens: &Tokens) -> String {
    let place = tokens.place(it.tokens.start);
    format!(
        "line {} of `{}`",
        place.line,
        place.file.rsplit_str("/").next().unwrap_or_default().as_bstr()
    )
}
