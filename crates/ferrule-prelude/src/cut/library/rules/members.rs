//! The rules by which a member of a kept class may be dropped, each with its argument.

use std::ops::Range;

use ferrule_cxx::unit::outline::{Declaration, Kind, Name};

use crate::cut::library::facts::{Fact, Need, OPERATOR, Use};
use crate::cut::library::rules::Rules;
use crate::cut::library::rules::effects::Effects;

/// In each rule, `outer` is the index of the declaration at namespace scope that holds the member.
impl<'a> Rules<'_, 'a> {
    /// What a member needs. An explicit instantiation makes the compiler emit all of its class's.
    pub fn for_member(&self, it: &Declaration, class: &Declaration, outer: usize) -> Vec<Need<'a>> {
        let (mut needs, whole) = (self.for_use_of(it, class, outer), &self.declarations[outer]);
        if self.effects.is_some() && whole.is_template {
            let instantiated = Fact::Word(whole.name(self.tokens), Use::Instantiated);
            needs.iter_mut().for_each(|need| need.push(instantiated));
        }
        needs
    }

    /// Rule: a member goes unless its name is used as a member's.
    ///
    /// That leaves the class's layout and traits as they are, since data, virtual functions,
    /// constructors and operators stay. So do using-declarations, which may inherit constructors.
    /// A function that overrides silently has a name that the base's declaration uses.
    fn for_use_of(&self, it: &Declaration, class: &Declaration, outer: usize) -> Vec<Need<'a>> {
        let tokens = self.tokens;
        let has_effect = |all: &Effects| all.has_member(it, &self.declarations[outer]);
        if self.has_kernel(it) || self.effects.as_ref().is_some_and(has_effect) {
            return Vec::new();
        }
        if it.has(tokens, &["friend"]) {
            return self.for_friend(it, outer);
        }
        let names = Vec::from_iter(it.names.iter().map(|it| tokens.get(it.last)));
        let may_go = match (it.kind, it.names.as_slice()) {
            (_, []) => false,
            _ if names.contains(&OPERATOR) || names.contains(&class.name(tokens)) => {
                return self.for_conversion(it, class, outer);
            }
            (Kind::Function, [name]) => {
                // Without a return type it is data, such as `const T (a);`.
                name.first > it.specifiers
                    && !matches!(tokens.before(name.first), b"const" | b"mutable")
                    && (!it.is_marked_virtual(tokens) || self.may_lose_virtual(it, class, outer))
            }
            (Kind::Alias, _) => true,
            (Kind::Class, _) => it.body.is_none_or(|at| tokens.get(tokens.after(at)) == b";"),
            (Kind::Variable, _) => it.has(tokens, &["static"]),
            _ => false,
        };
        let used = |how| {
            let ways = |it: &&'a [u8]| [Fact::Word(it, how), Fact::Inside(it, outer)];
            Vec::from_iter(names.iter().flat_map(ways))
        };
        let is_function = it.kind == Kind::Function && !it.has(tokens, &["static"]);
        let mut needs = vec![used(if is_function { Use::Method } else { Use::Member })];
        // Rule: another library's template keeps no host function of this one, unless the source
        // tests expressions. Only host code may call it, as in `for_host_function`.
        if is_function
            && self.reader.is_own(outer)
            && it.is_host_function(tokens)
            && !self.declarations[outer].is_template
        {
            needs.push([used(Use::OwnMethod), vec![Fact::Word(OPERATOR, Use::Probed)]].concat());
        }
        // A pure function makes its class abstract, which the source may test.
        if tokens.get(it.tokens.end - 2) == b"0" && is_function {
            needs[0].push(Fact::Word(OPERATOR, Use::Probed));
        }
        if may_go { needs } else { Vec::new() }
    }

    /// Rule: a virtual function counts as any other if its class is the library's own, has no device
    /// code, and stays polymorphic. Only host code then uses its table, and gcc lays that out.
    fn may_lose_virtual(&self, it: &Declaration, class: &Declaration, outer: usize) -> bool {
        let tokens = self.tokens;
        let is_virtual_destructor = |it: &Declaration| {
            it.name(tokens) == class.name(tokens) && it.has(tokens, &["virtual", "override"])
        };
        self.reader.is_own(outer)
            && !class.members.iter().any(|it| it.has_attribute(tokens, &["device"]))
            && (it.has(tokens, &["override"]) || class.members.iter().any(is_virtual_destructor))
    }

    /// Rule: a virtual function that nothing names needs only `class A;` for a parameter that points or refers
    /// to an `A`, since only a call or a use of the parameter could tell that `A` is incomplete.
    ///
    /// Gives each such class with the index of that declaration, and the need that calls for their definitions.
    pub fn for_incomplete_parameters(
        &self,
        it: &Declaration,
        outer: usize,
    ) -> Option<(Vec<(Name, usize)>, Need<'a>)> {
        let (tokens, word) = (self.tokens, it.name(self.tokens));
        let is_fit = it.body.is_none() && word != OPERATOR && it.is_marked_virtual(tokens);
        let open = it.parameters.filter(|_| is_fit)?;
        let incomplete = |item: Range<usize>| {
            let (name, after) = self.classes.name_in(item.clone())?;
            let is_indirection = |at| matches!(tokens.get(at), b"&" | b"*");
            // Its name may be in a later `decltype` or `sizeof`.
            let is_used = |at| (item.end..it.tokens.end).any(|it| tokens.get(it) == tokens.get(at));
            let is_plain = (after..item.end)
                .all(|at| is_indirection(at) || tokens.is_identifier(at) && !is_used(at));
            (is_indirection(after) && is_plain).then_some(())?;
            Some((name, self.classes.forward_declaration(name, outer)?))
        };
        let items = tokens.items(open + 1..tokens.partner(open));
        let classes = Vec::from_iter(items.into_iter().filter_map(incomplete));
        (!classes.is_empty())
            .then(|| (classes, vec![Fact::Word(word, Use::Member), Fact::Inside(word, outer)]))
    }

    /// Rule: a friend that is defined in its class goes unless it is called, since only a call finds
    /// it. A friend class goes with that class, since it only gains access.
    fn for_friend(&self, it: &Declaration, outer: usize) -> Vec<Need<'a>> {
        let [name] = it.names[..] else { return Vec::new() };
        let word = self.tokens.get(name.last);
        let need = match it.kind {
            Kind::Function if it.body.is_some() && word != OPERATOR => {
                let scope = self.classes.scopes.scope_of[outer];
                Some(vec![Fact::Word(word, Use::Call), Fact::Sought(word, scope)])
            }
            // Without a qualifier, the name may also be a member's.
            Kind::Class => self.classes.named_at(name.first, outer).map(|class| {
                let member = (name.first == name.last).then_some(Fact::Word(word, Use::MemberKept));
                class.facts.into_iter().chain(member).collect()
            }),
            _ => None,
        };
        Vec::from_iter(need)
    }

    /// Rule: a constructor, an assignment or a conversion that deduces its template's arguments from
    /// a class goes with that class. A call gives it no arguments, so no other type can choose it.
    fn for_conversion(&self, it: &Declaration, class: &Declaration, outer: usize) -> Vec<Need<'a>> {
        let (tokens, Some(open)) = (self.tokens, it.parameters) else { return Vec::new() };
        let has_default = (it.tokens.start..it.specifiers).any(|at| tokens.get(at) == b"=");
        // Without any constructor of its own making, the class would be an aggregate and have a default one.
        let has_other = class.members.iter().any(|it| {
            !it.is_template
                && it.name(tokens) == class.name(tokens)
                && it.names.first().is_some_and(|name| tokens.before(name.last) != b"~")
                && !it.has(tokens, &["default", "delete"])
        });
        let list = match it.name(tokens) {
            OPERATOR if tokens.is_identifier(it.names[0].last + 1) => it.names[0].last + 1..open,
            OPERATOR if it.operator_symbol(tokens) == b"=" => open + 1..tokens.partner(open),
            OPERATOR => return Vec::new(),
            _ if has_other => open + 1..tokens.partner(open),
            _ => return Vec::new(),
        };
        let is_alone = tokens.items(list.clone()).len() == 1 && it.is_template && !has_default;
        Vec::from_iter(self.classes.deducing(list, it, outer).filter(|_| is_alone))
    }
}
