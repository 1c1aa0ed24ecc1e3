//! Divides a library's text into the pieces that are kept or dropped as one.

use std::ops::Range;

use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::{HashMap, HashSet};

use crate::cut::library::facts::{Fact, Numbers, OPERATOR, Use};
use crate::cut::library::graph::{ALWAYS, Graph, Pieces};
use crate::cut::library::rules::{Reader, Rules};
use crate::cut::library::scopes::{GLOBAL, Scopes};
use crate::cut::library::uses::{self, Context};

pub(super) struct Division {
    pub graph: Graph,
    /// Each token's piece.
    pub owners: Vec<u32>,
    /// The piece for what each of the given bodies uses.
    pub bodies: Vec<u32>,
}

pub(super) fn of(
    tokens: &Tokens,
    declarations: &[Declaration],
    reader: Reader,
    bodies: &[Range<usize>],
) -> Division {
    let mut divider = Divider::of(tokens, declarations, reader);
    let owners = divider.owners.clone();
    let bodies = bodies.iter().map(|it| divider.add_body(it.clone())).collect();
    let needed = HashSet::from_iter(divider.numbers.0.keys().filter_map(Fact::word));
    (0..declarations.len()).for_each(|index| divider.add_uses(index, &needed));
    Division { graph: Graph::of(divider.list, &divider.numbers), owners, bodies }
}

/// The runs of a declaration's tokens that belong to one piece, each with that piece.
pub(super) fn runs(it: &Declaration, owners: &[u32]) -> impl Iterator<Item = (u32, Range<usize>)> {
    let mut end = it.tokens.start;
    owners[it.tokens.clone()].chunk_by(PartialEq::eq).map(move |run| {
        end += run.len();
        (run[0], end - run.len()..end)
    })
}

struct Divider<'t, 'a> {
    tokens: &'t Tokens<'a>,
    numbers: Numbers<'a>,
    list: Pieces,
    /// Each token's piece.
    owners: Vec<u32>,
    /// The piece that seeks each of these classes, by the first token of its name, in place of that token's owner.
    seekers: HashMap<(usize, &'a [u8]), u32>,
    declarations: &'t [Declaration],
    scopes: Scopes<'t, 'a>,
    reader: Reader<'t>,
}

impl<'t, 'a> Divider<'t, 'a> {
    /// The pieces and their needs. What their text uses is not read yet.
    fn of(tokens: &'t Tokens<'a>, declarations: &'t [Declaration], reader: Reader<'t>) -> Self {
        let (list, owners) = (Pieces::new(), vec![ALWAYS; tokens.len()]);
        let (numbers, scopes) =
            (Numbers::for_declarations(declarations.len()), Scopes::of(tokens, &[]));
        let seekers = HashMap::default();
        let mut this =
            Self { tokens, numbers, list, owners, seekers, declarations, scopes, reader };
        let (rules, scopes) =
            (Rules::new(tokens, declarations, reader), Scopes::of(tokens, declarations));
        for (index, it) in declarations.iter().enumerate().filter(|(_, it)| !it.is_brace()) {
            let scope = scopes.scope_of[index];
            let piece = this.add(ALWAYS, &rules.for_declaration(index));
            let mut text = piece;
            if it.is_bare_class() {
                this.give(piece, Fact::Forward(index));
                text = this.add(ALWAYS, &[[Fact::Forward(index)]]);
            }
            this.add_with_members(it, text, (&rules, index));
            for name in it.names.iter().filter(|name| it.declares_class(name, tokens)) {
                this.give(piece, Fact::Declared(tokens.get(name.last), scope));
            }
            for fact in rules.given_by_operator(index) {
                this.give(piece, fact);
            }
            if matches!(it.kind, Kind::Class | Kind::Unknown) {
                this.give(piece, Fact::Associated(scope));
            }
        }
        for (own, named) in rules.namespaces_of_operators_usings() {
            this.add_step([Fact::Sought(OPERATOR, own); 2], Fact::Sought(OPERATOR, named));
            this.add_step([Fact::Hiding(own); 2], Fact::Hiding(named));
        }
        this.add_lookup(declarations, &scopes);
        this.add_braces(declarations);
        Self { scopes, ..this }
    }

    fn add(&mut self, parent: u32, needs: &[impl AsRef<[Fact<'a>]>]) -> u32 {
        self.list.add(parent, needs, &mut self.numbers)
    }

    fn give(&mut self, piece: u32, fact: Fact<'a>) {
        self.list.give(piece, self.numbers.of(fact));
    }

    fn add_with_members(
        &mut self,
        it: &Declaration,
        piece: u32,
        (rules, index): (&Rules<'t, 'a>, usize),
    ) {
        self.owners[it.tokens.clone()].fill(piece);
        for member in &it.members {
            let needs = rules.for_member(member, it, index);
            let own = if needs.is_empty() { piece } else { self.add(piece, &needs) };
            for name in member.names.iter().filter(|_| !member.has(self.tokens, &["friend"])) {
                self.give(own, Fact::Word(self.tokens.get(name.last), Use::MemberKept));
            }
            if let Some((classes, need)) = rules.for_incomplete_parameters(member, index) {
                let seeker = self.add(own, &[need]);
                for (name, forward) in classes {
                    self.seekers.insert((name.first, self.tokens.get(name.last)), seeker);
                    self.give(own, Fact::Forward(forward));
                }
            }
            self.add_with_members(member, own, (rules, index));
        }
    }

    fn add_body(&mut self, body: Range<usize>) -> u32 {
        let piece = self.add(self.owners[body.start], &[[]; 0]);
        self.owners[body].fill(piece);
        piece
    }

    fn add_step(&mut self, needs: [Fact<'a>; 2], result: Fact<'a>) {
        let piece = self.add(ALWAYS, &needs.map(|it| [it]));
        self.give(piece, result);
    }

    /// Adds the steps by which the source's names, and calls anywhere, reach a namespace.
    fn add_lookup(&mut self, declarations: &[Declaration], scopes: &Scopes<'t, 'a>) {
        let mut seen = HashSet::default();
        for (it, &scope) in declarations.iter().zip(&scopes.scope_of).filter(|it| !it.0.is_brace())
        {
            for word in it.names.iter().map(|name| self.tokens.get(name.last)) {
                if asks_about_operators(it, self.tokens) {
                    let by_source = [Fact::Word(word, Use::InSource), Fact::Visible(scope)];
                    self.add_step(by_source, Fact::Word(OPERATOR, Use::Probed));
                }
                if seen.insert((word, scope)) {
                    let reaches = [Fact::Word(word, Use::QualifiedInSource), Fact::Open(scope)];
                    let named = [Fact::Word(word, Use::InSource), Fact::Visible(scope)];
                    let by_source = self.add(ALWAYS, &[&named[..1], &named[1..], &reaches]);
                    self.give(by_source, Fact::Sought(word, scope));
                    let by_call = self.add(by_source, &[[Fact::Word(word, Use::InvokedInSource)]]);
                    self.give(by_call, Fact::Invoked(word, scope));
                    let by_arguments = [Fact::Word(word, Use::Call), Fact::Associated(scope)];
                    self.add_step(by_arguments, Fact::Called(word, scope));
                }
            }
        }
        for (scope, namespace) in scopes.namespaces.iter().enumerate() {
            let mut children = Vec::from_iter(&namespace.children);
            children.sort();
            for (name, child) in
                children.into_iter().flat_map(|(a, b)| b.iter().map(move |b| (a, b)))
            {
                // `a::b` does not name `::b`, unless `a` may be an inline namespace at global scope.
                let reached = match scope == GLOBAL && !scopes.has_name_for_global() {
                    true => Fact::Word(name, Use::OutermostInSource),
                    false => Fact::Visible(scope),
                };
                self.add_step(
                    [Fact::Word(name, Use::NamespaceInSource), reached],
                    Fact::Visible(*child),
                );
                self.add_step([Fact::Word(name, Use::OpenedInSource), reached], Fact::Open(*child));
                self.add_step(
                    [Fact::Word(name, Use::EnteredInSource), reached],
                    Fact::Hiding(*child),
                );
            }
            // The source may declare a class in any namespace that it can see.
            self.add_step([Fact::Visible(scope); 2], Fact::Associated(scope));
            for used in &namespace.used {
                self.add_step([Fact::Visible(scope); 2], Fact::Visible(*used));
                self.add_step([Fact::Open(scope); 2], Fact::Open(*used));
            }
        }
        self.give(ALWAYS, Fact::Visible(GLOBAL));
        self.give(ALWAYS, Fact::Open(GLOBAL));
    }

    /// A namespace's block goes if it is left empty, unless it is the first to be spelled so. That
    /// one declares the namespace, and may make it `inline` or give it attributes.
    fn add_braces(&mut self, declarations: &[Declaration]) {
        let (tokens, mut open, mut seen) = (self.tokens, Vec::new(), HashSet::default());
        for it in declarations {
            let outer = open.last().map(|it: &&Declaration| it.tokens.start);
            let mut piece = self.owners[it.tokens.start];
            match (it.kind, outer) {
                (Kind::Open, _) => {
                    open.push(it);
                    let path = open.iter().map(|it| &tokens.text[tokens.bytes(it.tokens.clone())]);
                    let is_first = seen.insert(Vec::from_iter(path));
                    let need = (!is_first).then_some([Fact::Occupied(it.tokens.start)]);
                    piece = self.add(ALWAYS, need.as_slice());
                    self.owners[it.tokens.clone()].fill(piece);
                }
                (Kind::Close, Some(start)) => {
                    self.owners[it.tokens.start] = self.owners[start];
                    open.pop();
                    continue;
                }
                _ => {}
            }
            outer.into_iter().for_each(|start| self.give(piece, Fact::Occupied(start)));
        }
    }

    /// A fact that no piece needs has no number, and is not noted. Only the `needed` words are in any that has one.
    fn add_uses(&mut self, index: usize, needed: &HashSet<&[u8]>) {
        let (tokens, it) = (self.tokens, &self.declarations[index]);
        let is_for_namespace = matches!(it.kind, Kind::UsingDirective | Kind::NamespaceAlias);
        if it.is_brace() || is_for_namespace || it.is_bare_class() {
            return;
        }
        let Self { numbers, list, owners, seekers, scopes, .. } = self;
        let (scope, is_own) = (scopes.scope_of[index], self.reader.is_own(index));
        let mut give = |at: usize, fact| {
            let Some(number) = numbers.0.get(&fact) else { return };
            let seeker =
                if let Fact::Sought(word, _) = fact { seekers.get(&(at, word)) } else { None };
            list.give(*seeker.unwrap_or(&owners[at]), *number);
        };
        // The names in `void a::B::f() {}` are also sought from `a`.
        let defined = it.names.iter().filter(|_| it.kind != Kind::UsingDeclaration);
        let steps = defined.flat_map(|it| {
            scopes.steps(it.first, &scopes.searched_from(scope)).into_iter().skip(1)
        });
        let outer = Vec::from_iter(steps.flat_map(|it| it.1).chain([scope]));
        let mut declarators = HashSet::default();
        it.visit(&mut |member, _| {
            declarators.extend(uses::declarators(member, tokens));
            if uses::converts_to_any(member, tokens) {
                let fact = Fact::Word(OPERATOR, Use::ConvertsToAny);
                give(member.tokens.start, fact);
            }
            // Any class may override it.
            if member.kind == Kind::Function && member.is_marked_virtual(tokens) {
                for how in [Use::Method, Use::OwnMethod] {
                    let fact = Fact::Word(member.name(tokens), how);
                    give(member.tokens.start, fact);
                }
            }
        });
        let sees_other_members = uses::sees_other_members(it, tokens);
        scopes.inside(it, &outer, |scopes, searched| {
            let context = Context { tokens, scopes, searched, index, sees_other_members, is_own };
            for scope in searched {
                give(it.tokens.start, Fact::Sought(OPERATOR, *scope));
            }
            for at in it.tokens.clone() {
                let is_idle = tokens.is_identifier(at)
                    && (declarators.contains(&at)
                        || !needed.contains(tokens.get(at)) && tokens.get(at + 1) != b"::");
                if !is_idle {
                    context.read(at, |fact| give(at, fact));
                }
            }
        });
    }
}

/// Whether it is a concept, or a class that tests for operators. A class with a constructor is taken
/// to hold data, and not to answer a question.
fn asks_about_operators(it: &Declaration, tokens: &Tokens) -> bool {
    it.has(tokens, &["concept"])
        || it.kind == Kind::Class
            && it.members.iter().all(|member| member.name(tokens) != it.name(tokens))
            && uses::probes_operators(tokens, it.tokens.clone())
}
