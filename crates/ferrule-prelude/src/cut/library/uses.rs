//! Finds the facts that the identifiers in a text give. In doubt, a use is counted.

use std::ops::Range;

use bstr::ByteSlice;
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::{Tokens, unpaired};

use crate::cut::library::facts::{Fact, OPERATOR, PROBED, Use};
use crate::cut::library::scopes::{Scope, Scopes};
use crate::skip::Skip;

/// The names that the language looks up although no text has them.
const IMPLICIT_USES: &[u8] =
    b"operator std::initializer_list std::type_info std::source_location::__impl \
    begin() end() get<> this->begin() this->end() this->get<> \
    std::tuple_size::value std::tuple_element::type \
    std::strong_ordering::less std::strong_ordering::equal std::weak_ordering::equivalent \
    std::weak_ordering::greater std::partial_ordering::unordered \
    std::align_val_t std::destroying_delete_t std::nothrow_t std::byte \
    std::coroutine_traits::promise_type std::coroutine_handle::from_address \
    this->await_ready() this->await_suspend() this->await_resume() \
    this->get_return_object() this->get_return_object_on_allocation_failure() \
    this->initial_suspend() this->final_suspend() this->unhandled_exception() \
    this->return_void() this->return_value() this->yield_value() this->await_transform()";

/// Reads a preprocessed source, and the names that every source uses.
pub(super) fn in_source_or_implicit<'a>(
    source: &'a [u8],
    mut add: impl FnMut(&'a [u8], Use),
) -> Result<(), Skip> {
    for text in [source, IMPLICIT_USES] {
        let tokens = Tokens::of(text).filter(|_| !unpaired::has_digraph(text));
        in_source(&tokens.ok_or(Skip::Digraph)?, &mut add);
    }
    Ok(())
}

/// Reads the source. Its namespaces are not followed. A word with a qualifier is sought in every namespace that
/// any part of the source names, and any other in those that any part opens.
fn in_source<'a>(tokens: &Tokens<'a>, mut add: impl FnMut(&'a [u8], Use)) {
    if probes_operators(tokens, 0..tokens.len()) {
        add(OPERATOR, Use::Probed);
    }
    let mut sees_members = vec![false; tokens.len()];
    for it in &parser::declarations(tokens) {
        if sees_other_members(it, tokens) {
            sees_members[it.tokens.clone()].fill(true);
        }
        if it.kind == Kind::Open {
            it.names.iter().for_each(|name| add(tokens.get(name.last), Use::EnteredInSource));
        }
        if it.kind == Kind::Instantiation && !it.has(tokens, &["extern"]) {
            add(it.name(tokens), Use::Instantiated);
        }
    }
    let mut follows_namespace = false;
    for (at, sees_members) in sees_members.into_iter().enumerate() {
        let word = tokens.get(at);
        suffix(tokens, at).into_iter().for_each(|it| add(it, Use::Suffix));
        if !tokens.is_identifier(at) {
            follows_namespace &= !matches!(word, b";" | b"{");
            continue;
        }
        follows_namespace |= word == b"namespace";
        if ["abstract", "constructible", "convertible"].iter().any(|it| word.contains_str(it)) {
            add(OPERATOR, Use::Probed);
        }
        if word == OPERATOR && converts_to_parameter(tokens, at) {
            add(OPERATOR, Use::ConvertsToAny);
        }
        if sees_members || is_selected(tokens, at) {
            as_member(tokens, at, true).for_each(|how| add(word, how));
        }
        if !is_member_access(tokens, at) {
            add(word, Use::InSource);
            // The names in `void a::f() {}` are also sought in `a`.
            if sees_members || is_selected(tokens, at) || word == OPERATOR {
                add(word, Use::QualifiedInSource);
            }
            if !matches!(tokens.get(at + 1), b"(" | b"<") {
                add(word, Use::BareInSource);
            }
            if may_be_function(tokens, at) {
                add(word, Use::InvokedInSource);
            }
            if is_plain_call(tokens, at) {
                add(word, Use::Call);
            }
        }
        if follows_namespace {
            add(word, Use::OpenedInSource);
        }
        if follows_namespace || tokens.get(at + 1) == b"::" {
            add(word, Use::NamespaceInSource);
            if !follows_name(tokens, at) {
                add(word, Use::OutermostInSource);
            }
        }
        in_call(tokens, at).for_each(|how| add(word, how));
    }
}

/// What surrounds the tokens of one of the library's declarations.
pub(super) struct Context<'c, 't, 'a> {
    pub tokens: &'t Tokens<'a>,
    pub scopes: &'c Scopes<'t, 'a>,
    /// The namespaces in which a name without a qualifier is sought.
    pub searched: &'c [Scope],
    /// The declaration's index.
    pub index: usize,
    pub sees_other_members: bool,
    /// Whether the declaration is in the library's own headers.
    pub is_own: bool,
}

impl<'a> Context<'_, '_, 'a> {
    pub fn read(&self, at: usize, mut add: impl FnMut(Fact<'a>)) {
        let (tokens, word) = (self.tokens, self.tokens.get(at));
        suffix(tokens, at).into_iter().for_each(|it| add(Fact::Word(it, Use::Suffix)));
        if !tokens.is_identifier(at) {
            return;
        }
        let before = at.wrapping_sub(1 + usize::from(tokens.before(at) == b"template"));
        let qualifier = (tokens.get(before) == b"::").then(|| before.wrapping_sub(1));
        if qualifier.is_none_or(|at| tokens.get(at) != b"std") {
            match self.sees_other_members || is_selected(tokens, at) {
                true => {
                    as_member(tokens, at, self.is_own).for_each(|how| add(Fact::Word(word, how)))
                }
                false => add(Fact::Inside(word, self.index)),
            }
        }
        in_call(tokens, at).for_each(|how| add(Fact::Word(word, how)));
        if is_member_access(tokens, at) || follows_name(tokens, before.wrapping_add(1)) {
            return;
        }
        if is_plain_call(tokens, at) && tokens.partner(at + 1) != at + 2 {
            add(Fact::Word(word, Use::Call));
        }
        let mut seek = |at, scopes: &[Scope]| {
            let (word, may_be_function) = (tokens.get(at), may_be_function(tokens, at));
            for scope in scopes {
                add(Fact::Sought(word, *scope));
                if may_be_function {
                    add(Fact::Invoked(word, *scope));
                }
            }
        };
        match qualifier.is_none() && tokens.get(at + 1) != b"::" {
            true => seek(at, self.searched),
            false => self.scopes.steps(at, self.searched).iter().for_each(|it| seek(it.0, &it.1)),
        }
    }
}

/// The identifiers in a declaration that surely declare a new name, and so use none: those of a
/// function, of its parameters, and of an enumeration's values.
pub(super) fn declarators(it: &Declaration, tokens: &Tokens) -> Vec<usize> {
    if let Some(open) = it.body.filter(|_| it.kind == Kind::Class && it.has(tokens, &["enum"])) {
        let starts_item = |&at: &usize| at == open + 1 || tokens.before(at) == b",";
        let values = tokens.outermost(open + 1..tokens.partner(open));
        // A comma after a `<` may be among template arguments.
        return values.take_while(|&at| tokens.get(at) != b"<").filter(starts_item).collect();
    }
    let Some(open) = it.parameters.filter(|_| it.kind == Kind::Function) else { return Vec::new() };
    let parameter = |item: Range<usize>| {
        let last =
            tokens.outermost(item.clone()).take_while(|&at| tokens.get(at) != b"=").last()?;
        let is_prefix = ["const", "volatile", "struct", "class", "union", "enum", "typename"]
            .iter()
            .any(|it| it.as_bytes() == tokens.before(last));
        let follows_type = matches!(tokens.before(last), b"&" | b"*" | b">")
            || tokens.is_identifier(last - 1) && !is_prefix;
        (last > item.start && follows_type).then_some(last)
    };
    // The brackets may hold a constant's initialiser, as in `const T a(b * c);`.
    let is_function = it.body.is_some()
        || !(it.specifiers..open).any(|at| matches!(tokens.get(at), b"constexpr" | b"static"))
            && tokens.get(it.specifiers) != b"const"
        || tokens.before(it.names[0].first) == b"&";
    let items = tokens.items(open + 1..tokens.partner(open)).into_iter().filter(|_| is_function);
    let is_new = !it.is_qualified() && !it.is_specialisation && !it.has(tokens, &["friend"]);
    let name = it.names.first().map(|it| it.last).filter(|at| is_new && tokens.get(at + 1) != b"<");
    items.filter_map(parameter).chain(name).collect()
}

/// Whether a name without a qualifier in this declaration may be a member of a class that is defined
/// elsewhere: it has a class with a base, defines a member, or could not be read.
pub(super) fn sees_other_members(it: &Declaration, tokens: &Tokens) -> bool {
    let has_base = |at: usize| {
        let head = tokens.outermost(at + 1..it.tokens.end);
        let mut head =
            head.map(|at| tokens.get(at)).take_while(|it| !matches!(*it, b"{" | b";" | b")"));
        matches!(tokens.get(at), b"struct" | b"class") && head.any(|it| it == b":")
    };
    let is_using = matches!(it.kind, Kind::UsingDeclaration | Kind::UsingDirective);
    it.kind == Kind::Unknown
        || it.is_qualified() && !is_using
        || it
            .tokens
            .clone()
            .any(|at| has_base(at) || tokens.get(at) == b"enum" && tokens.before(at) == b"using")
}

/// Whether the `operator` at `at` is a conversion to a parameter of its own template. One to a pointer gives no class.
fn converts_to_parameter(tokens: &Tokens, at: usize) -> bool {
    let name = at + 1 + usize::from(tokens.get(at + 1) == b"const");
    let target = tokens.get(name);
    let mut head = (0..at).rev().take_while(|&at| !matches!(tokens.get(at), b";" | b"{" | b"}"));
    tokens.get(name + 1) != b"*"
        && head.any(|at| tokens.get(at) == target && tokens.is_identifier(at))
}

/// Whether a library's member is a conversion to any type. One with a constraint converts only to
/// numbers, or to classes that it names.
pub(super) fn converts_to_any(member: &Declaration, tokens: &Tokens) -> bool {
    let word = |offset: usize| tokens.get(member.tokens.start + offset);
    member.name(tokens) == OPERATOR
        && matches!([0, 2, 4].map(word), [b"template", b"class" | b"typename", b">"])
        && word(5) != b"requires"
        && converts_to_parameter(tokens, member.names[0].last)
}

/// Whether the name at `at` is called, as in `f(a)` and `(f)(a)`, or follows a qualifier or an `&`.
fn is_invoked(tokens: &Tokens, at: usize) -> bool {
    matches!([tokens.get(at + 1), tokens.get(at + 2)], [b"(", _] | [b")", b"("])
        || in_call(tokens, at).any(|it| it == Use::WithArgument)
        || tokens.before(at) == b"::"
        || tokens.before(at) == b"&" && matches!(tokens.get(at.wrapping_sub(2)), b"(" | b"," | b"=")
}

/// Whether the name at `at` is invoked, or is a whole argument or initialiser. A function may be passed so, as in `def("f", f)`.
fn may_be_function(tokens: &Tokens, at: usize) -> bool {
    is_invoked(tokens, at)
        || matches!(tokens.before(at), b"(" | b"," | b"{" | b"=" | b"return")
            && matches!(tokens.get(at + 1), b")" | b"," | b"}" | b";")
}

/// Whether the name at `at` may be called with no qualifier. Only such a call seeks it in its arguments' namespaces.
fn is_plain_call(tokens: &Tokens, at: usize) -> bool {
    !matches!(tokens.before(at), b"::" | b"template")
        && (tokens.get(at + 1) == b"("
            || tokens.text[tokens.start(at + 1)..].starts_with(b"<<<")
            || in_call(tokens, at).any(|it| it == Use::WithArgument))
}

/// The uses of a member's name. A member function is called, or else has a qualifier.
fn as_member(tokens: &Tokens, at: usize, is_own: bool) -> impl Iterator<Item = Use> {
    let is_method = is_invoked(tokens, at);
    let uses =
        [(Use::Member, true), (Use::Method, is_method), (Use::OwnMethod, is_method && is_own)];
    uses.into_iter().filter_map(|(how, holds)| holds.then_some(how))
}

/// Whether the identifier at `at` follows a name and `::`, and so is not sought in the global namespace.
pub(super) fn follows_name(tokens: &Tokens, at: usize) -> bool {
    let name = at.wrapping_sub(2);
    tokens.before(at) == b"::"
        && tokens.is_identifier(name)
        && !parser::is_keyword(tokens.get(name))
}

/// Whether the identifier at `at` follows an object or a qualifier.
fn is_selected(tokens: &Tokens, at: usize) -> bool {
    matches!(tokens.before(at), b"." | b"->" | b"::" | b"~" | b"template")
}

/// Whether these tokens have one of the `PROBED` operators in an operand that is not evaluated.
pub(super) fn probes_operators(tokens: &Tokens, range: Range<usize>) -> bool {
    let mut operand_end = 0;
    range.into_iter().any(|at| {
        let word = tokens.get(at);
        let has_operand = matches!(word, b"decltype" | b"__decltype" | b"sizeof" | b"noexcept")
            && tokens.get(at + 1) == b"(";
        if has_operand || word == b"requires" {
            let end = tokens.after(at + 1);
            let has_body = word == b"requires" && tokens.get(end) == b"{";
            operand_end = operand_end.max(if has_body { tokens.after(end) } else { end });
        }
        let is_here = |symbol: &&[u8]| tokens.text[tokens.start(at)..].starts_with(symbol);
        at < operand_end && PROBED.iter().any(is_here)
    })
}

/// The ways in which a call of the name at `at` may avoid deducing a parameter's type.
fn in_call(tokens: &Tokens, at: usize) -> impl Iterator<Item = Use> {
    let has_angle = tokens.get(at + 1) == b"<";
    let end = has_angle.then(|| tokens.after_angles(at + 1)).flatten();
    let has_arguments = has_angle && (end.is_some() || tokens.touches_next(at));
    // A comma or a pack makes several.
    let has_several =
        end.is_some_and(|end| (at..end).any(|at| matches!(tokens.get(at), b"," | b".")));
    let open = end.unwrap_or(at + 1);
    let is_braced = tokens.get(open) == b"("
        && tokens.outermost(open + 1..tokens.partner(open)).any(|at| tokens.get(at) == b"{");
    let uses = [Use::WithArgument, Use::WithArguments, Use::Braced];
    uses.into_iter()
        .zip([has_arguments, has_several, is_braced])
        .filter_map(|(it, holds)| holds.then_some(it))
}

/// The suffix of a literal, if the token at `at` has or is one.
pub(super) fn suffix<'a>(tokens: &Tokens<'a>, at: usize) -> Option<&'a [u8]> {
    let word = tokens.get(at);
    let digits = match word {
        [b'0', b'x' | b'X', ..] => &b"0123456789abcdefABCDEFxXpP.'+-"[..],
        [b'0'..=b'9' | b'.', ..] => b"0123456789bBeE.'+-",
        _ if tokens.is_identifier(at) => {
            return matches!(tokens.before(at).last(), Some(b'"' | b'\'')).then_some(word);
        }
        _ => return Some(&word[word.rfind_byteset("\"'")? + 1..]),
    };
    Some(&word[word.find_not_byteset(digits)?..])
}

pub(super) fn is_member_access(tokens: &Tokens, at: usize) -> bool {
    let earlier = at.wrapping_sub(2);
    // In `a.B<int>::f()`, `B` may be a class at namespace scope.
    let is_qualifier = || matches!(tokens.get(at + 1), b"<" | b"::");
    let is_access = match tokens.before(at) {
        // `...` also ends in a dot.
        b"." => tokens.get(earlier) != b".",
        // `->` also starts a trailing return type, which follows a bracket, an `&` or a specifier.
        b"->" => tokens.is_identifier(earlier) && !may_precede_return_type(tokens.get(earlier)),
        _ => false,
    };
    is_access && !is_qualifier()
}

fn may_precede_return_type(word: &[u8]) -> bool {
    let words = ["const", "volatile", "noexcept", "mutable", "constexpr", "consteval", "static"];
    word.starts_with(b"__restrict") || words.iter().any(|it| it.as_bytes() == word)
}
