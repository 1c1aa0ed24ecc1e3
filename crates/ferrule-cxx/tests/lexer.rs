//! Examples and properties of the lexer.

use bstr::{BString, ByteSlice, ByteVec};
use ferrule_cxx::lexer::Kind::{self, *};
use ferrule_cxx::lexer::{Lexer, tokens};
use proptest::prelude::*;
use proptest::sample::{Index, select};

fn spelled(text: &[u8]) -> Vec<(Kind, BString)> {
    tokens(text).map(|token| (token.kind, token.spelling().into_owned().into())).collect()
}

#[track_caller]
fn check(text: &str, expected: &[(Kind, &str)]) {
    let expected: Vec<_> = expected.iter().map(|&(kind, text)| (kind, text.into())).collect();
    assert_eq!(spelled(text.as_bytes()), expected, "{text}");
}

/// Texts that are one token each.
const SINGLE_TOKENS: &[(Kind, &[&str])] = &[
    (Identifier, &["a", "_1", "$x", "größe", r"caf\u00e9", r"\U000000e9t", "R", "u8", "L"]),
    (Number, &["0", "1'000", "0xA'Bu", "1.", ".5f", "1e+5", "0x1p-3", "12_km", "1.2.3", "0xe+1"]),
    (String, &[r#""""#, r#""a\"b""#, r#""\\""#, r#""/*'//""#, r#"u8"a""#, r#"L"a""#, r#"U"(""#]),
    (Character, &["'a'", r"'\''", r"'\\'", "'\"'", "u8'a'", "L'ab'"]),
    (RawString, &[r#"R"()""#, r#"R"x(a)")x""#, r#"u8R"(\)""#, "LR\"(a\\\n#b /*\r\n)\""]),
    (Punctuator, &["(", "<", ">", ":", ".", "/", "*", "+", "-", "@"]),
];

#[test]
fn names_numbers_and_literals_are_single_tokens() {
    for &(kind, texts) in SINGLE_TOKENS {
        texts.iter().for_each(|text| check(text, &[(kind, text)]));
    }
}

#[test]
fn tokens_end_where_the_compiler_ends_them() {
    check("1+2", &[(Number, "1"), (Punctuator, "+"), (Number, "2")]);
    check("1' '", &[(Number, "1"), (Character, "' '")]);
    check("a.b", &[(Identifier, "a"), (Punctuator, "."), (Identifier, "b")]);
    check("xR\"(\"s", &[(Identifier, "xR"), (String, "\"(\""), (Identifier, "s")]);
    check("R'a'", &[(Identifier, "R"), (Character, "'a'")]);
    check("a/*/ b **/c // d */ e\rf", &[(Identifier, "a"), (Identifier, "c"), (Identifier, "f")]);
}

#[test]
fn splices_join_lines_anywhere() {
    for splice in ["\\\n", "\\\r\n", "\\\r", "\\ \t\n", "\\\n\\\n"] {
        let check = |text: &str, expected| check(&text.replace('~', splice), expected);
        check("a~b~ 1~'~0", &[(Identifier, "ab"), (Number, "1'0")]);
        check("/~/ a~b\n/~* c *~/d", &[(Identifier, "d")]);
        check("u~8~\"a\\~\"~\"", &[(String, "u8\"a\\\"\"")]);
        check(
            "~#~inc~lude~<a~b>",
            &[(DirectiveStart, "#"), (Identifier, "include"), (HeaderName, "<ab>")],
        );
    }
}

#[test]
fn an_unterminated_literal_ends_with_its_line() {
    for newline in ["\n", "\r\n", "\r"] {
        check(
            &format!("don't /* a{newline}'b'"),
            &[(Identifier, "don"), (Unterminated, "'t /* a"), (Character, "'b'")],
        );
    }
    check("\"a\\", &[(Unterminated, "\"a\\")]);
    check("/* a\nb", &[(Unterminated, "/* a\nb")]);
    check("R\"(\"\nb", &[(Identifier, "R"), (String, "\"(\""), (Identifier, "b")]);
    check("R\"a b()a b\"", &[(Identifier, "R"), (String, "\"a b()a b\"")]);
}

#[test]
fn only_the_first_token_of_a_line_starts_a_directive() {
    let in_directives = |text: &str| {
        let found = tokens(text.as_bytes()).filter(|token| token.in_directive);
        BString::from(bstr::join(" ", found.map(|token| token.text)))
    };
    for (text, expected) in [
        ("\u{feff}#a\nb", "# a"),
        ("/* a\n*/ # /* b\n*/ c #d \\\n e // f\ng", "# c # d e"),
        ("a /*\n*/ #b\nc \\\n#d", ""),
        ("#error don't\n#a\rb", "# error don 't # a"),
    ] {
        assert_eq!(in_directives(text), expected, "{text}");
    }
}

#[test]
fn header_names_stand_only_where_a_header_is_expected() {
    let text = br#"
        #include <a//b's.h> <no>
        # /**/ embed /**/ "c\"
        #if __has_include ( <d/*.h> ) && f(<no>) && 1 < 2 > 0
        #include <no
        #define include <no>
        include <no>"#;
    let found: Vec<_> =
        tokens(text).filter(|it| it.kind == HeaderName).map(|it| it.text.as_bstr()).collect();
    assert_eq!(found, ["<a//b's.h>", r#""c\""#, "<d/*.h>"]);
}

#[test]
fn latin_1_is_read_like_any_other_text() {
    let kinds: Vec<_> =
        tokens(b"gr\xf6\xdfe '\xe9' /* \xff */ \"\xef\"").map(|it| it.kind).collect();
    assert_eq!(kinds, [Identifier, Character, String]);
}

/// Any bytes, with many of those that change the lexer's state.
fn any_text() -> impl Strategy<Value = Vec<u8>> {
    let parts = "\"|'|\\|\n|\r| |/|*|#|include|__has_include|(|)|<|>|R|u8|u0|1|e|+|.|\u{feff}";
    let part = prop_oneof![
        9 => select(parts.split('|').map(Vec::from).collect::<Vec<_>>()),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
    ];
    prop::collection::vec(part, 0..60).prop_map(|parts| parts.concat())
}

fn any_token() -> impl Strategy<Value = (Kind, BString)> {
    let generated = |kind, pattern: &'static str| pattern.prop_map(move |it| (kind, it.into()));
    let listed = select(SINGLE_TOKENS)
        .prop_flat_map(|(kind, texts)| select(texts).prop_map(move |it| (kind, it.into())));
    prop_oneof![
        3 => listed,
        1 => generated(Identifier, "[a-zA-Z_$é][a-zA-Z0-9_$é]{0,5}"),
        1 => generated(Number, r"\.?[0-9]('?[0-9a-f]|\.|[eP][+-]){0,5}"),
        1 => generated(String, r#"(L|u|U|u8)?"([a /*'#]|\\["\\n]){0,6}""#),
        1 => generated(RawString, r#"(L|u|U|u8)?R"x\([a /*'"\\\n)]{0,8}\)x""#),
    ]
}

/// Blanks, comments and splices. The first space keeps a comment from joining a `/` before it.
fn any_gap() -> impl Strategy<Value = std::string::String> {
    r#"(\\\n)?[ \n]([ \t\x0c]|\r?\n|\\\r?\n|/\*[a'"/#\n]{0,4}\*/|//([a'"*]|\\\n){0,4}\n){0,4}"#
}

proptest! {
    #[test]
    fn tokens_tile_any_text(text in any_text()) {
        let mut end = 0;
        for token in Lexer::new(&text) {
            prop_assert_eq!(token.start, end);
            prop_assert!(!token.text.is_empty() && token.text == &text[token.range()]);
            prop_assert!(token.spelling().len() <= token.text.len());
            end = token.end();
        }
        prop_assert_eq!(end, text.len());
        prop_assert!(tokens(&text).eq(Lexer::new(&text).filter(|it| !it.kind.is_trivia())));
    }

    #[test]
    fn tokens_come_back_whatever_stands_between_and_inside_them(
        parts in prop::collection::vec((any_token(), any_gap(), any::<Option<Index>>()), 0..12),
        splice in select(&["\\\n", "\\\r\n", "\\ \n"][..]),
    ) {
        let mut text = Vec::new();
        for ((kind, spelling), gap, splice_at) in &parts {
            let mut written = spelling.to_vec();
            if let Some(index) = splice_at.filter(|_| *kind != RawString) {
                written.insert_str(index.index(spelling.len()), splice);
            }
            text.extend(written.iter().chain(gap.as_bytes()));
        }
        let expected: Vec<_> = parts.into_iter().map(|(token, ..)| token).collect();
        prop_assert_eq!(spelled(&text), expected, "{:?}", text.as_bstr());
    }
}
