//! The rules by which a library's declaration may be dropped, each with its argument.
//!
//! A rule gives what the kept text must have for the declaration to matter. A declaration that no
//! rule covers needs nothing, and so stays.

pub(super) mod effects;
mod members;

use std::collections::BTreeSet;

use bstr::ByteSlice;
use ferrule_cxx::unit::outline::{Declaration, Kind, Name};
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::{HashMap, HashSet};

use crate::cut::library::classes::Classes;
use crate::cut::library::facts::{Fact, Need, OPERATOR, PROBED, Use};
use crate::cut::library::host_bodies;
use crate::cut::library::rules::effects::Effects;
use crate::cut::library::scopes::Scope;

/// Who gets the cut text. By default that is the compiler that makes the object from it.
#[derive(Clone, Copy, Default)]
pub(super) struct Reader<'t> {
    /// For nvcc's front end, while gcc has its own copy of the headers: whether each declaration is in the library's own.
    pub front_end: Option<&'t [bool]>,
    /// Whether a kernel template that [is launched](is_launched) may go. gcc's own copy must then be without any, since
    /// nothing would show that one lacks its stub.
    pub drops_kernels: bool,
}

impl Reader<'_> {
    /// Whether the rules that rely on gcc's copy of the headers apply to the declaration with this index.
    pub fn is_own(self, index: usize) -> bool {
        self.front_end.is_some_and(|it| it[index])
    }
}

pub(super) struct Rules<'t, 'a> {
    pub tokens: &'t Tokens<'a>,
    pub declarations: &'t [Declaration],
    reader: Reader<'t>,
    /// A front end has none.
    pub effects: Option<Effects<'t, 'a>>,
    pub classes: Classes<'t, 'a>,
    /// The first function, and the first function template, of each name in each namespace. Each operator counts as a name.
    first_overloads: HashSet<usize>,
    /// The using-declarations that name each operator in each namespace.
    operators_usings: HashMap<(Vec<u8>, Scope), Vec<usize>>,
    function_names: HashSet<&'a [u8]>,
    kernel_names: HashSet<&'a [u8]>,
}

impl<'t, 'a> Rules<'t, 'a> {
    pub fn new(
        tokens: &'t Tokens<'a>,
        declarations: &'t [Declaration],
        reader: Reader<'t>,
    ) -> Self {
        let (classes, mut seen) = (Classes::of(tokens, declarations), HashSet::default());
        let functions = declarations.iter().enumerate().filter(|(_, it)| is_function(it, tokens));
        let function_names = functions.clone().map(|(_, it)| it.name(tokens)).collect();
        let (scopes, mut operators_usings) = (&classes.scopes, HashMap::<_, Vec<_>>::default());
        for (index, (it, scope)) in declarations.iter().zip(&scopes.scope_of).enumerate() {
            if it.kind == Kind::UsingDeclaration && it.name(tokens) == OPERATOR {
                let target = scopes.steps(it.names[0].first, &scopes.searched_from(*scope)).pop();
                for scope in target.into_iter().flat_map(|it| it.1) {
                    operators_usings
                        .entry((it.operator_symbol(tokens), scope))
                        .or_default()
                        .push(index);
                }
            }
        }
        let firsts = functions.filter(|it| !it.1.is_qualified()).filter(|(index, it)| {
            let key = (it.operator_symbol(tokens), scopes.scope_of[*index]);
            let is_template = it.is_template && key.0.is_empty();
            seen.insert((it.name(tokens), key, is_template))
        });
        let first_overloads = firsts.map(|(index, _)| index).collect();
        let kernel_names = host_bodies::kernel_names(declarations, tokens);
        Self {
            tokens,
            declarations,
            reader,
            effects: reader
                .front_end
                .is_none()
                .then(|| Effects::of(tokens, declarations, &scopes.scope_of)),
            classes,
            first_overloads,
            operators_usings,
            function_names,
            kernel_names,
        }
    }

    /// Whether it is a kernel, or may instantiate one. Unless it is a template, that is registered although nothing uses it.
    pub fn has_kernel(&self, it: &Declaration) -> bool {
        !self.kernel_names.is_empty()
            && it.tokens.clone().any(|at| self.kernel_names.contains(self.tokens.get(at)))
    }

    /// The namespace of each using-declaration of an operator, and one that it may name.
    pub fn namespaces_of_operators_usings(&self) -> BTreeSet<(Scope, Scope)> {
        let scope_of = &self.classes.scopes.scope_of;
        let all = self.operators_usings.iter();
        all.flat_map(|((_, named), usings)| usings.iter().map(|it| (scope_of[*it], *named)))
            .collect()
    }

    /// What an operator, or its using-declaration, gives to the later using-declarations that name it.
    pub fn given_by_operator(&self, index: usize) -> Vec<Fact<'a>> {
        let it = &self.declarations[index];
        if it.name(self.tokens) != OPERATOR || it.kind == Kind::Function && it.is_qualified() {
            return Vec::new();
        }
        let key = (it.operator_symbol(self.tokens), self.classes.scopes.scope_of[index]);
        let usings = self.operators_usings.get(&key).into_iter().flatten();
        usings.filter(|it| **it > index).map(|it| Fact::OperatorFor(*it)).collect()
    }

    /// What the declaration with this index needs.
    pub fn for_declaration(&self, index: usize) -> Vec<Need<'a>> {
        let (tokens, it) = (self.tokens, &self.declarations[index]);
        // A device variable is registered too. A constant may go, since only its name can reach it.
        let is_state = it.is_mutable_device_variable(tokens);
        let scope = self.classes.scopes.scope_of[index];
        match (it.kind, it.names.as_slice()) {
            _ if self.effects.as_ref().is_some_and(|all| all.has_declaration(it, scope)) => {
                Vec::new()
            }
            _ if !it.is_template && (is_state || self.has_kernel(it)) => Vec::new(),
            // Rule: a kernel template goes only with its name, since only an instance is registered.
            _ if self.reader.drops_kernels && is_launched(it, tokens) && !it.is_qualified() => {
                vec![self.for_names(index)]
            }
            _ if it.is_kernel(tokens) => Vec::new(),
            (Kind::Assertion, _) => self.for_assertion(index),
            (Kind::NamespaceAlias | Kind::UsingDirective | Kind::Unknown, _) | (_, []) => {
                Vec::new()
            }
            // Only the first name of `using a::f, a::g;` has been read.
            (Kind::UsingDeclaration, _) if it.has(tokens, &[","]) => Vec::new(),
            // Rule: an operator's using-declaration goes with all the operators that it names.
            (Kind::UsingDeclaration, _) if it.name(tokens) == OPERATOR => {
                vec![self.for_names(index), vec![Fact::OperatorFor(index)]]
            }
            (Kind::UsingDeclaration, _) => vec![self.for_names(index)],
            // Rule: a function's explicit instantiation goes, since it only says who emits the code. That
            // matters to the compiler alone, and only if the template stays.
            (Kind::Instantiation, _) if it.parameters.is_some() && self.effects.is_none() => {
                vec![Vec::new()]
            }
            (_, [name]) if tokens.before(name.last) == b"::" || it.is_qualified() => {
                self.for_redeclaration(index, name)
            }
            (Kind::Function, [name]) => {
                [vec![self.for_names(index)], self.for_overload(index, name)].concat()
            }
            (_, [name]) => {
                [vec![self.for_names(index)], self.for_arguments(index, name.last)].concat()
            }
            _ => vec![self.for_names(index)],
        }
    }

    /// Rule: a declaration goes unless lookup seeks one of its names in its namespace, since nothing
    /// else finds it. All the overloads and specialisations of a name meet this need together.
    fn for_names(&self, index: usize) -> Need<'a> {
        let (tokens, it) = (self.tokens, &self.declarations[index]);
        let scope = self.classes.scopes.scope_of[index];
        let may_be_called = |name: &&[u8]| match it.kind {
            Kind::UsingDeclaration => self.function_names.contains(name),
            Kind::Instantiation => it.parameters.is_some(),
            _ => is_function(it, tokens),
        };
        let names = it.names.iter().map(|name| tokens.get(name.last));
        let called = names.clone().filter(may_be_called).map(|name| Fact::Called(name, scope));
        let registered = (self.effects.is_some() && may_be_registered(it, tokens))
            .then_some(Fact::Word(OPERATOR, Use::Registered));
        names.map(|name| Fact::Sought(name, scope)).chain(called).chain(registered).collect()
    }

    /// Rule: a definition outside its class or namespace goes with what it defines.
    fn for_redeclaration(&self, index: usize, name: &Name) -> Vec<Need<'a>> {
        let (tokens, word, scopes) =
            (self.tokens, self.tokens.get(name.last), &self.classes.scopes);
        let mut needs = self.for_arguments(index, name.last);
        match scopes.steps(name.first, &scopes.searched_from(scopes.scope_of[index])).pop() {
            Some((at, scopes)) if at == name.last => {
                let ways = |scope| [Fact::Sought(word, scope), Fact::Called(word, scope)];
                needs.push(scopes.into_iter().flat_map(ways).collect());
            }
            _ => {
                let is_special =
                    word == OPERATOR || (name.first..name.last).any(|at| tokens.get(at) == word);
                needs.extend((!is_special).then(|| vec![Fact::Word(word, Use::MemberKept)]));
                if let Some(class) = self.classes.named_at(name.first, index) {
                    needs.extend(self.for_arguments(index, class.name));
                    needs.push(class.facts);
                }
            }
        }
        needs
    }

    /// Rule: a specialisation or an instantiation for a class goes with the class, since no other
    /// argument can match it.
    fn for_arguments(&self, index: usize, name: usize) -> Vec<Need<'a>> {
        match self.tokens.get(name) {
            OPERATOR => Vec::new(),
            _ => self.classes.in_arguments(name, index),
        }
    }

    /// Rule: an overload goes with a parameter's class if no other type converts to that parameter,
    /// since it can then never be viable. The first one stays if its name is sought, so that the
    /// name is declared. A literal operator goes unless a literal has its suffix.
    fn for_overload(&self, index: usize, name: &Name) -> Vec<Need<'a>> {
        let (tokens, word) = (self.tokens, self.tokens.get(name.last));
        if let Some(suffix) = self.declarations[index].literal_suffix(tokens) {
            return vec![vec![Fact::Word(suffix, Use::Suffix)]];
        }
        let mut needs = self.classes.in_parameters(index);
        needs.extend(self.for_host_function(index));
        if self.first_overloads.contains(&index) {
            let scope = self.classes.scopes.scope_of[index];
            let sought =
                if word == OPERATOR { Fact::Hiding(scope) } else { Fact::Invoked(word, scope) };
            needs.iter_mut().for_each(|need| need.push(sought));
        }
        // The source may take a function's address, which is an error if it has other overloads.
        if self.effects.is_some() && word != OPERATOR {
            needs.iter_mut().for_each(|need| need.push(Fact::Word(word, Use::BareInSource)));
        }
        [needs, self.for_arguments(index, name.last)].concat()
    }

    /// Rule: a host function goes with a parameter's class, even if other types convert to it, where
    /// its name says nothing: it is `==`, `!=` or `<<`, and the source does not test for those; or it
    /// is the library's own, and its name is only used as a variable's would be.
    ///
    /// Only host code may use it, and there gcc chooses among all the library's functions. If nvcc's
    /// front end misses it and fails, plain nvcc decides.
    fn for_host_function(&self, index: usize) -> Vec<Need<'a>> {
        let (tokens, it) = (self.tokens, &self.declarations[index]);
        let (word, scope) = (it.name(tokens), self.classes.scopes.scope_of[index]);
        let other_ways = match word {
            _ if self.effects.is_some() || !it.is_host_function(tokens) => return Vec::new(),
            OPERATOR if PROBED.contains(&&it.operator_symbol(tokens)[..]) => {
                vec![Fact::Word(OPERATOR, Use::Probed)]
            }
            _ if word != OPERATOR && self.reader.is_own(index) => {
                vec![Fact::Invoked(word, scope), Fact::Called(word, scope)]
            }
            _ => return Vec::new(),
        };
        let needs = self.classes.in_parameter_types(index).into_iter();
        needs.map(|it| [it, other_ways.clone()].concat()).collect()
    }

    /// Rule: an assertion about the library's classes goes with them, since it declares nothing and
    /// the source cannot change its value. One about the target alone stays.
    fn for_assertion(&self, index: usize) -> Vec<Need<'a>> {
        let tokens = self.tokens;
        let starts_name = |at: &usize| tokens.is_identifier(*at) && tokens.before(*at) != b"::";
        let names = self.declarations[index].tokens.clone().filter(starts_name);
        names.filter_map(|at| Some(self.classes.named_at(at, index)?.facts)).collect()
    }
}

/// Whether it is a function, and not a deduction guide, which only its class's name finds.
fn is_function(it: &Declaration, tokens: &Tokens) -> bool {
    it.kind == Kind::Function && (it.has(tokens, &["auto", "operator"]) || !it.has(tokens, &["->"]))
}

/// Whether nvcc's stub may name it. The stub registers each constant that a device's pass reaches, such as `thrust::seq`,
/// even if the host's does not. Those of CUDA's C++ libraries are marked `__device__` only in a device's pass.
fn may_be_registered(it: &Declaration, tokens: &Tokens) -> bool {
    let is_in = |folder: &&str| tokens.file(it.tokens.start).contains_str(folder);
    it.is_device_variable(tokens)
        || it.is_variable(tokens)
            && !it.is_template
            && ["/thrust/", "/cub/", "/cuda/std/", "/cuda/__"].iter().any(is_in)
}

/// Whether it is a kernel template with parameters. Every source has an instance of CUB's that has none, and never
/// launches it.
pub(super) fn is_launched(it: &Declaration, tokens: &Tokens) -> bool {
    it.is_template && it.is_kernel(tokens) && it.parameter_tokens(tokens).len() > 1
}
