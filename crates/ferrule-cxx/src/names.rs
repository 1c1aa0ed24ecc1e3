//! Checks and spells the names and literals that go into generated code.

use std::fmt::Write;
use std::path::PathBuf;

use bstr::ByteSlice;

use crate::lexer::{self, words};

/// Whether the text is one identifier, in ASCII and without `$`, so that any compiler takes it.
pub fn is_identifier(text: &str) -> bool {
    lexer::starts_with_identifier(text.as_bytes())
        && words::split_first(text.as_bytes()).1.is_empty()
}

/// Whether the text only names a function, as do `add`, `ops::add` and `add<float, 4>`.
pub fn is_function_name(text: &str) -> bool {
    let (name, arguments) = match text.split_once('<') {
        Some((name, rest)) if rest.ends_with('>') => (name, rest),
        _ => (text, ""),
    };
    let is_part = |part: &str| {
        is_identifier(
            &part.replace(|letter: char| !letter.is_ascii() && letter.is_alphabetic(), "_"),
        )
    };
    name.trim_start_matches("::").split("::").all(is_part)
        && arguments
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "_:<>, ".contains(letter))
}

/// The text as a C string literal. Its escapes are octal, because those end after three digits,
/// whereas a hexadecimal one would take in the next letter.
pub fn string_literal(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        let _ = match byte {
            // `??/` is a backslash where trigraphs are on.
            b'"' | b'\\' | b'?' => write!(literal, "\\{}", byte as char),
            b' '..=b'~' => write!(literal, "{}", byte as char),
            _ => write!(literal, "\\{byte:03o}"),
        };
    }
    literal + "\""
}

pub fn path(bytes: &[u8]) -> PathBuf {
    bytes.to_path_lossy().into_owned()
}

/// A path as a line marker spells it between its quotes.
pub fn quoted_path(path: &std::path::Path) -> Vec<u8> {
    path.as_os_str().as_encoded_bytes().replace("\\", "\\\\").replace("\"", "\\\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_pass_for_functions() {
        for name in ["add", "::ops::add", "add<std::pair<int, float>, 4>", "größe"] {
            assert!(is_function_name(name), "{name}");
        }
        for name in ["", "1st", "a b", "f); evil(", "f<\">", "f<int", "a::", "f\n"] {
            assert!(!is_function_name(name), "{name}");
        }
    }
}
