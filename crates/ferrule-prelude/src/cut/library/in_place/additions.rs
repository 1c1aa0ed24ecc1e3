//! Finds the user's declarations that could change a header.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashSet;

use crate::cut::library::in_place::origins::{Origin, Regions};
use crate::cut::library::scopes::{GLOBAL, Scope, Scopes};
use crate::cut::library::uses;
use crate::skip::Skip;

impl Regions {
    /// Makes every header that the user's text may change a part of the source, and gives whether there is
    /// none. It is an error if that leaves too little to cut.
    pub fn keep_changed_headers(
        &mut self,
        tokens: &Tokens,
        declarations: &[Declaration],
    ) -> Result<bool, Skip> {
        let by_macro = self.changing_macro.take().map(|(at, it)| (at, format!("the macro `{it}`")));
        let by_code = self.changing_declaration(tokens, declarations);
        let by_code = by_code.map(|it| (tokens.start(it.tokens.start), place(it, tokens)));
        let Some((limit, cause)) = by_macro.into_iter().chain(by_code).min() else {
            return Ok(true);
        };
        let size =
            |it: &Self| it.parts(tokens.text, Origin::Library).map(<[u8]>::len).sum::<usize>();
        let whole = size(self);
        let later = self.starts.iter_mut().filter(|it| it.0 >= limit && it.1 == Origin::Library);
        later.for_each(|it| it.1 = Origin::Source);
        if 2 * size(self) < whole {
            Err(Skip::HeadersChanged(cause))
        } else {
            Ok(size(self) == whole)
        }
    }

    /// The user's first declaration that lookup from the headers could find in place of theirs, or
    /// whose braces hold a header. Any other has a name that they never seek, or that they find in a
    /// class, a function or a namespace of their own first.
    fn changing_declaration<'d>(
        &self,
        tokens: &Tokens,
        declarations: &'d [Declaration],
    ) -> Option<&'d Declaration> {
        let origin = |it: &Declaration| self.origin(it, tokens);
        let names = |it: &'d Declaration| it.names.iter().map(|name| tokens.get(name.last));
        let scopes = Scopes::of(tokens, declarations);
        let scope_of = &scopes.scope_of;
        let all = || declarations.iter().zip(scope_of.iter().copied());
        let theirs = || all().filter(|it| origin(it.0) == Origin::Library);
        let their_names = HashSet::from_iter(theirs().flat_map(|it| names(it.0)));
        let their_scopes = HashSet::from_iter(theirs().map(|it| it.1));
        // A using-directive shows a namespace's names to the later headers as if they were global.
        let shows_their_name = |directive: &Declaration| {
            let shown = scopes.shown_by(directive);
            let later = || theirs().filter(|it| it.0.tokens.start > directive.tokens.start);
            let known =
                all().filter(|it| origin(it.0) != Origin::Source).flat_map(|it| names(it.0));
            let known = HashSet::from_iter(known);
            let may_be_sought =
                |name| known.contains(name) && may_seek_globally(name, later(), &scopes, tokens);
            let mut members = all().filter(|it| shown.contains(&it.1)).map(|it| it.0);
            shown.is_empty()
                || later().next().is_some()
                    && members.any(|it| it.kind == Kind::Unknown || names(it).any(may_be_sought))
        };
        let changes = |(index, (it, scope)): &(usize, (&'d Declaration, usize))| {
            let is_new =
                !it.is_qualified() && !it.is_specialisation || it.kind == Kind::UsingDeclaration;
            let is_theirs = |name| {
                their_names.contains(name)
                    && (*scope != GLOBAL || may_seek_globally(name, theirs(), &scopes, tokens))
            };
            let has_their_name = || is_new && names(it).any(is_theirs);
            origin(it) == Origin::Source
                && their_scopes.contains(scope)
                && match it.kind {
                    Kind::UsingDirective => *scope != GLOBAL || shows_their_name(it),
                    Kind::Unknown => true,
                    Kind::Open => {
                        let end = tokens.start(tokens.partner(it.tokens.end - 1));
                        let inside = tokens.start(it.tokens.start)..end;
                        self.starts
                            .iter()
                            .any(|it| it.1 == Origin::Library && inside.contains(&it.0))
                            || !their_scopes.contains(&scope_of[index + 1]) && has_their_name()
                    }
                    _ => has_their_name(),
                }
        };
        all().enumerate().find(changes).map(|(_, (it, _))| it)
    }
}

/// Whether these declarations, each with its namespace, could declare or find `name` in the global namespace.
///
/// They cannot where it follows an object or a namespace, or is being declared. Nor can they in a namespace that has
/// already declared it, unless lookup goes on from there: for a call, and for a name that must be a type's. The language
/// seeks operators, `begin`, `end` and `get` where no text has them.
fn may_seek_globally<'d>(
    name: &[u8],
    mut declarations: impl Iterator<Item = (&'d Declaration, Scope)>,
    scopes: &Scopes,
    tokens: &Tokens,
) -> bool {
    if matches!(name, b"operator" | b"begin" | b"end" | b"get") {
        return true;
    }
    let mut declaring = Vec::new();
    declarations.any(|(it, scope)| {
        let mentions = Vec::from_iter(it.tokens.clone().filter(|at| tokens.get(*at) == name));
        if mentions.is_empty() {
            return false;
        }
        let mut declarators = Vec::new();
        it.visit(&mut |it, _| {
            declarators.extend(uses::declarators(it, tokens));
            let is_defined = it.kind == Kind::Class && it.body.is_some() && !it.is_qualified();
            declarators.extend(it.names.first().filter(|_| is_defined).map(|it| it.last));
        });
        let is_hidden = scopes.around(scope).any(|it| declaring.contains(&it));
        let is_harmless = |at: &usize| match tokens.before(*at) {
            b"::" => uses::follows_name(tokens, *at),
            _ if declarators.contains(at) || uses::is_member_access(tokens, *at) => true,
            b"struct" | b"class" | b"union" | b"enum" | b"namespace" => false,
            _ => is_hidden && !matches!(tokens.get(at + 1), b"(" | b"<" | b"::"),
        };
        let is_declared = it.names.iter().any(|it| tokens.get(it.last) == name)
            && (!it.is_qualified() || it.kind == Kind::UsingDeclaration);
        let is_harmful = is_declared && scope == GLOBAL || !mentions.iter().all(is_harmless);
        declaring.extend(is_declared.then_some(scope));
        is_harmful
    })
}

/// Refuses a `source` with a specialisation of a library's template, or an operator in one of the library's
/// `namespaces`, that names no class of the user's. A part that is cut may have used the template or sought the
/// operator, and a compiler remembers what it found then.
pub(super) fn check_additions(source: &[u8], namespaces: &[BString]) -> Result<(), Skip> {
    let tokens = &Tokens::of(source).ok_or(Skip::Digraph)?;
    let all = parser::declarations(tokens);
    let specialises = |it: &Declaration| {
        it.is_specialisation
            || it.is_template
                && it.names.first().is_some_and(|name| tokens.get(name.last + 1) == b"<")
                && it.name(tokens) != b"operator"
    };
    let new =
        all.iter().filter(|it| !specialises(it) && (it.kind == Kind::Class || it.is_template));
    let own_names =
        HashSet::from_iter(new.map(|it| it.name(tokens)).filter(|it| *it != b"operator"));
    let mut theirs_until = 0;
    let addition = all.iter().find(|it| {
        if it.kind == Kind::Open && namespaces.iter().any(|name| name == it.name(tokens)) {
            theirs_until = theirs_until.max(tokens.partner(it.tokens.end - 1));
        }
        let is_operator =
            it.name(tokens) == b"operator" && !it.is_qualified() && it.tokens.start < theirs_until;
        let mut head = it.specifiers..it.body.unwrap_or(it.tokens.end);
        (specialises(it) || is_operator) && !head.any(|at| own_names.contains(tokens.get(at)))
    });
    addition.map_or(Ok(()), |it| Err(Skip::HeadersChanged(place(it, tokens))))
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

fn place(it: &Declaration, tokens: &Tokens) -> String {
    let place = tokens.place(it.tokens.start);
    format!(
        "line {} of `{}`",
        place.line,
        place.file.rsplit_str("/").next().unwrap_or_default().as_bstr()
    )
}
