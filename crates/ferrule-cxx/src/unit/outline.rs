//! What is known of each declaration without looking up any name.

use std::ops::Range;

use crate::unit::tokens::Tokens;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// The start of a namespace or of an `extern "C"` block, up to its `{`.
    Open,
    /// The `}` of such a scope.
    Close,
    NamespaceAlias,
    UsingDirective,
    UsingDeclaration,
    /// A `typedef` or a `using X = ...`.
    Alias,
    /// A class, a union or an enumeration.
    Class,
    Function,
    /// An explicit instantiation of a template.
    Instantiation,
    Assertion,
    /// A variable or a concept.
    Variable,
    /// Text that the parser could not read.
    #[default]
    Unknown,
}

/// A name such as `a::B<int>::f`, by the indices of its first and last identifiers. An operator's
/// last identifier is `operator`.
#[derive(Clone, Copy, Debug)]
pub struct Name {
    pub first: usize,
    pub last: usize,
}

/// All positions are token indices.
#[derive(Debug, Default)]
pub struct Declaration {
    pub kind: Kind,
    pub tokens: Range<usize>,
    /// Where a specifier such as `inline` may be inserted: after any template header and leading
    /// attributes.
    pub specifiers: usize,
    /// Whether it has template parameters. A full specialisation has none.
    pub is_template: bool,
    pub is_specialisation: bool,
    /// The names that it declares, with those of an unscoped enumeration's values.
    pub names: Vec<Name>,
    /// The `(` of a function's parameters.
    pub parameters: Option<usize>,
    /// The start of a function's body or of its member initialisers, or the `{` of a class.
    pub body: Option<usize>,
    pub members: Vec<Declaration>,
}

impl Declaration {
    /// The tokens of a function's parameters, with their `(`.
    pub fn parameter_tokens(&self, tokens: &Tokens) -> Range<usize> {
        self.parameters.map_or(0..0, |at| at..tokens.partner(at))
    }

    /// Whether it only opens or closes a scope.
    pub fn is_brace(&self) -> bool {
        matches!(self.kind, Kind::Open | Kind::Close)
    }

    /// Whether it is just `class A;`.
    pub fn is_bare_class(&self) -> bool {
        self.kind == Kind::Class && self.tokens.len() == 3
    }

    /// Whether it says that it is virtual. An overrider need not.
    pub fn is_marked_virtual(&self, tokens: &Tokens) -> bool {
        self.has(tokens, &["virtual", "override", "final"])
    }

    pub fn is_mutable_device_variable(&self, tokens: &Tokens) -> bool {
        self.is_device_variable(tokens) && !self.has(tokens, &["const", "constexpr"])
    }

    /// The tokens from its specifiers up to its body.
    fn head(&self) -> Range<usize> {
        self.specifiers..self.body.unwrap_or(self.tokens.end)
    }

    /// Whether one of `words` is in its head, outside brackets.
    pub fn has(&self, tokens: &Tokens, words: &[&str]) -> bool {
        let is_wanted = |at| words.iter().any(|word| word.as_bytes() == tokens.get(at));
        tokens.outermost(self.head()).any(is_wanted)
    }

    pub fn has_attribute(&self, tokens: &Tokens, names: &[&str]) -> bool {
        let own = tokens.outermost(self.tokens.start..self.head().end);
        let list = |at| match [tokens.get(at), tokens.get(at + 1)] {
            [b"[", b"["] => Some(at + 1),
            _ => tokens.attribute(at).map(|_| at + 2),
        };
        own.filter_map(list)
            .flat_map(|open| tokens.outermost(open + 1..tokens.partner(open)))
            .any(|at| names.iter().any(|name| name.as_bytes() == tokens.get(at)))
    }

    pub fn is_kernel(&self, tokens: &Tokens) -> bool {
        self.parameters.is_some() && self.has_attribute(tokens, &["global"])
    }

    /// Whether it surely declares a variable, as `int a(5);` and `struct {} b;` also do.
    pub fn is_variable(&self, tokens: &Tokens) -> bool {
        let starts_value = |at| {
            matches!(
                tokens.get(at),
                [b'0'..=b'9' | b'"' | b'\'' | b'-' | b'&', ..] | b"true" | b"false" | b"nullptr"
            )
        };
        match (self.kind, self.body) {
            (Kind::Class, Some(open)) => {
                self.names.last().is_some_and(|it| it.last > tokens.partner(open))
                    && !self.has(tokens, &["typedef"])
            }
            (Kind::Function, None) => self.parameters.is_some_and(|at| starts_value(at + 1)),
            // `char (&f(int))[2];` is a function.
            (kind, _) => {
                kind == Kind::Variable
                    && self.names.iter().any(|it| tokens.get(it.last + 1) != b"(")
            }
        }
    }

    /// Whether it is a variable in the GPU's global or constant memory.
    pub fn is_device_variable(&self, tokens: &Tokens) -> bool {
        self.has_attribute(tokens, &["constant", "managed"])
            || self.is_variable(tokens) && self.has_attribute(tokens, &["device"])
    }

    /// Whether it is a function that device code can never call.
    pub fn is_host_function(&self, tokens: &Tokens) -> bool {
        self.kind == Kind::Function
            && !self.has_attribute(tokens, &["device", "global"])
            && !self.has(tokens, &["constexpr", "consteval"])
    }

    /// Whether its name has a class or a namespace before it, so that it can only redeclare.
    pub fn is_qualified(&self) -> bool {
        self.names.first().is_some_and(|name| name.first != name.last)
    }

    /// The last identifier of the first name that it declares.
    pub fn name<'a>(&self, tokens: &Tokens<'a>) -> &'a [u8] {
        self.names.first().map_or(&[], |name| tokens.get(name.last))
    }

    /// Whether `name`, one of its own, is that of a class or an enumeration that it declares.
    pub fn declares_class(&self, name: &Name, tokens: &Tokens) -> bool {
        self.kind == Kind::Class && self.body.is_none_or(|at| name.last < at) && {
            let mut earlier = tokens.outermost(self.specifiers..name.first);
            earlier.any(|at| matches!(tokens.get(at), b"struct" | b"class" | b"union" | b"enum"))
        }
    }

    /// What follows the word `operator` in its name. It is empty for any other name.
    pub fn operator_symbol(&self, tokens: &Tokens) -> Vec<u8> {
        let word = self.names.first().filter(|it| tokens.get(it.last) == b"operator");
        let end = self.parameters.unwrap_or(self.tokens.end - 1);
        let symbol = word.into_iter().flat_map(|it| it.last + 1..end);
        symbol.flat_map(|at| tokens.get(at)).copied().collect()
    }

    /// The suffix for which it is a literal operator.
    pub fn literal_suffix<'a>(&self, tokens: &Tokens<'a>) -> Option<&'a [u8]> {
        let name = self.names.first()?.last;
        let joined = tokens.get(name + 1).strip_prefix(b"\"\"")?;
        Some(if joined.is_empty() { tokens.get(name + 2) } else { joined })
    }

    /// A function's body, with its member initialisers.
    pub fn function_body(&self) -> Option<Range<usize>> {
        Some(self.body.filter(|_| self.kind == Kind::Function)?..self.tokens.end)
    }

    /// A function's body, if its callers compile without seeing it.
    pub fn removable_body(&self, tokens: &Tokens) -> Option<Range<usize>> {
        let is_deduced = || {
            let says_auto = |at| tokens.get(at) == b"auto";
            let arrow = tokens.outermost(self.head()).find(|&at| tokens.get(at) == b"->");
            match arrow {
                Some(arrow) => (arrow..self.head().end).any(says_auto),
                None => (self.specifiers..self.parameters.unwrap_or(0)).any(says_auto),
            }
        };
        self.function_body()
            .filter(|_| !self.has(tokens, &["constexpr", "consteval"]) && !is_deduced())
    }

    /// Visits this declaration and its members at every depth. The visitor also learns whether the
    /// declaration is a template or is inside one.
    pub fn visit<'d>(&'d self, visitor: &mut impl FnMut(&'d Self, bool)) {
        self.visit_within(false, visitor);
    }

    fn visit_within<'d>(&'d self, is_generic: bool, visitor: &mut impl FnMut(&'d Self, bool)) {
        let is_generic = is_generic || self.is_template;
        visitor(self, is_generic);
        self.members.iter().for_each(|member| member.visit_within(is_generic, visitor));
    }
}
