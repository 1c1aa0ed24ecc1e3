//! Lists what preprocessed C++ declares at namespace scope, from the tokens before each `{` or `;`.

use crate::lexer::starts_with_identifier;

/// Words that are followed by brackets which are not a list of parameters.
const ATTRIBUTES: &[&str] = &["__attribute__", "__attribute", "alignas", "__declspec", "decltype"];

/// Only a token's bytes are kept, because a text has millions of them.
type Token<'a> = &'a [u8];

pub(crate) struct Declaration<'a> {
    /// The namespaces around it, the outermost first, without inline and unnamed ones.
    pub namespaces: Vec<Token<'a>>,
    /// The tokens before its body or its semicolon.
    pub head: &'a [Token<'a>],
    /// The names that it declares. `class A;` has none, since it does not define the class.
    pub names: Vec<Token<'a>>,
    /// It is an operator or a using-directive, so it affects code that never names it. An
    /// operator's `names` hold only the last name before `operator`, which is usually its result's
    /// type.
    pub needs_no_name: bool,
    pub is_specialisation: bool,
    pub defines_class: bool,
}

/// `None` if the brackets do not pair up.
pub(crate) fn at_namespace_scope<'a>(tokens: &'a [Token<'a>]) -> Option<Vec<Declaration<'a>>> {
    let (mut found, mut scopes) = (Vec::new(), Vec::<Vec<Token>>::new());
    let (mut start, mut at) = (0, 0);
    while let Some(&token) = tokens.get(at) {
        let head = &tokens[start..at];
        at = after(tokens, at)?;
        match (token, head) {
            (b"}", _) => scopes.pop().map(drop)?,
            (b"{", [b"inline", b"namespace", ..] | [b"extern", [b'"', ..]]) => {
                scopes.push(Vec::new())
            }
            (b"{", [b"namespace", name @ ..]) => {
                let name = name.iter().take_while(|it| !is_among(it, ATTRIBUTES));
                scopes.push(name.copied().filter(|it| starts_with_identifier(it)).collect());
            }
            (b"{", _) => {
                let end = closing(tokens, at - 1, b"{", b"}")?;
                found.push(Declaration::new(scopes.concat(), head, Some(&tokens[at..end - 1]))?);
                at = end;
            }
            (b";", _) => found.push(Declaration::new(scopes.concat(), head, None)?),
            _ => continue,
        }
        start = at;
    }
    scopes.is_empty().then_some(found)
}

impl<'a> Declaration<'a> {
    /// `None` if its brackets do not pair up.
    fn new(
        namespaces: Vec<Token<'a>>,
        head: &'a [Token<'a>],
        body: Option<&[Token<'a>]>,
    ) -> Option<Self> {
        let (mut name, mut has_arguments, mut is_class, mut at) = (None, false, false, 0);
        let mut needs_no_name = matches!(head, [b"using", b"namespace", ..]);
        let is_explicit = matches!(head, [b"template", b"<", b">", ..]);
        while let Some(&token) = head.get(at) {
            let next = after(head, at)?;
            match (token, &head[at + 1..]) {
                (b"operator", _) => {
                    needs_no_name = true;
                    break;
                }
                (b":", [b":", ..]) => at += 1,
                (b"(", [b"*" | b"&", inner, ..]) => {
                    name = Some(*inner);
                    break;
                }
                (b"[", [b"[", ..]) => at = closing(head, at, b"[", b"]")? - 1,
                (b"(" | b"[" | b"=" | b":", _) => {
                    is_class &= token == b":";
                    break;
                }
                (b"<", _) => {
                    has_arguments = name != Some(b"template");
                    at = closing(head, at, b"<", b">")? - 1;
                }
                (_, [b"(", ..]) if is_among(token, ATTRIBUTES) => at = after(head, next)? - 1,
                (b"class" | b"struct" | b"union", _) => is_class = true,
                _ if starts_with_identifier(token) && token != b"final" => {
                    (name, has_arguments) = (Some(token), false)
                }
                _ => {}
            }
            at += 1;
        }
        let is_forward =
            is_class && body.is_none() && matches!(head, [.., b"class" | b"struct" | b"union", _]);
        let is_plain_enum = head.contains(&&b"enum"[..]) && !is_class;
        let enumerators =
            body.filter(|_| is_plain_enum).into_iter().flat_map(|body| body.split(|it| it == b","));
        let name = name.filter(|it| {
            !is_among(it, &["enum", "typedef", "template", "static_assert"]) && !is_forward
        });
        let names: Vec<_> =
            name.into_iter().chain(enumerators.filter_map(|it| it.first().copied())).collect();
        let defines_class = is_class && body.is_some() && !has_arguments;
        Some(Self {
            namespaces,
            head,
            names,
            needs_no_name,
            is_specialisation: (is_explicit || has_arguments) && !needs_no_name,
            defines_class,
        })
    }

    /// If this specialises `std::hash`, the class that it is for. Only code that names that class
    /// can depend on it, since a missing hash is a compile error and not a silent change.
    pub fn hashed_class(&self) -> Option<Token<'a>> {
        let at = self.head.windows(3).position(|it| matches!(it, [b"struct", b"hash", b"<"]))?;
        let arguments = self.head[at + 3..].split(|it| matches!(*it, b"<" | b">")).next()?;
        arguments
            .last()
            .copied()
            .filter(|name| self.namespaces == [b"std"] && starts_with_identifier(name))
    }
}

/// The index after the token at `at`. If that is a `(`, the index after its `)`.
fn after(tokens: &[Token], at: usize) -> Option<usize> {
    if tokens[at] == b"(" { closing(tokens, at, b"(", b")") } else { Some(at + 1) }
}

/// The index after the `close` that pairs with the `open` at `at`. Any in round brackets do not
/// count.
fn closing(tokens: &[Token], mut at: usize, open: &[u8], close: &[u8]) -> Option<usize> {
    let mut depth = 0;
    loop {
        let token = *tokens.get(at)?;
        depth += i32::from(token == open) - i32::from(token == close);
        at = if open == b"(" { at + 1 } else { after(tokens, at)? };
        if depth == 0 {
            return Some(at);
        }
    }
}

fn is_among(token: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| word.as_bytes() == token)
}
