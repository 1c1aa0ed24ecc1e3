//! The namespaces of a library, and those in which a name may be sought.
//!
//! Every answer is a superset of the compiler's. It ignores that an inner name hides an outer one,
//! and where in the text a declaration stands.

use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashMap;

/// A namespace's index. An inline or anonymous namespace shares its parent's.
pub(super) type Scope = usize;
pub(super) const GLOBAL: Scope = 0;

#[derive(Default)]
pub(super) struct Namespace<'a> {
    parent: Option<Scope>,
    /// The namespaces in it, and what its namespace aliases may stand for.
    pub children: HashMap<&'a [u8], Vec<Scope>>,
    /// The namespaces that its using-directives may name.
    pub used: Vec<Scope>,
}

pub(super) struct Scopes<'t, 'a> {
    tokens: &'t Tokens<'a>,
    pub namespaces: Vec<Namespace<'a>>,
    /// The namespace in which each declaration stands.
    pub scope_of: Vec<Scope>,
    /// For each declaration, a number for how the blocks around it are spelled. It tells inline namespaces apart.
    pub spelling_of: Vec<usize>,
}

/// An identifier in a qualified name, and the namespaces in which it is sought.
pub(super) type Step = (usize, Vec<Scope>);

impl<'t, 'a> Scopes<'t, 'a> {
    pub fn of(tokens: &'t Tokens<'a>, declarations: &[Declaration]) -> Self {
        let (namespaces, (scope_of, spelling_of)) =
            (vec![Namespace::default()], Default::default());
        let mut this = Self { tokens, namespaces, scope_of, spelling_of };
        let (mut open, mut spellings) = (Vec::new(), HashMap::default());
        for it in declarations {
            let (scope, spelling) = open.last().copied().unwrap_or((GLOBAL, 0));
            this.scope_of.push(scope);
            this.spelling_of.push(spelling);
            match it.kind {
                Kind::Open => {
                    let inner = it.names.iter().fold(scope, |scope, it| this.open(scope, it.last));
                    let (text, next) = (tokens.bytes(it.tokens.clone()), spellings.len() + 1);
                    let spelling = spellings.entry((spelling, &tokens.text[text])).or_insert(next);
                    open.push((inner, *spelling));
                }
                Kind::Close => drop(open.pop()),
                Kind::UsingDirective | Kind::NamespaceAlias => this.add_statements(it, scope),
                _ => {}
            }
        }
        this
    }

    /// Calls `read` with the namespaces in which the names inside a declaration are sought. Those
    /// are the ones that are searched from each of `outer`, and those that its functions' own
    /// directives name. Its functions' namespace aliases hold during the call.
    pub fn inside(
        &mut self,
        it: &Declaration,
        outer: &[Scope],
        read: impl FnOnce(&Self, &[Scope]),
    ) {
        let mut used = Vec::new();
        outer.iter().for_each(|it| add_new(&mut used, self.searched_from(*it)));
        let scope = self.namespaces.len();
        self.namespaces.push(Namespace { used, ..Namespace::default() });
        self.add_statements(it, scope);
        read(self, &self.searched_from(scope));
        self.namespaces.pop();
    }

    fn add_statements(&mut self, it: &Declaration, scope: Scope) {
        let tokens = self.tokens;
        for at in it.tokens.clone().filter(|&at| tokens.get(at) == b"namespace") {
            let is_alias = tokens.get(at + 2) == b"=";
            let targets = self.named_at(at + if is_alias { 3 } else { 1 }, scope);
            let namespace = &mut self.namespaces[scope];
            match is_alias {
                true => add_new(namespace.children.entry(tokens.get(at + 1)).or_default(), targets),
                false => add_new(&mut namespace.used, targets),
            }
        }
    }

    /// The namespaces whose names a using-directive at global scope may show.
    pub fn shown_by(&self, directive: &Declaration) -> Vec<Scope> {
        let keyword = directive.tokens.clone().find(|&at| self.tokens.get(at) == b"namespace");
        self.with_used(keyword.map_or(Vec::new(), |at| self.named_at(at + 1, GLOBAL)))
    }

    /// The namespaces that the name which starts at `first` may stand for in `scope`.
    fn named_at(&self, first: usize, scope: Scope) -> Vec<Scope> {
        let first = first + usize::from(self.tokens.get(first) == b"::");
        let last = self.steps(first, &self.searched_from(scope)).pop();
        last.map_or(Vec::new(), |(at, scopes)| self.children(&scopes, at))
    }

    fn open(&mut self, parent: Scope, name: usize) -> Scope {
        let is_inline = self.tokens.opens_inline_namespace(name);
        let fresh = if is_inline { parent } else { self.namespaces.len() };
        let children = &mut self.namespaces[parent].children;
        let scope = children.entry(self.tokens.get(name)).or_insert(vec![fresh]).first().copied();
        if scope == Some(self.namespaces.len()) {
            self.namespaces.push(Namespace { parent: Some(parent), ..Namespace::default() });
        }
        scope.unwrap_or(parent)
    }

    /// The namespaces in which a name without a qualifier is sought.
    pub fn searched_from(&self, scope: Scope) -> Vec<Scope> {
        self.with_used(self.around(scope).collect())
    }

    /// Whether a named namespace shares the global one's index.
    pub fn has_name_for_global(&self) -> bool {
        self.namespaces[GLOBAL].children.values().any(|it| it.contains(&GLOBAL))
    }

    /// The namespace, and those that it is in.
    pub fn around(&self, scope: Scope) -> impl Iterator<Item = Scope> {
        std::iter::successors(Some(scope), |it| self.namespaces[*it].parent)
    }

    fn with_used(&self, mut all: Vec<Scope>) -> Vec<Scope> {
        let mut done = 0;
        while let Some(&scope) = all.get(done) {
            add_new(&mut all, self.namespaces[scope].used.iter().copied());
            done += 1;
        }
        all
    }

    /// The namespaces that the identifier at `at` may name, if it is sought in `scopes`.
    fn children(&self, scopes: &[Scope], at: usize) -> Vec<Scope> {
        let child = |it: &Scope| self.namespaces[*it].children.get(self.tokens.get(at));
        let mut found = Vec::new();
        add_new(&mut found, scopes.iter().filter_map(child).flatten().copied());
        found
    }

    /// Follows the name that starts at `at` for as long as its qualifiers may be namespaces.
    pub fn steps(&self, mut at: usize, searched: &[Scope]) -> Vec<Step> {
        let tokens = self.tokens;
        let mut scopes =
            if tokens.before(at) == b"::" { self.with_used(vec![GLOBAL]) } else { searched.into() };
        let mut steps = Vec::new();
        while !scopes.is_empty() && tokens.is_identifier(at) {
            let inner =
                if tokens.get(at + 1) == b"::" { self.children(&scopes, at) } else { vec![] };
            steps.push((at, std::mem::replace(&mut scopes, self.with_used(inner))));
            at += 2 + usize::from(tokens.get(at + 2) == b"template");
        }
        steps
    }
}

fn add_new(list: &mut Vec<Scope>, more: impl IntoIterator<Item = Scope>) {
    for scope in more {
        if !list.contains(&scope) {
            list.push(scope);
        }
    }
}
