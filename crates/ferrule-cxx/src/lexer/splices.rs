//! Line splices: a backslash at the end of a line joins that line to the next, even inside a token.
//!
//! Spaces and tabs may follow the backslash, as gcc, clang and C++23 allow.

use std::borrow::Cow;

/// The text without its splices.
pub fn remove(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut joined, mut copied) = (Vec::new(), 0);
    for backslash in memchr::memchr_iter(b'\\', text) {
        if let Some(end) = end_of_splice(text, backslash) {
            joined.extend_from_slice(&text[copied..backslash]);
            copied = end;
        }
    }
    if copied == 0 {
        return Cow::Borrowed(text);
    }
    joined.extend_from_slice(&text[copied..]);
    Cow::Owned(joined)
}

/// The first offset from `at` on that is not in a splice.
#[inline]
pub(crate) fn skip(text: &[u8], mut at: usize) -> usize {
    while let Some(end) = end_of_splice(text, at) {
        at = end;
    }
    at
}

/// Whether the `\n` or `\r` at `at` belongs to a splice.
pub(crate) fn is_spliced(text: &[u8], at: usize) -> bool {
    let before = match &text[..=at] {
        [before @ .., b'\r', b'\n'] => before,
        _ => &text[..at],
    };
    before.iter().rfind(|byte| !matches!(byte, b' ' | b'\t')) == Some(&b'\\')
}

#[inline]
fn end_of_splice(text: &[u8], at: usize) -> Option<usize> {
    let rest = text.get(at..)?.strip_prefix(b"\\")?;
    let blanks = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    match rest[blanks..] {
        [b'\r', b'\n', ..] => Some(at + blanks + 3),
        [b'\r' | b'\n', ..] => Some(at + blanks + 2),
        _ => None,
    }
}
