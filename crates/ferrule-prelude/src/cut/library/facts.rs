//! The facts about the kept text on which the rules depend.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::cut::library::scopes::Scope;

/// Every operator counts as having this name, and all text as calling it.
pub(super) const OPERATOR: &[u8] = b"operator";
/// The operators that a library has for nearly every class.
pub(super) const PROBED: &[&[u8]] = &[b"==", b"!=", b"<<"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Fact<'a> {
    /// The word is used in a way that does not depend on any namespace.
    Word(&'a [u8], Use),
    /// Lookup seeks the name in this namespace.
    Sought(&'a [u8], Scope),
    /// The same, for a name that is called, is passed on, or has a qualifier.
    Invoked(&'a [u8], Scope),
    /// A call seeks functions of that name in this namespace, through its arguments.
    Called(&'a [u8], Scope),
    /// This namespace's class or enumeration of that name is declared.
    Declared(&'a [u8], Scope),
    /// The declaration with this index has the word, where it may name one of its own members.
    Inside(&'a [u8], usize),
    /// The namespace has a class, so lookup may enter it through an argument.
    Associated(Scope),
    /// A name in the source may be sought in the namespace.
    Visible(Scope),
    /// So may a name that has no qualifier.
    Open(Scope),
    /// The source has code in the namespace, or in one whose using-declaration names its operators. Those hide outer ones.
    Hiding(Scope),
    /// The using-declaration with this index has an operator to name.
    OperatorFor(usize),
    /// Something needs the `class A;` with this index, though perhaps not the class's definition.
    Forward(usize),
    /// The namespace's block that starts at this token is not empty.
    Occupied(usize),
}

impl<'a> Fact<'a> {
    pub fn word(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Word(word, _)
            | Self::Sought(word, _)
            | Self::Invoked(word, _)
            | Self::Called(word, _)
            | Self::Declared(word, _)
            | Self::Inside(word, _) => Some(word),
            _ => None,
        }
    }
}

/// A condition, which is met if any of its facts holds.
pub(super) type Need<'a> = Vec<Fact<'a>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) enum Use {
    /// It may name a member of any class.
    Member,
    /// It may name a member function of any class.
    Method,
    /// The same, in the source or the library's own headers, and not in those that they include.
    OwnMethod,
    /// A kept class has a member of this name.
    MemberKept,
    /// It may be called without a qualifier, and so be sought in its arguments' namespaces.
    Call,
    /// A call of it has a braced argument, which can become a class that the text does not name.
    Braced,
    /// It has template arguments, so its first template parameter need not be deduced.
    WithArgument,
    /// It has several, so none of its template parameters need be deduced.
    WithArguments,
    /// For the word `operator`: the source may test whether an expression is valid.
    Probed,
    /// For the word `operator`: the text may have a conversion to a type that it does not name.
    ConvertsToAny,
    /// For the word `operator`: nvcc's stub will follow the text, and may register any device variable in it.
    Registered,
    /// It is the suffix of a literal.
    Suffix,
    /// The source has it where it may name something in a namespace.
    InSource,
    /// The same, where a qualifier may say which namespace that is.
    QualifiedInSource,
    /// The source calls it, passes it on, or has it after a qualifier.
    InvokedInSource,
    /// The source has it with no arguments after it.
    BareInSource,
    /// The source has it where it may name a namespace.
    NamespaceInSource,
    /// The same, and no other namespace's name comes before it.
    OutermostInSource,
    /// The source opens a namespace of that name, or may name it in a using-directive.
    OpenedInSource,
    /// The source opens a namespace of that name.
    EnteredInSource,
    /// The source instantiates a class template of that name explicitly.
    Instantiated,
}

/// The uses that a source may make of a common name. None of them says anything of other names.
pub(super) const ORDINARY_USES: [Use; 11] = [
    Use::Member,
    Use::Method,
    Use::OwnMethod,
    Use::Call,
    Use::Braced,
    Use::WithArgument,
    Use::WithArguments,
    Use::InSource,
    Use::QualifiedInSource,
    Use::InvokedInSource,
    Use::BareInSource,
];

/// Gives each fact a number.
pub(super) struct Numbers<'a>(pub HashMap<Fact<'a>, u32>);

impl<'a> Numbers<'a> {
    /// It has room for the usual facts of that many declarations, since a table is slow to grow.
    pub fn for_declarations(count: usize) -> Self {
        Self(HashMap::with_capacity_and_hasher(4 * count, Default::default()))
    }

    pub fn of(&mut self, fact: Fact<'a>) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(fact).or_insert(next)
    }
}
