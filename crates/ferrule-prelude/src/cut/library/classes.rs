//! Finds the classes without which a type cannot exist.
//!
//! No type or value can involve a class unless some kept text declares it. Only a type counts here,
//! and only where it must match exactly. A value and a class's own alias never count.

use std::ops::Range;

use ferrule_cxx::unit::outline::{Declaration, Kind, Name};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashMap;

use crate::cut::library::facts::{Fact, Need};
use crate::cut::library::scopes::Scopes;

/// Template arguments that nest deeper than this are not read, which bounds the recursion.
const DEEPEST_ARGUMENT: usize = 16;
/// How many using-declarations in a row are followed, which also ends a cycle.
const MOST_USINGS: usize = 8;

pub(super) struct Classes<'t, 'a> {
    pub tokens: &'t Tokens<'a>,
    pub declarations: &'t [Declaration],
    pub scopes: Scopes<'t, 'a>,
    /// The indices of the declarations of each name, leaving out those that only redeclare it.
    by_name: HashMap<&'a [u8], Vec<usize>>,
}

/// What a name may mean, if every choice is a class or an enumeration.
pub(super) struct Class<'a> {
    /// One of these holds if the class is declared.
    pub facts: Need<'a>,
    /// The identifier that names it, which may qualify a member.
    pub name: usize,
}

impl<'t, 'a> Classes<'t, 'a> {
    pub fn of(tokens: &'t Tokens<'a>, declarations: &'t [Declaration]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::default();
        for (index, it) in declarations.iter().enumerate() {
            let is_scope =
                matches!(it.kind, Kind::Open | Kind::NamespaceAlias | Kind::UsingDirective);
            // A definition such as `struct a::B {};` tells whether its class converts.
            let is_new =
                !it.is_qualified() || matches!(it.kind, Kind::UsingDeclaration | Kind::Class);
            for name in it.names.iter().filter(|_| is_new && !is_scope) {
                by_name.entry(tokens.get(name.last)).or_default().push(index);
            }
        }
        Self { tokens, declarations, scopes: Scopes::of(tokens, declarations), by_name }
    }

    /// The class that the name which starts at `first` begins with, in the declaration `holder`.
    pub fn named_at(&self, first: usize, holder: usize) -> Option<Class<'a>> {
        let it = &self.declarations[holder];
        parameter(self.tokens.get(first), it, self.tokens).is_none().then_some(())?;
        self.resolve(first, holder, 0)
    }

    fn resolve(&self, first: usize, holder: usize, depth: usize) -> Option<Class<'a>> {
        let (tokens, scopes) = (self.tokens, &self.scopes);
        let (name, searched) =
            scopes.steps(first, &scopes.searched_from(scopes.scope_of[holder])).pop()?;
        let word = tokens.get(name);
        let mut class = Class { facts: Vec::new(), name };
        for &index in self.by_name.get(word).filter(|_| depth < MOST_USINGS)? {
            let (it, scope) = (&self.declarations[index], scopes.scope_of[index]);
            let is_later_using = it.kind == Kind::UsingDeclaration && index >= holder;
            if !searched.contains(&scope) || it.kind == Kind::Function || is_later_using {
                continue;
            }
            if it.kind == Kind::UsingDeclaration {
                let target = self.resolve(it.names[0].first, index, depth + 1)?;
                (target.name == it.names[0].last).then_some(())?;
                class.facts.extend(target.facts);
            } else if it.kind != Kind::Instantiation {
                let own = it.names.iter().find(|it| tokens.get(it.last) == word)?;
                it.declares_class(own, tokens).then_some(())?;
                class.facts.push(Fact::Declared(word, scope));
            }
        }
        class.facts.dedup();
        (!class.facts.is_empty()).then_some(class)
    }

    /// The index of an earlier `class A;` for the class with this `name` in the declaration `holder`. `None` if the name
    /// may mean anything else, or is found through a using-declaration.
    pub fn forward_declaration(&self, name: Name, holder: usize) -> Option<usize> {
        let (tokens, scopes) = (self.tokens, &self.scopes);
        let steps = scopes.steps(name.first, &scopes.searched_from(scopes.scope_of[holder]));
        let (_, searched) = steps.last().filter(|it| it.0 == name.last)?;
        let all = self.by_name.get(tokens.get(name.last))?.iter().copied();
        let mut found = all.filter(|it| searched.contains(&scopes.scope_of[*it]));
        let first = found.next().filter(|it| *it < holder)?;
        let is_same = |it: usize| {
            self.declarations[it].kind == Kind::Class
                && scopes.spelling_of[it] == scopes.spelling_of[first]
        };
        (self.declarations[first].is_bare_class() && found.all(is_same)).then_some(first)
    }

    /// What the template arguments after the identifier at `at` need.
    pub fn in_arguments(&self, at: usize, holder: usize) -> Vec<Need<'a>> {
        self.nested(at, holder, 0)
    }

    /// What is needed for the type in `item` to exist.
    pub fn in_type(&self, item: Range<usize>, holder: usize, depth: usize) -> Vec<Need<'a>> {
        let tokens = self.tokens;
        // Anything else makes a value, as in `Size{}`, or a pack that may be empty.
        let is_type = |(_, after): &(Name, usize)| {
            (*after..item.end).all(|at| matches!(tokens.get(at), b"*" | b"&" | b"const"))
        };
        let Some((name, _)) = self.name_in(item.clone()).filter(is_type) else { return Vec::new() };
        match self.named_at(name.first, holder) {
            Some(class) if class.name == name.last => {
                [self.nested(class.name, holder, depth + 1), vec![class.facts]].concat()
            }
            Some(class) => Vec::from_iter(self.has_nested(&class, name).then_some(class.facts)),
            None => match self.alias_target(name, holder).filter(|_| depth < DEEPEST_ARGUMENT) {
                Some((target, alias)) => self.in_type(target, alias, depth + 1),
                None => Vec::new(),
            },
        }
    }

    /// The type that a name stands for and the index of its alias, if nothing else has that name.
    fn alias_target(&self, name: Name, holder: usize) -> Option<(Range<usize>, usize)> {
        let (tokens, word) = (self.tokens, self.tokens.get(name.last));
        let [alias] = self.by_name.get(word).filter(|_| name.first == name.last)?[..] else {
            return None;
        };
        let it = Some(&self.declarations[alias]).filter(|it| it.kind == Kind::Alias)?;
        parameter(word, &self.declarations[holder], tokens).is_none().then_some(())?;
        let equals =
            tokens.outermost(it.specifiers..it.tokens.end).find(|&at| tokens.get(at) == b"=")?;
        Some((equals + 1..it.tokens.end - 1, alias))
    }

    /// Whether `name`, which starts with `class`, is that of a class in it, as `Text::Iterator` is.
    fn has_nested(&self, class: &Class<'a>, name: Name) -> bool {
        let tokens = self.tokens;
        let is_it =
            |it: &Declaration| it.kind == Kind::Class && it.name(tokens) == tokens.get(name.last);
        let mut definitions = self.definitions(class).map(|it| &self.declarations[it]).peekable();
        class.name + 2 == name.last
            && definitions.peek().is_some()
            && definitions.all(|it| it.members.iter().any(is_it))
    }

    /// The indices of the definitions that the class may have, with those of its specialisations.
    pub fn definitions(&self, class: &Class<'a>) -> impl Iterator<Item = usize> {
        let word = self.tokens.get(class.name);
        self.by_name.get(word).into_iter().flatten().copied().filter(move |&index| {
            let (it, scope) = (&self.declarations[index], self.scopes.scope_of[index]);
            let may_be_it = it.is_qualified() || class.facts.contains(&Fact::Declared(word, scope));
            it.kind == Kind::Class && it.body.is_some() && may_be_it
        })
    }

    fn nested(&self, at: usize, holder: usize, depth: usize) -> Vec<Need<'a>> {
        self.arguments(at, depth)
            .into_iter()
            .flat_map(|it| self.in_type(it, holder, depth))
            .collect()
    }

    pub fn arguments(&self, at: usize, depth: usize) -> Vec<Range<usize>> {
        let tokens = self.tokens;
        let has_any = tokens.get(at + 1) == b"<" && depth < DEEPEST_ARGUMENT;
        let end = has_any.then(|| tokens.after_angles(at + 1)).flatten();
        end.map_or(Vec::new(), |end| tokens.items(at + 2..end - 1))
    }

    /// The class that `item` starts with, and the token after its name and its arguments.
    pub fn class_in(&self, item: Range<usize>, holder: usize) -> Option<(Class<'a>, usize)> {
        let (name, after) = self.name_in(item)?;
        Some((self.named_at(name.first, holder).filter(|it| it.name == name.last)?, after))
    }

    pub fn name_in(&self, item: Range<usize>) -> Option<(Name, usize)> {
        let tokens = self.tokens;
        let is_prefix = |at: &usize| matches!(tokens.get(*at), b"const" | b"volatile" | b"struct");
        parser::name_at(tokens, item.clone().find(|at| !is_prefix(at))?)
            .filter(|it| it.1 <= item.end)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Position {
    First,
    Later,
}

/// Where the word stands among the declaration's template parameters, if it may be one.
pub(super) fn parameter(word: &[u8], holder: &Declaration, tokens: &Tokens) -> Option<Position> {
    let header = holder.tokens.start..holder.specifiers;
    let is_name =
        |&at: &usize| tokens.get(at) == word && matches!(tokens.get(at + 1), b"," | b">" | b"=");
    let at = header.clone().find(is_name)?;
    let is_later = (header.start..at).any(|at| tokens.get(at) == b",");
    Some(if is_later { Position::Later } else { Position::First })
}
