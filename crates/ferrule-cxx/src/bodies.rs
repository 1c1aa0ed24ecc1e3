//! Empties the host functions in preprocessed CUDA that nvcc's device pass has no use for.
//!
//! The host's pass still sees each of them, and reports what is wrong in it. Lines keep their
//! numbers.

use std::ops::Range;
use std::path::PathBuf;

use crate::directives::{Directive, Items};
use crate::names::path;
use crate::unit::edits::copy_newlines;
use crate::unit::outline::Declaration;
use crate::unit::parser;
use crate::unit::tokens::Tokens;

/// The text that an emptied host function leaves in the device's code, if it is called there after
/// all.
pub const TRAP: &str = "ferrule_emptied_host_function";

/// Empties the host functions in the headers under `folders`, for the device's pass, which
/// otherwise spends half of its time on them.
///
/// Those headers must launch no kernel. Templates are kept, since they may call code of the user's
/// that launches one.
///
/// The result is appended to `buffer`.
pub fn for_device(text: &[u8], folders: &[PathBuf], buffer: Vec<u8>) -> Vec<u8> {
    let (mut result, mut copied) = (buffer, 0);
    if let Some(tokens) = &Tokens::of(text) {
        let mut empty = |function: &Declaration, is_generic: bool| {
            let Some(close) = function.removable_body(tokens).map(|it| it.end - 1) else { return };
            let body = tokens.start(tokens.partner(close)) + 1..tokens.start(close);
            let mut parameters = function.parameter_tokens(tokens);
            let file = || path(tokens.place(function.specifiers).file);
            if !is_generic
                && function.is_host_function(tokens)
                && !parameters.any(|at| tokens.get(at) == b"auto")
                && folders.iter().any(|it| file().starts_with(it))
                && let Some(markers) = line_markers(text, &body)
            {
                result.extend_from_slice(&text[copied..body.start]);
                result.extend(format!("asm volatile(\"{TRAP}\"); for (;;);").bytes());
                copied = body.start;
                for marker in markers {
                    copy_newlines(&text[copied..marker.start], &mut result);
                    result.extend_from_slice(marker.text);
                    copied = marker.end();
                }
                copy_newlines(&text[copied..body.end], &mut result);
                copied = body.end;
            }
        };
        parser::declarations(tokens).iter().for_each(|it| it.visit(&mut empty));
    }
    result.extend_from_slice(&text[copied..]);
    result
}

/// The line markers in a body. `None` if it has a directive whose effect may reach beyond the body,
/// which is any other but `#pragma unroll`.
fn line_markers<'a>(text: &'a [u8], body: &Range<usize>) -> Option<Vec<Directive<'a>>> {
    let mut markers = Vec::new();
    if memchr::memchr(b'#', &text[body.clone()]).is_some() {
        for directive in Items::within_line(&text[..body.end], body.start).directives() {
            if directive.line_marker().is_some() {
                markers.push(directive);
            } else if !directive.text.starts_with(b"#pragma unroll") {
                return None;
            }
        }
    }
    Some(markers)
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;

    use super::*;

    /// In the cases, `GONE` marks what must go, and `KEPT` what must stay.
    fn check(empty: impl Fn(&[u8]) -> Vec<u8>, cases: &[&str]) {
        for case in cases {
            let text = case
                .replace("KERNEL", "__attribute__((global))")
                .replace("DEVICE", "__attribute__((device))");
            let text = format!("# 1 \"/lib/a.h\"\n{text} int KEPT;");
            let result = empty(text.as_bytes());
            let count = |text: &[u8], mark| text.find_iter(mark).count();
            assert_eq!(count(&result, "GONE"), 0, "{case}");
            for mark in ["KEPT", "\n"] {
                assert_eq!(count(&result, mark), count(text.as_bytes(), mark), "{case}");
            }
        }
    }

    #[test]
    fn the_device_goes_without_plain_host_functions() {
        check(
            |text| for_device(text, &["/lib".into()], Vec::new()),
            &[
                "namespace a __attribute__((x)) { inline T f(Device device) { GONE; } }",
                "struct alignas(8) S : B { public: S() : a(1) { GONE; } int f() const& { GONE; } };",
                "struct S { DEVICE S() : a{1}, b(2) { KEPT; } DEVICE S(int) : a{1} { if (a) { KEPT; } } };",
                "DEVICE void f(struct s* p) __attribute__((x)) { if (p) { KEPT; } }",
                "constexpr int f() { KEPT; } auto g() { KEPT; } T h = [](int) { KEPT; };",
                "template <class T> void f(T t) { KEPT; } template <class T> struct S { S() { KEPT; } };",
                "template <class T> requires requires { KEPT; } void f() { KEPT; }",
                "enum class E : decltype(1) { KEPT }; int* p = (int[]) { KEPT };",
                "\n# 1 \"/library/a.h\"\nvoid f() { KEPT; }",
            ],
        );
    }

    proptest::proptest! {
        #[test]
        fn any_text_keeps_its_lines(
            text in "(__attribute__\\(\\(global\\)\\)|f\\(\\)|struct|R|1|# 1 \"|[(){};\"'\\\\\n ]){0,40}"
        ) {
            let lines = |text: &[u8]| text.find_iter("\n").count();
            assert_eq!(lines(&for_device(text.as_bytes(), &["".into()], Vec::new())), lines(text.as_bytes()));
        }
    }
}
