//! Lists the functions of a source that Python could call.

use bstr::ByteSlice;

use crate::lexer::{self, Kind, Token};

/// Words that show a definition to be private, generic, for the GPU, or no function at all.
const EXCLUDING_WORDS: &str = "static template __global__ __device__ operator namespace main =";

/// The names of the plain host functions that are defined outside any class or namespace. An
/// overloaded name comes once for each definition.
pub fn public_functions(text: &[u8]) -> Vec<String> {
    let (mut names, mut statement, mut depth, mut parentheses) = (Vec::new(), Vec::new(), 0, 0);
    for token in lexer::tokens(text).filter(|it| !it.in_directive) {
        parentheses += i32::from(token.is("(")) - i32::from(token.is(")"));
        match token.text {
            b"{" | b"}" | b";" if parentheses == 0 => {
                names.extend((token.is("{") && depth == 0).then(|| name_in(&statement)).flatten());
                depth += i32::from(token.is("{")) - i32::from(token.is("}"));
                statement.clear();
            }
            _ => statement.push(token),
        }
    }
    names
}

/// `head` is what comes before a `{`.
fn name_in(head: &[Token]) -> Option<String> {
    let before = &head[..head.iter().position(|it| it.is("("))?];
    // A macro such as PYBIND11_MODULE has no type before it, and a method has `::`.
    let [.., kind, name] = before else { return None };
    let is_excluded = EXCLUDING_WORDS.split(' ').any(|word| before.iter().any(|it| it.is(word)));
    let is_attribute = name.is("alignas") || name.text.starts_with(b"__");
    (name.kind == Kind::Identifier
        && !kind.is(":")
        && !kind.is("~")
        && !is_excluded
        && !is_attribute)
        .then(|| name.spelling().to_str_lossy().into())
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
}
