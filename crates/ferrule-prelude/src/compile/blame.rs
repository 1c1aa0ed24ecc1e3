//! Decides whether an error from cut-down code is the user's own, which the plain compile would
//! also report. If in doubt it says no, and the plain compile runs.

use std::path::Path;

use bstr::ByteSlice;
use ferrule_toolchain::Diagnostic;

/// gcc's and clang's messages about mistakes that no cut can cause, since behind a prelude every declaration is
/// still there.
const HOST_MISTAKES: &[&str] = &[
    "was not declared in this scope",
    "use of undeclared identifier",
    "no member named",
    "unknown type name",
    "has not been declared",
    "does not name a type",
    "is not a member of",
    "no matching function for call",
    "cannot convert",
    "could not convert",
    "invalid conversion from",
    "invalid initialization of",
    "too few arguments",
    "too many arguments",
    "expected ';'",
    "expected ',' or ';'",
    "redeclaration of",
    "conflicting declaration",
    "assignment of read-only",
    "which is of non-class type",
];
/// What gcc says after a name that it cannot find.
const UNKNOWN_NAME: &[&str] = &[" was not declared in this scope", " is not a member of"];
/// The starts of nvcc's messages about syntax, and about the types of `threadIdx` and the like, which are never cut.
const SURE_ERRORS: &[&str] = &[
    "expected a",
    "unrecognized token",
    "missing closing quote",
    "class \"uint3\" has no member",
    "class \"dim3\" has no member",
];

/// Whether gcc's first error is a sure mistake in one of the user's files.
pub(crate) fn is_host_mistake(output: &[u8], installed: &[impl AsRef<Path>]) -> bool {
    first_message(output, ":", installed).is_some_and(|message| {
        let message = message.replace(['‘', '’'], "'");
        HOST_MISTAKES.iter().any(|it| message.contains(it))
    })
}

/// Whether gcc's first error is in one of the user's files, and no declaration that was cut could have
/// prevented it: a `;` is missing, or a name for which `is_cut` does not hold is unknown.
pub(crate) fn is_gccs_verdict(
    output: &[u8],
    installed: &[impl AsRef<Path>],
    is_cut: impl Fn(&str) -> bool,
) -> bool {
    first_message(output, ":", installed).is_some_and(|message| {
        let message = message.replace(['‘', '’'], "'");
        let unknown = match Vec::from_iter(message.split('\''))[..] {
            ["expected ", ";", ..] | ["expected ", ",", " or ", ";", ..] => return true,
            [_, _, " has no member named ", name, ..] => name,
            ["", name, rest, ..] if UNKNOWN_NAME.iter().any(|it| rest.starts_with(it)) => name,
            _ => return false,
        };
        ferrule_cxx::is_identifier(unknown) && !is_cut(unknown)
    })
}

/// Whether nvcc's first error is in one of the user's files, and no text that was cut could have
/// prevented it: it is about syntax, or about a name for which `is_in_headers` does not hold.
/// A kernel with too much shared memory counts too.
pub(crate) fn is_nvccs_verdict(
    output: &[u8],
    installed: &[impl AsRef<Path>],
    is_in_headers: impl Fn(&str) -> bool,
) -> bool {
    // A kernel's shared memory is its own, and no cut adds to it.
    let has_too_much = |line: &[u8]| {
        line.starts_with(b"ptxas error") && line.contains_str("uses too much shared data")
    };
    output.lines().any(has_too_much)
        || first_message(output, "(", installed).is_some_and(|message| {
            let unknown = message
                .strip_prefix("identifier \"")
                .and_then(|it| it.strip_suffix("\" is undefined"));
            let member = || message.split_once(" has no member \"")?.1.strip_suffix('"');
            let is_unknown = |name| ferrule_cxx::is_identifier(name) && !is_in_headers(name);
            SURE_ERRORS.iter().any(|it| message.starts_with(it))
                || unknown.or_else(member).is_some_and(is_unknown)
        })
}

/// The first error's message, if it is in a file outside `installed`. `before_line` follows the
/// file's path.
fn first_message(
    output: &[u8],
    before_line: &str,
    installed: &[impl AsRef<Path>],
) -> Option<String> {
    let diagnostic = Diagnostic::first_in(output)?;
    let (place, message) = diagnostic.headline().split_once(": error: ")?;
    let file =
        Path::new(place.trim_end_matches(|it: char| it.is_ascii_digit() || it == ':' || it == ')'));
    let is_users = place.as_bytes().contains_str(before_line)
        && !place.starts_with('<')
        && !installed.iter().any(|folder| file.starts_with(folder));
    is_users.then(|| message.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSTALLED: &[&str] = &["/torch"];

    #[test]
    fn only_sure_mistakes_in_the_users_files_count_for_the_host() {
        let is_mistake = |text: &str| is_host_mistake(text.as_bytes(), INSTALLED);
        assert!(is_mistake("/a/k.cu:3:5: error: ‘sise’ was not declared in this scope"));
        assert!(!is_mistake("/torch/a.h:3:5: error: ‘sise’ was not declared in this scope"));
        assert!(is_mistake(
            "/a/k.cc:3:5: error: ‘a’ was not declared in this scope [-Wtemplate-body]"
        ));
        assert!(!is_mistake("/a/k.cu:3:5: error: expected primary-expression before ‘>’ token"));
        assert!(!is_mistake("cc1plus: error: too many arguments"));
    }

    #[test]
    fn nvccs_error_stands_only_if_no_cut_could_have_caused_it() {
        let stands = |place: &str, message: &str| {
            let output = format!("{place}(3): error: {message}");
            is_nvccs_verdict(output.as_bytes(), INSTALLED, |it| it == "exp")
        };
        for message in [
            r#"identifier "thredIdx" is undefined"#,
            r#"namespace "std" has no member "epx""#,
            r#"expected a ";""#,
            r#"class "uint3" has no member "exp""#,
        ] {
            assert!(stands("/a/k.cu", message) && !stands("/torch/a.h", message), "{message}");
        }
        for message in [
            r#"identifier "exp" is undefined"#,
            r#"identifier "a" is undefined in device code"#,
            r#"class "S" has no member "exp""#,
            r#"class "S" has no member "operator+""#,
            r#"no instance of overloaded function "f" matches the argument list"#,
        ] {
            assert!(!stands("/a/k.cu", message), "{message}");
        }
    }
}
