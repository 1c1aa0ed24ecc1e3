//! Words the error for a bracket or a quote that has no partner, which no compiler accepts.

use bstr::ByteSlice;

use crate::directives::{Item, Items};
use crate::lexer::Kind;
use crate::unit::tokens::{Tokens, Unpaired};

/// The error in a preprocessed text, as a line in gcc's form. `None` if all pairs up, or if only a
/// compiler can judge.
pub fn error_in(text: &[u8]) -> Option<String> {
    let (tokens, unpaired) = Tokens::until_unpaired(text)?;
    let spelling = |at: usize| tokens.get(at).as_bstr();
    let located = |at: usize| format!("the `{}` on line {}", spelling(at), tokens.place(at).line);
    let (at, message) = match unpaired.filter(|_| !has_digraph(text))? {
        Unpaired::Literal(at) => (at, "a quote on this line is not closed".into()),
        Unpaired::Opener(at) => (at, format!("a `{}` on this line is not closed", spelling(at))),
        Unpaired::Closer(at, None) => {
            (at, format!("a `{}` on this line closes nothing", spelling(at)))
        }
        Unpaired::Closer(at, Some(opener)) if tokens.get(opener) == b"{" => {
            (at, format!("a `{}` on this line does not match {}", spelling(at), located(opener)))
        }
        Unpaired::Closer(at, Some(opener)) => (
            opener,
            format!("a `{}` on this line is not closed before {}", spelling(opener), located(at)),
        ),
    };
    let place = tokens.place(at);
    let file = place.file.as_bstr();
    tokens.is_users(at).then(|| format!("{file}:{}: error: {message}\n", place.line))
}

/// Whether the code may spell a bracket as `<%`, `%>`, `<:` or `:>`, which [`Tokens`] does not pair.
pub fn has_digraph(text: &[u8]) -> bool {
    Items::new(text).any(|item| match item {
        Item::Code(token) if token.kind == Kind::Punctuator => match text[token.start..] {
            [b'<', b':', b':', next, ..] => matches!(next, b':' | b'>'),
            [b'<', b'%' | b':', ..] | [b'%' | b':', b'>', ..] => true,
            _ => false,
        },
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(code: &str) -> Option<String> {
        error_in(format!("# 1 \"k.cu\"\n{code}\n").as_bytes())
    }

    #[test]
    fn the_error_stands_at_the_likelier_line() {
        for (code, line, message) in [
            ("int a;\nvoid f() {\nif (a) {\n}", 2, "a `{` on this line is not closed"),
            ("void f() {\n}\n}", 3, "a `}` on this line closes nothing"),
            ("void f() {\ng());\n}", 2, "a `)` on this line does not match the `{` on line 1"),
            ("void f() {\ng(;\n}", 2, "a `(` on this line is not closed before the `}` on line 3"),
            ("A<::B> a;\nauto b = \"(;\nint c;", 2, "a quote on this line is not closed"),
        ] {
            assert_eq!(error(code), Some(format!("k.cu:{line}: error: {message}\n")));
        }
    }

    #[test]
    fn valid_code_and_system_headers_get_no_error() {
        for code in [
            "auto a = \"(\"; char b = '{'; auto c = R\"x(\")x\"; int d = 1'000;",
            "#pragma message don't (",
            "void f() <% }",
            "void f() { %>",
            "int a<:1], b[1:>;",
            "# 1 \"system.h\" 1 3\nvoid f() {",
        ] {
            assert_eq!(error(code), None, "{code}");
        }
    }
}
