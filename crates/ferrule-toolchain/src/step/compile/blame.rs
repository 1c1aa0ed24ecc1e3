//! Decides whether an error from cut-down code is the user's own, which the plain compile would
//! also report. If in doubt it says no, and the plain compile runs.

use std::collections::HashSet;
use std::path::Path;

use bstr::ByteSlice;

use crate::diagnostic::Diagnostic;

/// gcc's messages about mistakes that no cut can cause. Behind a prelude every declaration is still
/// there. In CUDA's host code, gcc sees the text without nvcc's repairs, such as a `template` or a
/// `typename` that nvcc would add. Those show up as other messages.
const HOST_MISTAKES: &[&str] = &[
    "was not declared in this scope",
    "has not been declared",
    "does not name a type",
    "has no member named",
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
/// Parts of nvcc's messages that a missing operator, body or specialisation can cause.
const DEVICE_DOUBTS: &[&str] =
    &["operator", "defined", "incomplete", "constant", "range-based", "static assertion"];

/// Whether gcc's first error is a sure mistake in one of the user's files.
pub(crate) fn is_host_mistake(output: &[u8], installed: &[impl AsRef<Path>]) -> bool {
    first_message(output, ":", installed).is_some_and(|message| {
        let message = message.replace(['‘', '’'], "'");
        // A name that starts with two underscores may be one of nvcc's built-in ones.
        HOST_MISTAKES.iter().any(|it| message.contains(it)) && !message.starts_with("'__")
    })
}

/// Whether all of gcc's errors are in installed headers, and are of the kinds that `-fpermissive`
/// allows. CUB has such code, which nvcc rewrites before gcc sees it.
pub(crate) fn needs_leniency(output: &[u8], installed: &[impl AsRef<Path>]) -> bool {
    let mut errors = output.lines().filter(|line| line.contains_str(": error: ")).peekable();
    errors.peek().is_some()
        && errors.all(|line| {
            line.ends_with(b"[-fpermissive]") && first_message(line, ":", installed).is_none()
        })
}

/// Whether nvcc's first error is in one of the user's files, and is not about a name of which the
/// cut left some declarations out.
pub(crate) fn is_device_mistake(
    output: &[u8],
    installed: &[impl AsRef<Path>],
    omitted: &HashSet<Vec<u8>>,
) -> bool {
    first_message(output, "(", installed).is_some_and(|message| {
        let quoted = message.split('"').skip(1).step_by(2);
        let mut names =
            quoted.flat_map(|it| it.split(|it: char| !it.is_alphanumeric() && it != '_'));
        let claim = message.replace("is undefined", "").replace("already been defined", "");
        !DEVICE_DOUBTS.iter().any(|it| claim.contains(it))
            && !names.any(|it| omitted.contains(it.as_bytes()))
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
        assert!(!is_mistake("/a/k.cu:3:5: error: ‘__nv_x’ was not declared in this scope"));
        assert!(!is_mistake("/a/k.cu:3:5: error: expected primary-expression before ‘>’ token"));
        assert!(!is_mistake("cc1plus: error: too many arguments"));
    }

    #[test]
    fn a_name_with_omissions_is_no_sure_mistake_for_the_device() {
        let omitted = HashSet::from([b"exp".to_vec()]);
        let is_mistake = |text: &str| is_device_mistake(text.as_bytes(), INSTALLED, &omitted);
        assert!(is_mistake("/a/k.cu(3): error: identifier \"thredIdx\" is undefined"));
        assert!(is_mistake("/a/k.cu(3): error: expected a \";\""));
        assert!(!is_mistake(
            "/a/k.cu(3): error: no instance of overloaded function \"std::exp\" matches"
        ));
        assert!(!is_mistake("/a/k.cu(3): error: no operator \"+\" matches these operands"));
        assert!(!is_mistake("/torch/a.h(3): error: identifier \"x\" is undefined"));
        assert!(!is_mistake("<kernel instances>(2): error: expected an expression"));
    }
}
