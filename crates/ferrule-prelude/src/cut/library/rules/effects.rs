//! The declarations that matter to an object although nothing names them.
//!
//! They stay in a text that is compiled as it is. Behind a prelude, gcc's copy of the headers has them.

use ferrule_cxx::unit::outline::{Declaration, Kind, Name};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashSet;

use crate::cut::library::scopes::{GLOBAL, Scope};

/// The attributes that make the compiler emit a function or a variable, or run it.
const EMITTED: &[&str] = &[
    "used",
    "__used__",
    "constructor",
    "__constructor__",
    "destructor",
    "__destructor__",
    "alias",
    "__alias__",
];
const INLINE: &[&str] = &["inline", "__inline", "__inline__", "constexpr", "consteval"];

pub(in crate::cut::library) struct Effects<'t, 'a> {
    tokens: &'t Tokens<'a>,
    /// The name and the namespace of each function that has a body, and is no member.
    defined: HashSet<(&'a [u8], Scope)>,
    /// The names of the functions whose definition says neither `static` nor `inline`.
    plainly_defined: HashSet<&'a [u8]>,
    /// The names of the functions that some declaration makes inline or private.
    emitted_if_used: HashSet<&'a [u8]>,
    /// The names of the classes that are explicitly instantiated, which emits all their members.
    instantiated: HashSet<&'a [u8]>,
    /// The first token of each declaration in an anonymous namespace.
    anonymous: HashSet<usize>,
    /// The names of the classes in `extern "C"` blocks that have no member function.
    c_structs: HashSet<&'a [u8]>,
    /// The names of all classes and aliases.
    types: HashSet<&'a [u8]>,
}

impl<'t, 'a> Effects<'t, 'a> {
    pub fn of(tokens: &'t Tokens<'a>, declarations: &[Declaration], scope_of: &[Scope]) -> Self {
        let (defined, plainly_defined, emitted_if_used, instantiated, anonymous, c_structs, types) =
            Default::default();
        let mut this = Self {
            tokens,
            defined,
            plainly_defined,
            emitted_if_used,
            instantiated,
            anonymous,
            c_structs,
            types,
        };
        let (mut anonymous_until, mut c_until) = (0, 0);
        for (it, &scope) in declarations.iter().zip(scope_of) {
            if it.function_body().is_some() && !it.is_qualified() {
                this.defined.insert((it.name(tokens), scope));
                let is_plain =
                    !it.is_template && !it.has(tokens, INLINE) && !it.has(tokens, &["static"]);
                this.plainly_defined.extend(is_plain.then_some(it.name(tokens)));
            }
            if it.kind == Kind::Open && it.names.is_empty() {
                let end = tokens.partner(it.tokens.end - 1);
                match tokens.get(it.tokens.start + 1) {
                    b"\"C\"" => c_until = c_until.max(end),
                    b"\"C++\"" => {}
                    _ => anonymous_until = anonymous_until.max(end),
                }
            }
            let has_only_data = || it.members.iter().all(|it| it.kind != Kind::Function);
            if it.kind == Kind::Class
                && it.body.is_some()
                && it.tokens.start < c_until
                && has_only_data()
            {
                this.c_structs.extend(it.names.iter().map(|it| tokens.get(it.last)));
            }
            this.anonymous.extend(Some(it.tokens.start).filter(|at| *at < anonymous_until));
            if it.kind == Kind::Instantiation && !it.has(tokens, &["extern"]) {
                this.instantiated.insert(it.name(tokens));
            }
            it.visit(&mut |it, _| match it.function_body() {
                None if matches!(it.kind, Kind::Class | Kind::Alias) => {
                    this.types.extend(
                        it.names
                            .iter()
                            .filter(|name| {
                                it.kind == Kind::Alias
                                    || it.body.is_none_or(|at| {
                                        name.last < at || name.last > tokens.partner(at)
                                    })
                            })
                            .map(|it| tokens.get(it.last)),
                    );
                }
                None if it.has(tokens, INLINE) => _ = this.emitted_if_used.insert(it.name(tokens)),
                _ => {}
            });
        }
        this
    }

    /// Whether a declaration in the namespace `scope` must stay.
    pub fn has_declaration(&self, it: &Declaration, scope: Scope) -> bool {
        let tokens = self.tokens;
        let is_private = it.has(tokens, &["static"]) || self.anonymous.contains(&it.tokens.start);
        let mut has_member = false;
        it.visit(&mut |it, is_generic| has_member |= !is_generic && self.is_emitted(it));
        let is_constant = it.has(tokens, &["constexpr", "typedef"]);
        has_member
            || !it.is_template
                && match (it.kind, it.body) {
                    (Kind::Instantiation, _) => !it.has(tokens, &["extern"]),
                    (Kind::Function, Some(_)) => {
                        !is_private
                            && !it.has(tokens, INLINE)
                            && !self.emitted_if_used.contains(it.name(tokens))
                    }
                    // The compiler writes calls of the C library's functions, with the attributes that
                    // it has seen. Those of `sinf` decide whether a loop over it is vectorised.
                    (Kind::Function, None)
                        if scope == GLOBAL
                            && !is_private
                            && it.tokens.clone().all(|at| tokens.get(at) != b"::") =>
                    {
                        true
                    }
                    // Its `static` holds for the definition too.
                    (Kind::Function, None)
                        if is_private && self.plainly_defined.contains(it.name(tokens)) =>
                    {
                        true
                    }
                    // `static Registrar a(b);` may be a variable.
                    (Kind::Function, None) => {
                        let is_constant_object = tokens.get(it.specifiers) == b"const"
                            && !matches!(tokens.before(it.names[0].first), b"&" | b"*");
                        let may_be_variable = is_private
                            || is_constant_object
                            || it.has(tokens, &["inline", "thread_local"]);
                        it.is_variable(tokens)
                            || self.starts_with_value(it)
                            || may_be_variable
                                && self.may_have_arguments(it)
                                && !self.defined.contains(&(it.name(tokens), scope))
                    }
                    // Its initialiser or its destructor may do anything.
                    _ => {
                        it.is_variable(tokens)
                            && !is_constant
                            && !(is_private && (self.is_c_table(it) || self.is_number(it)))
                            && (!it.has(tokens, &["extern"]) || it.has(tokens, &["=", "{"]))
                    }
                }
    }

    /// Whether a member must stay if its class does. `outer` is the declaration at namespace scope.
    pub fn has_member(&self, it: &Declaration, outer: &Declaration) -> bool {
        let mut is_emitted = false;
        it.visit(&mut |it, _| is_emitted |= self.is_emitted(it));
        is_emitted || self.instantiated.contains(outer.name(self.tokens))
    }

    /// Whether the brackets after its name could hold an initialiser. Only a function has a trailing return type.
    fn may_have_arguments(&self, it: &Declaration) -> bool {
        let (tokens, list) = (self.tokens, it.parameter_tokens(self.tokens));
        list.len() > 1 && tokens.get(list.start + 1) != b"const" && !it.has(tokens, &["->"])
    }

    /// Whether the brackets after its name start with a name that is no type's.
    fn starts_with_value(&self, it: &Declaration) -> bool {
        let (tokens, list) = (self.tokens, it.parameter_tokens(self.tokens));
        parser::name_at(tokens, list.start + 1).is_some_and(|(name, after)| {
            let word = tokens.get(name.last);
            (after == list.end || matches!(tokens.get(after), b"," | b"." | b"{" | b"+"))
                && !parser::is_keyword(word)
                && !self.types.contains(word)
        })
    }

    /// Whether it is one variable of a built-in type, whose initialiser is an integer.
    fn is_number(&self, it: &Declaration) -> bool {
        let (tokens, [name]) = (self.tokens, &it.names[..]) else { return false };
        (it.tokens.start..name.last).all(|at| parser::is_keyword(tokens.get(at)))
            && it.tokens.end == name.last + 4
            && tokens.get(name.last + 1) == b"="
            && tokens.get(name.last + 2).iter().all(u8::is_ascii_digit)
    }

    /// Whether it is one variable of C's structures, whose initialiser calls nothing.
    fn is_c_table(&self, it: &Declaration) -> bool {
        let (tokens, [name]) = (self.tokens, &it.names[..]) else { return false };
        let is_call = |&at: &usize| {
            let is_callee =
                tokens.is_identifier(at - 1) || matches!(tokens.before(at), b">" | b")" | b"]");
            tokens.get(at) == b"(" && is_callee || tokens.get(at) == b"new"
        };
        let is_operator =
            |&at: &usize| matches!(tokens.get(at), b"sizeof" | b"reinterpret_cast" | b"const_cast");
        let rest = || name.last..it.tokens.end;
        self.c_structs.contains(tokens.before(name.first))
            && rest().filter(is_call).count() <= rest().filter(is_operator).count()
    }

    fn is_emitted(&self, it: &Declaration) -> bool {
        let tokens = self.tokens;
        let is_inline_variable = it.kind == Kind::Variable && it.has(tokens, &["inline"]);
        it.has_attribute(tokens, EMITTED) || is_inline_variable && !it.has(tokens, &["constexpr"])
    }
}

/// The name of a template's variable in this declaration whose initialiser may run at the start. Any body
/// that is cut could have instantiated it.
pub(in crate::cut::library) fn registering_template<'a>(
    outer: &Declaration,
    tokens: &Tokens<'a>,
) -> Option<&'a [u8]> {
    let mut found = None;
    outer.visit(&mut |it, is_generic| {
        let is_definition = std::ptr::eq(it, outer) || it.has(tokens, &["inline"]);
        // Outside its class, only a variable is declared without a body.
        let is_variable = it.is_variable(tokens)
            || it.kind == Kind::Function
                && it.body.is_none()
                && it.is_qualified()
                && !it.has(tokens, &["="]);
        let has_call =
            |at| matches!(tokens.get(at), b"(" | b"{") && tokens.before(at) != b"__attribute__";
        let changes = |at: usize| {
            let rest = &tokens.text[tokens.start(at)..];
            tokens.get(at) == b"new"
                || ["++", "--", "+=", "-=", "|="].iter().any(|it| rest.starts_with(it.as_bytes()))
        };
        let may_run_code = |name: &Name| {
            let is_object = !it.has(tokens, &["const", "=", "*"])
                && !parser::is_keyword(tokens.before(name.first));
            is_object
                || tokens.outermost(name.last..it.tokens.end).any(|at| has_call(at) || changes(at))
        };
        if is_generic
            && is_variable
            && is_definition
            && !it.has(tokens, &["constexpr", "concept", "extern"])
            && it.names.first().is_some_and(may_run_code)
        {
            found = Some(it.name(tokens));
        }
    });
    found
}
