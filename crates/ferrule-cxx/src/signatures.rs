//! Reads a function's type from its declaration, if any source would know that type.
//!
//! The reading is a guess, which the caller must have the compiler check. It goes into cache keys,
//! so its spelling must not change.

use bstr::ByteSlice;

use crate::lexer::{self, Token};
use crate::names::is_identifier;

/// Words that mean the same in any source.
const BUILT_IN: &[&str] = &[
    "const",
    "void",
    "bool",
    "char",
    "short",
    "int",
    "long",
    "float",
    "double",
    "signed",
    "unsigned",
    "size_t",
    "int8_t",
    "int16_t",
    "int32_t",
    "int64_t",
    "uint8_t",
    "uint16_t",
    "uint32_t",
    "uint64_t",
    "uintptr_t",
];

/// The types, besides the built-in ones, that mean the same in any source.
#[derive(Clone, Copy)]
pub struct KnownTypes {
    pub namespaces: &'static [&'static str],
    /// Each short name, and the full one that it is taken for.
    pub aliases: &'static [(&'static str, &'static str)],
}

/// The result's type and the parameters' types, from the first declaration of `name` that has
/// only known types.
pub fn of_function(text: &str, name: &str, known: KnownTypes) -> Option<(String, String)> {
    let (text, mut statement) = (text.as_bytes(), Vec::new());
    let mut tokens = lexer::tokens(text).peekable();
    // The name is sought as text, since it may be several tokens, as in `ops::add<float>`.
    text.find_iter(name).find_map(|start| {
        while let Some(token) = tokens.next_if(|token| token.start < start) {
            match token.text {
                b";" | b"{" | b"}" => statement.clear(),
                _ => statement.push(token),
            }
        }
        // If no token starts here, the match is inside a comment, a literal or a longer name.
        tokens.peek().filter(|token| token.start == start)?;
        let result = plain_type(result_tokens(text, &statement, start)?, false, known)?;
        let after_name = tokens.clone().skip_while(|token| token.end() <= start + name.len());
        Some((result, parameter_types(after_name, known)?))
    })
}

/// The result's type is taken to be on one line: that of the name, or else the one before it. This
/// leaves out any `template <...>` or macro on the lines above.
fn result_tokens<'a>(text: &[u8], before: &'a [Token], name: usize) -> Option<&'a [Token<'a>]> {
    let last = match text[..name].last()? {
        b' ' | b'\n' => before.len().checked_sub(1)?,
        b'&' | b'*' => before.len().saturating_sub(2),
        _ => return None,
    };
    let starts_line = |&at: &usize| text[before[at - 1].end()..before[at].start].contains(&b'\n');
    let line = &before[(1..=last).rfind(starts_line).unwrap_or(0)..];
    Some(&line[line.iter().take_while(|it| it.is("static") || it.is("inline")).count()..])
}

/// The list that `tokens` start with is taken to end at the first `)`.
fn parameter_types<'a>(
    mut tokens: impl Iterator<Item = Token<'a>>,
    known: KnownTypes,
) -> Option<String> {
    tokens.next().filter(|open| open.is("("))?;
    let mut list = Vec::new();
    loop {
        match tokens.next()? {
            close if close.is(")") => break,
            token => list.push(token),
        }
    }
    let mut depth = 0;
    let parameters = list.split(|token| {
        depth += i32::from(token.is("<")) - i32::from(token.is(">"));
        token.is(",") && depth == 0
    });
    let types = parameters
        .filter(|parameter| !parameter.is_empty())
        .map(|parameter| plain_type(parameter.split(|it| it.is("=")).next()?, true, known));
    Some(types.collect::<Option<Vec<_>>>()?.join(", "))
}

/// The type in a standard spelling, or `None` if a part of it is not known.
fn plain_type(tokens: &[Token], may_end_in_name: bool, known: KnownTypes) -> Option<String> {
    // Tokens that touch, as those of `std::string` do, make one word.
    let is_separator = |token: &Token| matches!(token.text, b"<" | b">" | b"," | b"&" | b"*");
    let mut spaced = String::new();
    for word in tokens.chunk_by(|a, b| a.end() == b.start && !is_separator(a) && !is_separator(b)) {
        word.iter().for_each(|token| spaced += &token.spelling().to_str_lossy());
        spaced.push(' ');
    }
    let mut words: Vec<_> = spaced
        .split_whitespace()
        .map(|word| {
            known.aliases.iter().find(|(short, _)| *short == word).map_or(word, |(_, full)| full)
        })
        .collect();
    let is_known = |word: &&str| {
        let is_qualified = known.namespaces.iter().any(|it| word.starts_with(&format!("{it}::")))
            && word.split("::").all(is_identifier);
        is_qualified
            || BUILT_IN.contains(word)
            || "<>,&*".contains(*word)
            || word.parse::<u32>().is_ok()
    };
    if may_end_in_name && words.last().is_some_and(|word| !is_known(word) && is_identifier(word)) {
        words.pop();
    }
    (!words.is_empty() && words.iter().all(is_known)).then(|| words.join(" ").replace("& &", "&&"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_types_that_every_source_knows_are_read() {
        let read = |text| {
            of_function(
                text,
                "f",
                KnownTypes {
                    namespaces: &["at", "std", "torch"],
                    aliases: &[("Tensor", "torch::Tensor")],
                },
            )
            .map(|(result, parameters)| format!("{result}({parameters})"))
        };
        let text = "// f(x)\nint off(int);\nstatic std::tuple<Tensor, int>\nf(const at::Tensor& x, // first\n std::map<int, long> m = {}, int) {}";
        assert_eq!(
            read(text).unwrap(),
            "std::tuple < torch::Tensor , int >(const at::Tensor &, std::map < int , long >, int)"
        );
        for text in [
            "auto f(int x) {}",
            "int f(Mine x) {}",
            "int f(std::vector<Mine>) {}",
            "int g() { return f(1); }",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn the_spelling_is_stable_and_comments_and_literals_are_skipped() {
        let known = KnownTypes { namespaces: &["std"], aliases: &[] };
        for (text, name, result, parameters) in [
            (
                "template <int N>\ninline const char *f<4>(int&& a);",
                "f<4>",
                "const char *",
                "int &&",
            ),
            ("int a; void\nops::f ( ) {}", "ops::f", "void", ""),
            ("/*\nint f(int);\n*/ long f(long /* a) */ b);", "f", "long", "long"),
            ("void f(std::string a = \"),//\", int b);", "f", "void", "std::string, int"),
        ] {
            let expected = Some((result.into(), parameters.into()));
            assert_eq!(of_function(text, name, known), expected, "{text}");
        }
        assert_eq!(of_function("int ff(int); int a::f(int); int f(int", "f", known), None);
    }
}
