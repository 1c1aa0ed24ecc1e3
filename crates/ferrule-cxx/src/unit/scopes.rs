//! An index of the names at namespace scope, and the lookup of a name in it.
//!
//! A lookup may find more declarations than a compiler's would, but never fewer: it ignores that an
//! inner name hides an outer one, and where in the text a declaration stands.

use foldhash::HashMap;

use crate::unit::outline::{Declaration, Kind, Name};
use crate::unit::parser::is_keyword;
use crate::unit::tokens::Tokens;

/// A namespace's index. An inline or anonymous namespace shares its parent's.
pub(crate) type Scope = usize;
pub(crate) const GLOBAL: Scope = 0;

#[derive(Default)]
struct Namespace<'a> {
    parent: Option<Scope>,
    /// The namespaces and the namespace aliases in it.
    children: HashMap<&'a [u8], Scope>,
    /// The namespaces that its using-directives name.
    used: Vec<Scope>,
}

/// A use of a name, reduced to the first of its identifiers that is no namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reference<'a> {
    pub name: &'a [u8],
    /// The namespace that qualifies the name, or else the one in which it is used.
    pub scope: Scope,
    pub is_qualified: bool,
}

pub(crate) struct Scopes<'t, 'a> {
    tokens: &'t Tokens<'a>,
    namespaces: Vec<Namespace<'a>>,
    /// The declarations of each name, by index. A member that is defined outside its class is
    /// listed under the class's name.
    declared: HashMap<&'a [u8], Vec<(Scope, usize)>>,
    /// The namespace in which each declaration's own names are looked up.
    pub scope_of: Vec<Scope>,
}

impl<'t, 'a> Scopes<'t, 'a> {
    pub fn of(tokens: &'t Tokens<'a>, declarations: &[Declaration]) -> Self {
        let (namespaces, declared) = (vec![Namespace::default()], HashMap::default());
        let (mut this, mut open) =
            (Self { tokens, namespaces, declared, scope_of: Vec::new() }, Vec::new());
        for (index, it) in declarations.iter().enumerate() {
            let mut scope = open.last().copied().unwrap_or(GLOBAL);
            match (it.kind, it.names.as_slice()) {
                (Kind::Open, names) => {
                    open.push(names.iter().fold(scope, |scope, name| this.open(scope, name.last)));
                }
                (Kind::Close, _) => drop(open.pop()),
                (Kind::NamespaceAlias, [alias, first, ..]) => {
                    let target = this.namespace_at(scope, first.first);
                    let entry = target.map(|it| (tokens.get(alias.last), it));
                    this.namespaces[scope].children.extend(entry);
                }
                (Kind::UsingDirective, [name]) => {
                    let target = this.namespace_at(scope, name.first);
                    let used = &mut this.namespaces[scope].used;
                    used.extend(target.filter(|it| !used.contains(it)));
                }
                (Kind::UsingDeclaration, [name]) => this.add(tokens.get(name.last), scope, index),
                (_, names) => {
                    for Name { first, last } in names {
                        let reference = match first == last {
                            true => {
                                Reference { name: tokens.get(*last), scope, is_qualified: false }
                            }
                            false => this.reference(scope, *first).0,
                        };
                        this.add(reference.name, reference.scope, index);
                        scope = reference.scope;
                    }
                }
            }
            this.scope_of.push(scope);
        }
        this
    }

    fn open(&mut self, parent: Scope, name: usize) -> Scope {
        let tokens = self.tokens;
        let is_inline = [1, 2].iter().any(|it| tokens.get(name.wrapping_sub(*it)) == b"inline");
        let fresh = if is_inline { parent } else { self.namespaces.len() };
        let scope = *self.namespaces[parent].children.entry(tokens.get(name)).or_insert(fresh);
        if scope == self.namespaces.len() {
            self.namespaces.push(Namespace { parent: Some(parent), ..Namespace::default() });
        }
        scope
    }

    fn add(&mut self, name: &'a [u8], scope: Scope, index: usize) {
        self.declared.entry(name).or_default().push((scope, index));
    }

    /// Reads the name whose first identifier is at `at`. Also gives the position of the identifier
    /// that the reference names.
    pub fn reference(&self, scope: Scope, at: usize) -> (Reference<'a>, usize) {
        match self.tokens.before(at) {
            b"::" => self.reference_within(GLOBAL, at),
            _ => self
                .descend(Reference { name: self.tokens.get(at), scope, is_qualified: false }, at),
        }
    }

    /// Like [`Self::reference`], for a name that `scope` qualifies.
    pub fn reference_within(&self, scope: Scope, at: usize) -> (Reference<'a>, usize) {
        self.descend(Reference { name: self.tokens.get(at), scope, is_qualified: true }, at)
    }

    fn descend(&self, mut reference: Reference<'a>, mut at: usize) -> (Reference<'a>, usize) {
        let tokens = self.tokens;
        while tokens.get(at + 1) == b"::"
            && let Some(scope) = self.namespace(reference)
        {
            at += 2 + usize::from(tokens.get(at + 2) == b"template");
            reference = Reference { name: tokens.get(at), scope, is_qualified: true };
        }
        (reference, at)
    }

    /// Whether a name starts with the identifier at `at`. It does not if that is a member, or
    /// follows a qualifier.
    pub fn starts_name(&self, at: usize) -> bool {
        let tokens = self.tokens;
        let before = at.wrapping_sub(1 + usize::from(tokens.before(at) == b"template"));
        let earlier = before.wrapping_sub(1);
        match tokens.get(before) {
            // `...` also ends in a dot, and `->` also starts a trailing return type.
            b"." => tokens.get(earlier) == b".",
            b"->" => !tokens.is_identifier(earlier) || !tokens.touches_next(before),
            b"::" => !tokens.is_identifier(earlier) || is_keyword(tokens.get(earlier)),
            _ => true,
        }
    }

    /// The namespace that the name at `at` stands for.
    pub fn namespace_at(&self, scope: Scope, at: usize) -> Option<Scope> {
        self.namespace(self.reference(scope, at).0)
    }

    fn namespace(&self, reference: Reference) -> Option<Scope> {
        let child = |scope: &Scope| self.namespaces[*scope].children.get(reference.name).copied();
        self.searched(reference).iter().find_map(child)
    }

    /// The namespaces in which a reference is sought, nearest first.
    fn searched(&self, Reference { scope, is_qualified, .. }: Reference) -> Vec<Scope> {
        let parent = |it: &Scope| self.namespaces[*it].parent.filter(|_| !is_qualified);
        let (mut all, mut done) = (Vec::from_iter(std::iter::successors(Some(scope), parent)), 0);
        while let Some(&scope) = all.get(done) {
            for used in &self.namespaces[scope].used {
                if !all.contains(used) {
                    all.push(*used);
                }
            }
            done += 1;
        }
        all
    }

    /// The indices of the declarations that a reference may mean.
    pub fn look_up(&self, reference: Reference) -> Vec<usize> {
        let Some(all) = self.declared.get(reference.name) else { return Vec::new() };
        let searched = self.searched(reference);
        all.iter().filter(|(scope, _)| searched.contains(scope)).map(|(_, index)| *index).collect()
    }

    /// Every declaration of a name, with its namespace.
    pub fn everywhere(&self, name: &[u8]) -> &[(Scope, usize)] {
        self.declared.get(name).map_or(&[], Vec::as_slice)
    }
}
