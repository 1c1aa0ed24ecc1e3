//! Lists the functions of a source that Python could call.

use bstr::ByteSlice;

use crate::lexer::{self, Kind, Token};

/// Words that show a definition to be private, generic, for the GPU, or no function at all.
const EXCLUDING_WORDS: &str = "static template __global__ __device__ operator namespace main =";

/// The names of the plain host functions that are defined outside any class or namespace. An
/// overloaded name comes once for each definition, unless they may be alternatives under `#if`.
pub fn public_functions(text: &[u8]) -> Vec<String> {
    let (mut names, mut statement, mut depth, mut parentheses) = (Vec::new(), Vec::new(), 0, 0);
    for (token, is_conditional) in code(text) {
        parentheses += i32::from(token.is("(")) - i32::from(token.is(")"));
        if parentheses != 0 || !matches!(token.text, b"{" | b"}" | b";") {
            statement.push(token);
            continue;
        }
        let is_linkage = matches!(&statement[..], [first, _] if first.is("extern"));
        let name = (token.is("{") && depth == 0).then(|| name_in(&statement)).flatten();
        names.extend(name.filter(|it| !is_conditional || !names.contains(it)));
        depth = (depth + i32::from(token.is("{") && !is_linkage) - i32::from(token.is("}"))).max(0);
        statement.clear();
    }
    names
}

/// The tokens outside directives and `#if 0`, each with whether it is under any `#if`.
fn code(text: &[u8]) -> Vec<(Token<'_>, bool)> {
    let (all, mut is_off, mut code) = (Vec::from_iter(lexer::tokens(text)), Vec::new(), Vec::new());
    for (index, token) in all.iter().enumerate() {
        let word = |offset: usize| all.get(index + offset).map_or(&[][..], |it| it.text);
        match (token.kind, word(1)) {
            (Kind::DirectiveStart, b"if" | b"ifdef" | b"ifndef") => is_off.push(word(2) == b"0"),
            (Kind::DirectiveStart, b"else" | b"elif") => {
                is_off.last_mut().into_iter().for_each(|it| *it = false)
            }
            (Kind::DirectiveStart, b"endif") => drop(is_off.pop()),
            _ if token.in_directive || is_off.contains(&true) => {}
            _ => code.push((*token, !is_off.is_empty())),
        }
    }
    code
}

/// `head` is what comes before a `{`.
fn name_in(head: &[Token]) -> Option<String> {
    let (mut nesting, mut words) = (Vec::<&[u8; 1]>::new(), Vec::<&Token>::new());
    for token in head {
        match (token.text, nesting.last(), &words[..]) {
            (b"(", None, [.., kind, name]) if !is_attribute(name) => {
                let is_excluded =
                    EXCLUDING_WORDS.split(' ').any(|word| words.iter().any(|it| it.is(word)));
                let is_method = kind.is(":") || kind.is("~");
                let is_plain = name.kind == Kind::Identifier && !is_method && !is_excluded;
                return is_plain.then(|| name.spelling().to_str_lossy().into());
            }
            (b"(", outer, _) => {
                // Forget an attribute, or a macro such as PYBIND11_MODULE, which has no type before it.
                words.pop_if(|it| outer.is_none() && !it.is("decltype"));
                nesting.push(b")");
            }
            (b"<", None | Some(&b">"), _) => nesting.push(b">"),
            (text, Some(end), _) if text == *end => drop(nesting.pop()),
            (_, None, _) => words.push(token),
            _ => {}
        }
    }
    None
}

fn is_attribute(name: &Token) -> bool {
    name.is("alignas") || name.is("decltype") || name.text.starts_with(b"__")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_host_functions_are_listed() {
        let text = r#"#define F(x) int macro() { }
            int declared(int);
            std::vector<int> add(std::vector<int> a = {}) { if (a.size()) { return a; } return {}; }
            static int hidden() { return 1; }
            template <class T> T generic(T x) { return x; }
            __global__ void __launch_bounds__(32) kernel() {}
            struct alignas(8) A { int method() { return 0; } int other(); ~A(); };
            int A::other() { return 0; }
            A::~A() {}
            namespace inner { int nested() { return 0; } }
            auto lambda = [](int) { return "}"; };
            TORCH_LIBRARY(ops, m) { }
            const char *last(void) noexcept { return ""; }"#;
        assert_eq!(public_functions(text.as_bytes()), ["add", "last"]);
    }

    #[test]
    fn types_attributes_macros_and_conditions_do_not_mislead() {
        for text in [
            "std::function<int(int)> f() {}",
            "std::array<int, sizeof(int)> f() {} std::map<int, std::function<void(int)>> table{};",
            "__attribute__((noinline)) int f() {}",
            "decltype(1 < 2) f() {}",
            "extern \"C\" { int f() {} } struct A { int g() {} };",
            "OPAQUE(std::vector<int>) int f() {} OPAQUE(A) MODULE(a, m) {}",
            "#if 0\nint g() {}\n#else\nint f() {}\n#endif",
            "#ifdef A\nint f() {}\n#else\nint f() {}\n#endif",
        ] {
            assert_eq!(public_functions(text.as_bytes()), ["f"], "{text}");
        }
    }
}
