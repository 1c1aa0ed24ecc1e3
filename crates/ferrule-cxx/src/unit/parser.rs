//! Splits preprocessed C++ into declarations, by keywords and brackets alone.

use std::ops::Range;

use crate::unit::outline::{Declaration, Kind, Name};
use crate::unit::tokens::Tokens;

/// Classes that nest deeper than this are not read, which bounds the recursion.
const DEEPEST_CLASS: usize = 64;

/// The declarations at namespace scope, in order, with the starts and ends of the scopes.
pub fn declarations(tokens: &Tokens) -> Vec<Declaration> {
    Parser { tokens, depth: 0 }.all(0..tokens.len())
}

/// The name that starts at `at`, and the token after it and its template arguments.
pub fn name_at(tokens: &Tokens, at: usize) -> Option<(Name, usize)> {
    let first = at + usize::from(tokens.get(at) == b"::");
    let mut last = first;
    loop {
        tokens.is_identifier(last).then_some(())?;
        let has_arguments = tokens.get(last + 1) == b"<" && tokens.get(last) != b"operator";
        let next = if has_arguments { tokens.after_angles(last + 1)? } else { last + 1 };
        let later = next + 1 + usize::from(matches!(tokens.get(next + 1), b"template" | b"~"));
        if tokens.get(next) != b"::" || !tokens.is_identifier(later) || is_keyword(tokens.get(last))
        {
            return Some((Name { first, last }, next));
        }
        last = later;
    }
}

/// Whether it is a keyword that may stand right before a name that starts with `::`.
#[rustfmt::skip]
pub fn is_keyword(word: &[u8]) -> bool {
    matches!(
        word,
        b"alignof" | b"and" | b"and_eq" | b"auto" | b"bitand" | b"bitor" | b"bool" | b"case" | b"char" |
        b"char16_t" | b"char32_t" | b"char8_t" | b"class" | b"co_await" | b"co_return" | b"co_yield" |
        b"compl" | b"const" | b"consteval" | b"constexpr" | b"constinit" | b"default" | b"delete" | b"do" |
        b"double" | b"else" | b"enum" | b"explicit" | b"export" | b"extern" | b"float" | b"friend" |
        b"inline" | b"int" | b"long" | b"mutable" | b"namespace" | b"new" | b"not" | b"not_eq" | b"operator"
        | b"or" | b"or_eq" | b"private" | b"protected" | b"public" | b"register" | b"requires" | b"return" |
        b"signed" | b"sizeof" | b"static" | b"struct" | b"thread_local" | b"throw" | b"typedef" |
        b"typename" | b"unsigned" | b"using" | b"virtual" | b"void" | b"volatile" | b"wchar_t" | b"xor" |
        b"xor_eq" | b"__alignof__" | b"__const" | b"__extension__" | b"__imag__" | b"__inline" |
        b"__inline__" | b"__int128" | b"__noinline__" | b"__real__" | b"__restrict" | b"__restrict__" |
        b"__thread" | b"__volatile__"
    )
}

/// Whether the word is followed by brackets that are not a function's parameters.
fn takes_operand(word: &[u8]) -> bool {
    const WORDS: &[&str] = &[
        "__attribute__",
        "__attribute",
        "alignas",
        "__asm__",
        "__asm",
        "asm",
        "decltype",
        "__decltype",
        "__typeof__",
        "__typeof",
        "typeof",
        "explicit",
        "noexcept",
        "throw",
        "__underlying_type",
        "_Atomic",
    ];
    WORDS.iter().any(|it| it.as_bytes() == word)
}

#[derive(Clone, Copy)]
struct Parser<'t, 'a> {
    tokens: &'t Tokens<'a>,
    /// How many classes enclose the text.
    depth: usize,
}

impl Parser<'_, '_> {
    fn all(self, range: Range<usize>) -> Vec<Declaration> {
        let (tokens, mut found, mut at) = (self.tokens, Vec::new(), range.start);
        while at < range.end {
            match tokens.get(at) {
                b";" => at += 1,
                b"public" | b"protected" | b"private" => at += 2,
                _ => {
                    let declaration = self.one(at).filter(|it| it.tokens.end <= range.end);
                    let declaration = declaration.unwrap_or_else(|| self.unknown(at, range.end));
                    at = declaration.tokens.end;
                    found.push(declaration);
                }
            }
        }
        found
    }

    fn unknown(self, start: usize, limit: usize) -> Declaration {
        let tokens = self.tokens;
        let last = tokens.outermost(start..limit).find(|&at| matches!(tokens.get(at), b";" | b"{"));
        let end = last.map_or(limit, |at| tokens.after(at));
        Declaration { tokens: start..end, specifiers: start, ..Declaration::default() }
    }

    fn one(self, start: usize) -> Option<Declaration> {
        let (tokens, mut it) = (self.tokens, Declaration::default());
        let at = self.after_prefix(start, &mut it)?;
        let named_at = |at| Some(vec![name_at(tokens, self.after_attributes(at))?.0]);
        let end;
        (it.kind, end) = match [tokens.get(at), tokens.get(at + 1)] {
            [b"}", _] => (Kind::Close, at + 1),
            [b"{", _] if at > start => (Kind::Open, at + 1),
            [b"namespace", _] | [b"inline", b"namespace"] => {
                let last = self.find(at, &[b"{", b";"])?;
                let is_name = |&at: &usize| {
                    let word = tokens.get(at);
                    tokens.is_identifier(at) && !is_keyword(word) && !takes_operand(word)
                };
                let names = tokens.outermost(at..last).filter(is_name);
                it.names = names.map(|at| Name { first: at, last: at }).collect();
                (if tokens.get(last) == b"{" { Kind::Open } else { Kind::NamespaceAlias }, last + 1)
            }
            [b"using", b"namespace"] => {
                it.names = named_at(at + 2)?;
                (Kind::UsingDirective, self.find(at, &[b";"])? + 1)
            }
            [b"using", second] => {
                it.names = named_at(at + 1 + usize::from(second == b"typename"))?;
                let is_alias = !it.is_qualified() && second != b"::";
                let kind = if is_alias { Kind::Alias } else { Kind::UsingDeclaration };
                (kind, self.find(at, &[b";"])? + 1)
            }
            [b"static_assert" | b"_Static_assert", _] => {
                (Kind::Assertion, self.find(at, &[b";"])? + 1)
            }
            [b"template", _] | [b"extern", b"template"] => {
                let first = at + 1 + usize::from(tokens.get(at) == b"extern");
                (Kind::Instantiation, self.declarators(first, &mut it)?)
            }
            _ => {
                it.kind = Kind::Variable;
                let end = self.declarators(at, &mut it)?;
                let is_typedef = |at| tokens.get(at) == b"typedef";
                let is_alias = it.body.is_none() && tokens.outermost(at..end).any(is_typedef);
                (if is_alias { Kind::Alias } else { it.kind }, end)
            }
        };
        Some(Declaration { tokens: start..end, specifiers: at, ..it })
    }

    /// Passes template headers, a linkage and leading attributes.
    fn after_prefix(self, mut at: usize, it: &mut Declaration) -> Option<usize> {
        let tokens = self.tokens;
        loop {
            at = self.after_attributes(at);
            at = match [tokens.get(at), tokens.get(at + 1)] {
                [b"template", b"<"] => {
                    match tokens.get(at + 2) {
                        b">" => it.is_specialisation = true,
                        _ => it.is_template = true,
                    }
                    tokens.after_angles(at + 1)?
                }
                [b"requires", _] => self.after_constraint(at + 1)?,
                [b"__extension__", _] => at + 1,
                [b"extern", [b'"', ..]] => at + 2,
                _ => return Some(at),
            };
        }
    }

    fn after_attributes(self, mut at: usize) -> usize {
        loop {
            at = match [self.tokens.get(at), self.tokens.get(at + 1)] {
                [b"[", b"["] => self.tokens.after(at),
                [b"__attribute__" | b"__attribute" | b"alignas", b"("] => self.tokens.after(at + 1),
                _ => return at,
            };
        }
    }

    fn after_constraint(self, mut at: usize) -> Option<usize> {
        let tokens = self.tokens;
        loop {
            at = match tokens.get(at) {
                b"(" => tokens.after(at),
                b"requires" => tokens.after(self.find(at, &[b"{"])?),
                word if word.starts_with(b"__") && tokens.get(at + 1) == b"(" => {
                    tokens.after(at + 1)
                }
                _ => name_at(tokens, at)?.1,
            };
            match [tokens.get(at), tokens.get(at + 1)] {
                [b"&", b"&"] | [b"|", b"|"] => at += 2,
                [b"and" | b"or", _] => at += 1,
                _ => return Some(at),
            }
        }
    }

    /// The first of `wanted` from `at` on, outside brackets. `None` if the scope ends first.
    fn find(self, at: usize, wanted: &[&[u8]]) -> Option<usize> {
        let tokens = self.tokens;
        let mut rest = tokens.outermost(at..tokens.len()).take_while(|&at| tokens.get(at) != b"}");
        rest.find(|&at| wanted.contains(&tokens.get(at)))
    }

    /// The `,` or `;` that ends an initialiser. A comma among template arguments does not.
    fn after_initialiser(self, mut at: usize) -> Option<usize> {
        loop {
            at = self.find(at, &[b",", b";", b"<"])?;
            if self.tokens.get(at) != b"<" {
                return Some(at);
            }
            at = self.tokens.after_angles(at).unwrap_or(at + 1);
        }
    }

    /// Reads the specifiers and the declarators, and gives the declaration's end.
    fn declarators(self, mut at: usize, it: &mut Declaration) -> Option<usize> {
        let (tokens, mut latest) = (self.tokens, None::<Name>);
        loop {
            let (word, next) = (tokens.get(at), tokens.get(at + 1));
            at = match word {
                b"" | b"}" => return None,
                b";" | b"," | b"=" | b":" => {
                    it.names.extend(latest.take());
                    match word {
                        b";" => return Some(at + 1),
                        b"," => at + 1,
                        _ => self.after_initialiser(at)?,
                    }
                }
                b"struct" | b"class" | b"union" | b"enum" => {
                    latest = None;
                    self.class(at, it)?
                }
                _ if next == b"(" && takes_operand(word) => tokens.after(at + 1),
                b"(" => match self.name_in_brackets(at) {
                    Some(name) if tokens.get(at + 1) == tokens.get(name.first) => {
                        latest = Some(name);
                        tokens.after(at)
                    }
                    // A pointer to a function, or a function that returns one.
                    Some(name) => {
                        it.names.push(name);
                        latest = None;
                        let last = self.find(at, &[b";", b",", b"=", b"{"])?;
                        if tokens.get(last) == b"{" && tokens.get(name.last + 1) == b"(" {
                            return Some(tokens.after(last));
                        }
                        last
                    }
                    None => {
                        it.names.push(latest.take()?);
                        (it.kind, it.parameters) = (Kind::Function, Some(at));
                        let end = self.function_ending(tokens.after(at), it)?;
                        if it.body.is_some() {
                            return Some(end);
                        }
                        end
                    }
                },
                _ if tokens.is_identifier(at) => {
                    let (name, mut after) = name_at(tokens, at)?;
                    if tokens.get(name.last) == b"operator" {
                        after = self.after_operator(after)?;
                    }
                    latest = Some(name);
                    after
                }
                _ => tokens.after(at),
            };
        }
    }

    /// The name within the brackets at `at`, as in `(*f)(int)` and `(max)()`. `None` if they hold
    /// parameters.
    fn name_in_brackets(self, at: usize) -> Option<Name> {
        let (tokens, close) = (self.tokens, self.tokens.partner(at));
        let is_followed =
            matches!(tokens.get(close + 1), b"(" | b"[") && tokens.get(close + 2) != b"[";
        let inside = || tokens.outermost(at + 1..close);
        let is_pointer = matches!(tokens.get(at + 1), b"*" | b"&")
            || is_followed
                && inside().any(|at| tokens.get(at) == b"*" && tokens.before(at) == b"::");
        if is_pointer {
            let is_name = |&at: &usize| tokens.is_identifier(at) && !takes_operand(tokens.get(at));
            return inside().filter(is_name).last().map(|at| Name { first: at, last: at });
        }
        let (name, end) = is_followed.then(|| name_at(tokens, at + 1))??;
        (end == close).then_some(name)
    }

    /// The `(` of an operator's parameters. `at` follows the word `operator`.
    fn after_operator(self, mut at: usize) -> Option<usize> {
        let tokens = self.tokens;
        at = if tokens.get(at) == b"(" { tokens.after(at) } else { at };
        loop {
            at = match tokens.get(at) {
                b"(" => return Some(at),
                b"" | b";" | b"}" => return None,
                word if takes_operand(word) => tokens.after(at + 1),
                _ if tokens.is_identifier(at) => name_at(tokens, at)?.1,
                _ => tokens.after(at),
            };
        }
    }

    /// Reads what follows a function's parameters. Gives the end of its body, or else the `;` or
    /// `,` that ends its declarator.
    fn function_ending(self, mut at: usize, it: &mut Declaration) -> Option<usize> {
        let tokens = self.tokens;
        loop {
            at = match tokens.get(at) {
                b"" | b"}" => return None,
                b";" | b"," if it.body.is_none() => return Some(at),
                b";" => return None,
                b"=" => return self.find(at, &[b";"]),
                b"requires" => self.after_constraint(at + 1)?,
                b"<" => tokens.after_angles(at)?,
                b":" | b"try" => {
                    it.body.get_or_insert(at);
                    at + 1
                }
                // Other braces belong to a member's initialiser, as in `S() : a{1} {}`.
                b"{" if it.body.is_none()
                    || matches!(tokens.before(at), b")" | b"}" | b"." | b"try") =>
                {
                    it.body.get_or_insert(at);
                    at = tokens.after(at);
                    while tokens.get(at) == b"catch" {
                        at = tokens.after(tokens.after(at + 1));
                    }
                    return Some(at);
                }
                _ => tokens.after(at),
            };
        }
    }

    /// Reads a class or an enumeration from its keyword on, and gives the token after it.
    fn class(self, keyword: usize, it: &mut Declaration) -> Option<usize> {
        let tokens = self.tokens;
        let is_enum = tokens.get(keyword) == b"enum";
        let is_scoped = is_enum && matches!(tokens.get(keyword + 1), b"class" | b"struct");
        let mut at = self.after_attributes(keyword + 1 + usize::from(is_scoped));
        let mut name = None;
        if let Some((found, after)) = name_at(tokens, at) {
            (name, at) = (Some(found), after);
        }
        at += usize::from(matches!(tokens.get(at), b"final" | b"__final"));
        if tokens.get(at) == b":" {
            while !matches!(tokens.get(at), b"{" | b";" | b"}" | b"") {
                at = if tokens.get(at) == b"<" {
                    tokens.after_angles(at)?
                } else {
                    tokens.after(at)
                };
            }
        }
        if matches!(tokens.get(at), b"{" | b";") {
            it.kind = Kind::Class;
            it.names.extend(name);
        }
        if tokens.get(at) != b"{" {
            return Some(at);
        }
        it.body = Some(at);
        let inside = at + 1..tokens.partner(at);
        if !is_enum {
            (self.depth < DEEPEST_CLASS).then_some(())?;
            it.members = Self { depth: self.depth + 1, ..self }.all(inside);
        } else if !is_scoped {
            let values =
                tokens.outermost(inside).filter(|&at| matches!(tokens.before(at), b"{" | b","));
            it.names.extend(values.map(|at| Name { first: at, last: at }));
        }
        Some(tokens.after(at))
    }
}
