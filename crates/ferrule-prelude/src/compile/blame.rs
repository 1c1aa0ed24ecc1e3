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
    "redeclaration of",
    "conflicting declaration",
    "assignment of read-only",
    "which is of non-class type",
];
/// The starts of gcc's messages about a missing `;`, and about a second definition of the module.
const SURE_HOST_ERRORS: &[&str] =
    &["expected ';'", "expected ',' or ';'", "redefinition of 'PyObject* PyInit_"];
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
    first_error(output, ":", installed).is_some_and(|(_, message)| {
        HOST_MISTAKES.iter().chain(SURE_HOST_ERRORS).any(|it| message.contains(it))
    })
}

/// Whether gcc's first error is in one of the user's files, and no declaration that was cut could have
/// prevented it: it is a sure error, or a name for which `is_cut` does not hold is unknown.
pub(crate) fn is_gccs_verdict(
    output: &[u8],
    installed: &[impl AsRef<Path>],
    is_cut: impl Fn(&str) -> bool,
) -> bool {
    first_error(output, ":", installed)
        .is_some_and(|error| no_cut_explains(&error, SURE_HOST_ERRORS, is_cut))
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
        || first_error(output, "(", installed)
            .is_some_and(|error| no_cut_explains(&error, SURE_ERRORS, is_in_headers))
}

fn no_cut_explains(
    (diagnostic, message): &(Diagnostic, String),
    sure_starts: &[&str],
    is_cut: impl Fn(&str) -> bool,
) -> bool {
    sure_starts.iter().any(|it| message.starts_with(it))
        || diagnostic.unknown_name().is_some_and(|it| ferrule_cxx::is_identifier(it) && !is_cut(it))
}

/// The first error and its message with plain quotes, if it is in a file outside `installed`. `before_line` follows the
/// file's path.
fn first_error(
    output: &[u8],
    before_line: &str,
    installed: &[impl AsRef<Path>],
) -> Option<(Diagnostic, String)> {
    let diagnostic = Diagnostic::first_in(output)?;
    let (place, message) = diagnostic.headline().split_once(": error: ")?;
    let file =
        Path::new(place.trim_end_matches(|it: char| it.is_ascii_digit() || it == ':' || it == ')'));
    let is_users = place.as_bytes().contains_str(before_line)
        && !place.starts_with('<')
        && !installed.iter().any(|folder| file.starts_with(folder));
    let message = message.replace(['‘', '’'], "'");
    is_users.then_some((diagnostic, message))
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
