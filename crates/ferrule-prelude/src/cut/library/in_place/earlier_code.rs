//! Finds the user's declarations that could change a header which comes after them.

use std::cell::OnceCell;
use std::ops::Range;

use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::cut::library::classes::Classes;
use crate::cut::library::facts::Fact;
use crate::cut::library::in_place::additions::{place, specialises};
use crate::cut::library::in_place::origins::{Origin, Regions};
use crate::cut::library::scopes::{GLOBAL, Scope};
use crate::cut::library::uses;
use crate::skip::Skip;

/// What the user's text may do to the headers after it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Influence {
    None,
    /// It may change their meaning, but they are known to compile.
    Meaning,
    /// It may break some, and those have become a part of the source.
    Verdict,
}

impl Regions {
    /// Makes every header that the user's text may break a part of the source, unless the text `has_compiled` whole. It is
    /// an error if that leaves too little to cut.
    pub(super) fn keep_changed_headers(
        &mut self,
        tokens: &Tokens,
        declarations: &[Declaration],
        has_compiled: bool,
    ) -> Result<Influence, Skip> {
        let by_macro = self.changing_macro.take().map(|(at, it)| (at, format!("the macro `{it}`")));
        let lookup = Lookup::of(self, tokens, declarations);
        let by_code = (0..declarations.len()).find(|&index| lookup.may_change(index));
        let by_code = by_code.map(|it| &declarations[it]);
        let by_code = by_code.map(|it| (tokens.start(it.tokens.start), place(it, tokens)));
        // Only the compiler can tell whether a header compiles with C's linkage.
        let own = declarations.iter().filter(|it| self.origin(it, tokens) == Origin::Source);
        for block in Vec::from_iter(own.filter(|it| has_c_linkage(it, tokens))) {
            self.keep(inside(block, tokens));
        }
        let Some((limit, cause)) = by_macro.into_iter().chain(by_code).min() else {
            return Ok(Influence::None);
        };
        if has_compiled {
            return Ok(Influence::Meaning);
        }
        let size =
            |it: &Self| it.parts(tokens.text, Origin::Library).map(<[u8]>::len).sum::<usize>();
        let whole = size(self);
        self.keep(limit..usize::MAX);
        if 2 * size(self) < whole {
            Err(Skip::HeadersChanged(cause))
        } else {
            Ok(if size(self) == whole { Influence::None } else { Influence::Verdict })
        }
    }

    /// Makes the headers that start among these bytes a part of the source.
    fn keep(&mut self, bytes: Range<usize>) {
        let headers = self.starts.iter_mut().filter(|it| it.1 == Origin::Library);
        headers.filter(|it| bytes.contains(&it.0)).for_each(|it| it.1 = Origin::Source);
    }
}

/// What lookup from the headers could find of the user's.
struct Lookup<'t, 'a> {
    regions: &'t Regions,
    tokens: &'t Tokens<'a>,
    classes: Classes<'t, 'a>,
    /// The headers' declarations, each with its namespace.
    theirs: Vec<(&'t Declaration, Scope)>,
    their_names: HashSet<&'a [u8]>,
    their_scopes: HashSet<Scope>,
    their_suffixes: OnceCell<HashSet<&'a [u8]>>,
}

impl<'t, 'a> Lookup<'t, 'a> {
    fn of(regions: &'t Regions, tokens: &'t Tokens<'a>, declarations: &'t [Declaration]) -> Self {
        let classes = Classes::of(tokens, declarations);
        let all = declarations.iter().zip(classes.scopes.scope_of.iter().copied());
        let theirs =
            Vec::from_iter(all.filter(|it| regions.origin(it.0, tokens) == Origin::Library));
        let their_names = theirs.iter().flat_map(|it| names(it.0, tokens)).collect();
        let their_scopes = theirs.iter().map(|it| it.1).collect();
        Self {
            regions,
            tokens,
            classes,
            theirs,
            their_names,
            their_scopes,
            their_suffixes: OnceCell::new(),
        }
    }

    /// Whether the declaration with this index is the user's, and the headers could find it in place of their own or are
    /// inside its braces. Any other has a name that they never seek, or that they find in a class, a function or a
    /// namespace of their own first.
    fn may_change(&self, index: usize) -> bool {
        let Self { regions, tokens, classes, .. } = self;
        let (it, scope) = (&classes.declarations[index], classes.scopes.scope_of[index]);
        if regions.origin(it, tokens) != Origin::Source {
            return false;
        }
        let holds_header = || {
            let mut headers = regions.starts.iter().filter(|it| it.1 == Origin::Library);
            headers.any(|header| inside(it, tokens).contains(&header.0))
        };
        if it.kind == Kind::Open && !has_c_linkage(it, tokens) && holds_header() {
            return true;
        }
        // A call in an earlier template may find a later function through its arguments.
        let is_callable = matches!(it.kind, Kind::Function | Kind::UsingDeclaration);
        let from = if is_callable { 0 } else { it.tokens.start };
        let is_theirs = |name| {
            self.their_names.contains(name)
                && (scope != GLOBAL || self.may_seek_globally(name, from))
        };
        match it.kind {
            _ if !self.their_scopes.contains(&scope) => false,
            _ if has_unlisted_names(it, tokens) => true,
            _ if self.implied_classes(it).any(is_theirs) => true,
            Kind::UsingDirective => scope != GLOBAL || self.shows_sought_name(it),
            Kind::UsingDeclaration => names(it, tokens).any(is_theirs),
            Kind::NamespaceAlias => names(it, tokens).take(1).any(is_theirs),
            Kind::Open => {
                !self.their_scopes.contains(&classes.scopes.scope_of[index + 1])
                    && names(it, tokens).take(1).any(is_theirs)
            }
            _ if it.is_qualified() || it.is_specialisation => false,
            _ if specialises(it, tokens) && self.is_for_own_class(index) => false,
            _ => match it.literal_suffix(tokens) {
                Some(suffix) => self.suffixes().contains(suffix),
                None => names(it, tokens).any(is_theirs),
            },
        }
    }

    /// The classes that it may declare in passing, as `void f(struct A *);` does. It does not so declare one that the headers
    /// have in the global namespace, such as `timeval`.
    fn implied_classes(&self, it: &Declaration) -> impl Iterator<Item = &'a [u8]> {
        let (tokens, start) = (self.tokens, it.tokens.start);
        let is_parameter = move |at: usize| {
            let is_list = |open: &usize| {
                [tokens.before(*open), tokens.get(*open)] == [&b"template"[..], b"<"]
            };
            let mut lists = (start..at).filter(is_list);
            tokens.before(at - 1) != b"=" && lists.any(|open| tokens.after_angles(open) > Some(at))
        };
        let is_implied = move |&at: &usize| match [tokens.before(at), tokens.get(at + 1)] {
            [_, b"::" | b"<" | b"{" | b":"] => false,
            [b"class" | b"struct" | b"union", b";"] => {
                matches!(tokens.before(at - 1), b"=" | b"const" | b"volatile")
            }
            [b"class", _] => !is_parameter(at),
            [key, _] => matches!(key, b"struct" | b"union"),
        };
        let is_global = |name: &[u8]| {
            self.theirs.iter().any(|(it, scope)| {
                *scope == GLOBAL && it.kind == Kind::Class && it.name(tokens) == name
            })
        };
        let end = it.function_body().map_or(it.tokens.end, |it| it.start);
        let all = (it.tokens.start..end).filter(is_implied).map(|at| tokens.get(at));
        all.filter(move |name| self.their_names.contains(name) && !is_global(name))
    }

    /// Whether one argument of a partial specialisation is a class that the headers do not have.
    fn is_for_own_class(&self, index: usize) -> bool {
        let is_own = |fact: &Fact| match fact {
            Fact::Declared(class, scope) => {
                !self.their_scopes.contains(scope) || !self.their_names.contains(class)
            }
            _ => false,
        };
        let needs =
            self.classes.in_arguments(self.classes.declarations[index].names[0].last, index);
        needs.iter().any(|it| it.iter().all(is_own))
    }

    /// Those of the headers' literals and literal operators.
    fn suffixes(&self) -> &HashSet<&'a [u8]> {
        let all = self.theirs.iter().flat_map(|it| it.0.tokens.clone());
        self.their_suffixes
            .get_or_init(|| all.filter_map(|at| uses::suffix(self.tokens, at)).collect())
    }

    /// A using-directive shows a namespace's names to the later headers as if they were global.
    fn shows_sought_name(&self, directive: &Declaration) -> bool {
        let Self { regions, tokens, classes, .. } = self;
        let (shown, from) = (classes.scopes.shown_by(directive), directive.tokens.start);
        let all = || classes.declarations.iter().zip(&classes.scopes.scope_of);
        let runtime = all().filter(|it| regions.origin(it.0, tokens) == Origin::Runtime);
        let runtime = HashSet::from_iter(runtime.flat_map(|it| names(it.0, tokens)));
        let is_sought = |name| {
            (self.their_names.contains(name) || runtime.contains(name))
                && self.may_seek_globally(name, from)
        };
        let mut members = all().filter(|it| shown.contains(it.1)).map(|it| it.0);
        let mut inner = shown.iter().flat_map(|it| classes.scopes.namespaces[*it].children.keys());
        self.theirs.last().is_some_and(|it| it.0.tokens.start > from)
            && (shown.is_empty()
                || members
                    .any(|it| has_unlisted_names(it, tokens) || names(it, tokens).any(is_sought))
                || inner.any(|it| is_sought(it)))
    }

    /// Whether the headers declare `name` in the global namespace, or could find it there after the token `from`.
    ///
    /// They cannot where it follows an object or a namespace, or is being declared. Nor can they in a namespace that has
    /// already declared it, unless lookup goes on from there: for a call, and for a name that must be a type's. The language
    /// seeks operators, `begin`, `end` and `get` where no text has them.
    fn may_seek_globally(&self, name: &[u8], from: usize) -> bool {
        let (tokens, scopes) = (self.tokens, &self.classes.scopes);
        if matches!(name, b"operator" | b"begin" | b"end" | b"get") {
            return true;
        }
        let mut declaring = Vec::new();
        self.theirs.iter().any(|&(it, scope)| {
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
                _ if *at < from => true,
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
}

fn names<'a>(it: &Declaration, tokens: &Tokens<'a>) -> impl Iterator<Item = &'a [u8]> {
    it.names.iter().map(|name| tokens.get(name.last))
}

/// Whether it may declare more in its namespace than its names, as an anonymous union, `using enum` and a
/// structured binding do.
fn has_unlisted_names(it: &Declaration, tokens: &Tokens) -> bool {
    let has = |word| it.has(tokens, &[word]);
    let binds =
        |at| tokens.get(at) == b"[" && matches!(tokens.before(at), b"auto" | b"&" | b"const");
    it.kind == Kind::Unknown
        || it.names.is_empty() && has("union")
        || has("using") && has("enum")
        || has("auto") && !has("operator") && tokens.outermost(it.tokens.clone()).any(binds)
}

/// The bytes of the block that this declaration opens.
fn inside(it: &Declaration, tokens: &Tokens) -> Range<usize> {
    tokens.start(it.tokens.start)..tokens.start(tokens.partner(it.tokens.end - 1))
}

fn has_c_linkage(it: &Declaration, tokens: &Tokens) -> bool {
    it.kind == Kind::Open && tokens.get(it.tokens.start + 1) == b"\"C\""
}
