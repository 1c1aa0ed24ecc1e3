//! Finds the declarations that some roots can reach through the names in them.
//!
//! A name reaches every declaration of it that lookup could find, overloads and specialisations
//! included. There is one exception. A function or a specialisation that is for a certain class,
//! such as `exp(c10::complex<T>)`, waits until that class is reached, since no value can have the
//! class before then.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::unit::inner_names::InnerNames;
use crate::unit::outline::{Declaration, Kind};
use crate::unit::parser;
use crate::unit::scopes::{GLOBAL, Reference, Scope, Scopes};
use crate::unit::tokens::Tokens;

const OPERATOR: &[u8] = b"operator";
/// Functions that the language calls without a mention, in a range `for` or a structured binding.
const IMPLICIT_CALLS: &[&[u8]] = &[b"begin", b"end", b"get", OPERATOR];
/// How many aliases and using-declarations in a row are followed, which also ends a cycle.
const MOST_ALIASES: usize = 8;

pub(crate) struct Reachable<'t, 'a> {
    tokens: &'t Tokens<'a>,
    declarations: &'t [Declaration],
    scopes: Scopes<'t, 'a>,
    pub is_kept: Vec<bool>,
    unread: Vec<usize>,
    /// The declarations that a name has reached but that wait for classes. Each class is the list
    /// of its own declarations.
    waiting: HashMap<usize, Vec<Vec<usize>>>,
    lookups: HashMap<Reference<'a>, Lookup>,
    /// Argument-dependent lookup seeks each unqualified call in the namespace of each kept class.
    called: HashSet<&'a [u8]>,
    associated: HashSet<Scope>,
    /// The numbers and strings in kept declarations, and the literal operators that none has used.
    literals: HashSet<&'a [u8]>,
    literal_operators: BTreeSet<usize>,
}

struct Lookup {
    found: Vec<usize>,
    /// The first kept declaration that does not compile unless the name is declared before it.
    needed_by: Option<usize>,
    is_called: bool,
}

impl<'t, 'a> Reachable<'t, 'a> {
    pub fn from(
        roots: impl Iterator<Item = usize>,
        tokens: &'t Tokens<'a>,
        declarations: &'t [Declaration],
    ) -> Self {
        let mut this = Self {
            tokens,
            declarations,
            scopes: Scopes::of(tokens, declarations),
            is_kept: vec![false; declarations.len()],
            unread: Vec::new(),
            waiting: HashMap::default(),
            lookups: HashMap::default(),
            called: IMPLICIT_CALLS.iter().copied().collect(),
            associated: HashSet::from_iter([GLOBAL]),
            literals: HashSet::default(),
            literal_operators: BTreeSet::new(),
        };
        roots.for_each(|index| this.keep(index));
        while !this.unread.is_empty() {
            while let Some(index) = this.unread.pop() {
                this.read(index);
            }
            this.look_up_by_arguments();
            this.stop_waiting();
            if this.unread.is_empty() {
                this.keep_what_must_be_declared();
            }
        }
        this.drop_empty_using_declarations();
        this
    }

    /// The names of which a declaration was found and yet left out.
    pub fn names_with_omissions(&self) -> Vec<Vec<u8>> {
        let name = |index: &usize| self.declarations[*index].name(self.tokens).to_vec();
        self.waiting.keys().map(name).collect()
    }

    fn keep(&mut self, index: usize) {
        if !std::mem::replace(&mut self.is_kept[index], true) {
            self.waiting.remove(&index);
            self.unread.push(index);
        }
    }

    fn offer(&mut self, index: usize) {
        let (it, tokens) = (&self.declarations[index], self.tokens);
        if self.is_kept[index] || self.waiting.contains_key(&index) {
            return;
        }
        let is_host_only = it.is_host_function(tokens);
        let is_needless = it.kind == Kind::Instantiation
            || is_host_only && it.is_qualified() && it.removable_body(tokens).is_some()
            || is_host_only && it.name(tokens) == OPERATOR && !tokens.is_users(it.tokens.start);
        if it.literal_suffix(tokens).is_some() {
            self.literal_operators.insert(index);
        } else if !is_needless {
            let classes = self.classes_needed_by(index);
            match classes.iter().all(|class| self.has_any(class)) {
                true => self.keep(index),
                false => drop(self.waiting.insert(index, classes)),
            }
        }
    }

    fn has_any(&self, indices: &[usize]) -> bool {
        indices.iter().any(|&index| self.is_kept[index])
    }

    /// Follows the names in a kept declaration.
    fn read(&mut self, index: usize) {
        let (it, tokens) = (&self.declarations[index], self.tokens);
        if it.kind == Kind::UsingDeclaration {
            return;
        }
        let mut scopes = vec![self.scopes.scope_of[index]];
        if it.kind == Kind::Class {
            self.associated.insert(scopes[0]);
        }
        let mut bodies = host_bodies(it, tokens).into_iter().peekable();
        let (mut aliases, inner) = (HashMap::default(), InnerNames::of(it, tokens));
        let mut at = it.tokens.start;
        self.refer(
            Reference { name: OPERATOR, scope: scopes[0], is_qualified: false },
            None,
            false,
        );
        while at < it.tokens.end {
            if let Some(body) = bodies.next_if(|body| body.start <= at) {
                at = body.end;
                continue;
            }
            if tokens.get(at) == b"namespace" {
                // A using-directive or a namespace alias, inside a function.
                let is_alias = tokens.get(at + 2) == b"=";
                let first = at + if is_alias { 3 } else { 1 };
                let first = first + usize::from(tokens.get(first) == b"::");
                let target = self.scopes.namespace_at(scopes[0], first);
                match is_alias {
                    true => aliases.extend(target.map(|it| (tokens.get(at + 1), it))),
                    false => scopes.extend(target.filter(|it| !scopes.contains(it))),
                }
            } else if !tokens.is_identifier(at) {
                self.literals.extend(
                    Some(tokens.get(at))
                        .filter(|it| it.last().is_some_and(u8::is_ascii_alphanumeric)),
                );
            } else if tokens.before(at).ends_with(b"\"") || tokens.before(at).ends_with(b"'") {
                self.literals.insert(tokens.get(at));
            }
            if tokens.is_identifier(at) && self.scopes.starts_name(at) && !inner.hides(at) {
                let aliased = aliases.get(tokens.get(at)).filter(|_| tokens.get(at + 1) == b"::");
                if let Some(&scope) = aliased {
                    self.read_name(self.scopes.reference_within(scope, at + 2), index);
                }
                for &scope in &scopes {
                    self.read_name(self.scopes.reference(scope, at), index);
                }
            }
            at += 1;
        }
    }

    fn read_name(&mut self, (reference, at): (Reference<'a>, usize), user: usize) {
        let next = self.tokens.get(at + 1);
        let is_called = matches!(next, b"(" | b"<") && reference.name != OPERATOR;
        if is_called && !reference.is_qualified {
            self.called.insert(reference.name);
        }
        let must_be_declared = reference.is_qualified || is_called && next == b"<";
        self.refer(reference, must_be_declared.then_some(user), is_called);
    }

    fn refer(&mut self, reference: Reference<'a>, needed_by: Option<usize>, is_called: bool) {
        if let Some(lookup) = self.lookups.get_mut(&reference) {
            lookup.needed_by = lookup.needed_by.into_iter().chain(needed_by).min();
            lookup.is_called |= is_called;
            return;
        }
        let (mut found, mut usings) = (Vec::new(), Vec::new());
        self.resolve(reference, 0, &mut found, &mut usings);
        usings.into_iter().for_each(|index| self.keep(index));
        found.iter().for_each(|&index| self.offer(index));
        self.lookups.insert(reference, Lookup { found, needed_by, is_called });
    }

    /// Looks a name up, through any using-declarations, which are added to `usings`.
    fn resolve(
        &self,
        reference: Reference,
        depth: usize,
        found: &mut Vec<usize>,
        usings: &mut Vec<usize>,
    ) {
        for index in self.scopes.look_up(reference) {
            if self.declarations[index].kind != Kind::UsingDeclaration {
                found.push(index);
            } else if depth < MOST_ALIASES && !usings.contains(&index) {
                usings.push(index);
                self.resolve(self.target_of(index), depth + 1, found, usings);
            }
        }
    }

    fn found_by(&self, reference: Reference) -> Vec<usize> {
        let mut found = Vec::new();
        self.resolve(reference, 0, &mut found, &mut Vec::new());
        found
    }

    fn target_of(&self, using: usize) -> Reference<'a> {
        self.scopes
            .reference(self.scopes.scope_of[using], self.declarations[using].names[0].first)
            .0
    }

    fn look_up_by_arguments(&mut self) {
        let found = self.called.iter().flat_map(|name| self.scopes.everywhere(name));
        let found =
            found.filter(|(scope, index)| !self.is_kept[*index] && self.associated.contains(scope));
        for (_, index) in Vec::from_iter(found.copied()) {
            match self.declarations[index].kind {
                Kind::Function => self.offer(index),
                Kind::UsingDeclaration => {
                    let target = self.target_of(index);
                    if self
                        .found_by(target)
                        .iter()
                        .all(|it| self.declarations[*it].kind == Kind::Function)
                    {
                        self.keep(index);
                        self.refer(target, None, false);
                    }
                }
                _ => {}
            }
        }
    }

    fn stop_waiting(&mut self) {
        let is_used = |index: &&usize| {
            let suffix = self.declarations[**index].literal_suffix(self.tokens).unwrap_or_default();
            let is_hexadecimal = |it: &[u8]| it.starts_with(b"0x") && !suffix.starts_with(b"_");
            let is_whole = |it: &[u8]| {
                suffix.starts_with(b"_") || !it.last().is_some_and(u8::is_ascii_alphabetic)
            };
            self.literals
                .iter()
                .filter_map(|it| it.strip_suffix(suffix))
                .any(|it| is_whole(it) && !is_hexadecimal(it))
        };
        Vec::from_iter(self.literal_operators.iter().filter(is_used).copied())
            .into_iter()
            .for_each(|index| self.keep(index));
        let ready =
            self.waiting.iter().filter(|(_, classes)| classes.iter().all(|it| self.has_any(it)));
        Vec::from_iter(ready.map(|(index, _)| *index))
            .into_iter()
            .for_each(|index| self.keep(index));
    }

    /// Keeps declarations that wait for a class, where their name would otherwise be undeclared.
    /// An argument may also convert to the class, as a `float` does to a `Half`.
    fn keep_what_must_be_declared(&mut self) {
        let mut needed = BTreeSet::new();
        for Lookup { found, needed_by, is_called } in self.lookups.values() {
            let waiting = || found.iter().copied().filter(|it| self.waiting.contains_key(it));
            if needed_by.is_some_and(|user| !found.iter().any(|&it| it <= user && self.is_kept[it]))
            {
                needed.extend(waiting().min().filter(|it| Some(*it) <= *needed_by));
            }
            if *is_called && !self.has_any(found) {
                let is_for_devices =
                    |it: &usize| self.declarations[*it].has_attribute(self.tokens, &["device"]);
                needed.extend(waiting().filter(is_for_devices));
            }
        }
        needed.into_iter().for_each(|index| self.keep(index));
    }

    fn drop_empty_using_declarations(&mut self) {
        for index in 0..self.declarations.len() {
            if self.is_kept[index] && self.declarations[index].kind == Kind::UsingDeclaration {
                // Look at the nearest declarations, since earlier using-declarations may be dropped.
                let targets = self.scopes.look_up(self.target_of(index));
                let symbol = |index: usize| self.declarations[index].operator_symbol(self.tokens);
                let mut earlier = targets
                    .into_iter()
                    .filter(|it| *it < index && symbol(*it) == symbol(index))
                    .peekable();
                let is_kept = earlier.peek().is_none() || earlier.any(|it| self.is_kept[it]);
                self.is_kept[index] = is_kept;
            }
        }
    }

    /// The classes that a function's parameters have, or that a specialisation is for.
    fn classes_needed_by(&self, index: usize) -> Vec<Vec<usize>> {
        let (it, tokens) = (&self.declarations[index], self.tokens);
        let Some(name) = it.names.first() else { return Vec::new() };
        let own = match it.is_qualified() {
            true => self.scopes.reference(self.scopes.scope_of[index], name.first).1,
            false => name.last,
        };
        let arguments =
            Some(own + 1).filter(|&at| tokens.get(at) == b"<" && tokens.get(own) != OPERATOR);
        let arguments = arguments.and_then(|at| Some(at + 1..tokens.after_angles(at)? - 1));
        // A member that is defined outside its class is always kept with the class.
        let parameters = it.parameters.filter(|_| it.kind == Kind::Function && own == name.last);
        let parameters = parameters.map(|at| at + 1..tokens.partner(at));
        let items = arguments.into_iter().chain(parameters).flat_map(|list| tokens.items(list));
        let has_default =
            |item: &Range<usize>| tokens.outermost(item.clone()).any(|at| tokens.get(at) == b"=");
        let items = items.filter(|item| !has_default(item) || it.is_host_function(tokens));
        items.flat_map(|item| self.classes_in(item.start, index, 0)).collect()
    }

    /// The classes that the type at `at` is made of, each as the list of its declarations. `user` is
    /// the declaration that holds the type.
    fn classes_in(&self, mut at: usize, user: usize, depth: usize) -> Vec<Vec<usize>> {
        let (tokens, holder) = (self.tokens, &self.declarations[user]);
        while matches!(
            tokens.get(at),
            b"const" | b"volatile" | b"struct" | b"class" | b"enum" | b"typedef"
        ) {
            at += 1;
        }
        let Some((name, end)) = parser::name_at(tokens, at).filter(|_| depth < MOST_ALIASES) else {
            return Vec::new();
        };
        let (reference, named) = self.scopes.reference(self.scopes.scope_of[user], name.first);
        let is_parameter = |at| {
            tokens.get(at) == reference.name && matches!(tokens.get(at + 1), b"," | b">" | b"=")
        };
        if tokens.get(end) == b"::"
            || !reference.is_qualified && (holder.tokens.start..holder.specifiers).any(is_parameter)
        {
            return Vec::new();
        }
        let is_member = |it: &Declaration| it.name(tokens) != reference.name && it.is_qualified();
        let mut found = self.found_by(reference);
        found.retain(|&index| {
            let it = &self.declarations[index];
            !matches!(it.kind, Kind::Function | Kind::Instantiation)
                && !is_member(it)
                && index != user
        });
        let all = || found.iter().map(|index| &self.declarations[*index]);
        if all().all(|it| it.kind == Kind::Alias)
            && let [alias] = found[..]
            && named == name.last
        {
            let it = &self.declarations[alias];
            let equals =
                tokens.outermost(it.specifiers..it.tokens.end).find(|&at| tokens.get(at) == b"=");
            return self.classes_in(equals.map_or(it.specifiers, |at| at + 1), alias, depth + 1);
        }
        // A member type counts only if it is a class. A `typedef` there may be for any type.
        let is_nested =
            |it: &Declaration| it.kind == Kind::Class && it.name(tokens) == tokens.get(name.last);
        let is_class = named == name.last || all().any(|it| it.members.iter().any(is_nested));
        // C's `typedef struct a a;` names the class again.
        let is_same = |it: &Declaration| {
            it.kind == Kind::Class
                || it.kind == Kind::Alias && tokens.get(it.specifiers + 2) == reference.name
        };
        if found.is_empty() || !is_class || !all().all(is_same) {
            return Vec::new();
        }
        let arguments = Some(named + 1).filter(|&at| tokens.get(at) == b"<");
        let arguments =
            arguments.and_then(|at| Some(tokens.items(at + 1..tokens.after_angles(at)? - 1)));
        // An argument that goes on after its name may be an expression, such as `a<b>::value`.
        let is_type = |item: &Range<usize>| {
            tokens.outermost(item.clone()).all(|at| !matches!(tokens.get(at), b"(" | b"{"))
        };
        let inner = arguments
            .into_iter()
            .flatten()
            .filter(is_type)
            .flat_map(|item| self.classes_in(item.start, user, depth + 1));
        inner.chain([found.clone()]).collect()
    }
}

/// The bodies in a declaration that device code cannot need, in order.
pub(crate) fn host_bodies(declaration: &Declaration, tokens: &Tokens) -> Vec<Range<usize>> {
    let mut bodies = Vec::new();
    declaration.visit(&mut |it, _| {
        bodies.extend(it.removable_body(tokens).filter(|_| it.is_host_function(tokens)));
    });
    bodies
}
