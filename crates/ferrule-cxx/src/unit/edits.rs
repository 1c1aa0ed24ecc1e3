//! Changes to a preprocessed text that leave every other token on its line.

use std::ops::Range;

use crate::directives::Directive;
use crate::unit::outline::Declaration;
use crate::unit::tokens::Tokens;

pub struct Edits<'t, 'a> {
    tokens: &'t Tokens<'a>,
    list: Vec<Edit>,
}

/// A range of bytes, and its replacement.
pub type Edit = (Range<usize>, Vec<u8>);

impl<'t, 'a> Edits<'t, 'a> {
    pub fn new(tokens: &'t Tokens<'a>) -> Self {
        Self { tokens, list: Vec::new() }
    }

    /// Replaces these tokens. An edit that lies within another's tokens has no effect.
    pub fn replace(&mut self, range: Range<usize>, text: impl Into<Vec<u8>>) {
        self.list.push((self.tokens.bytes(range), text.into()));
    }

    /// Removes these tokens, with the pragmas before them that are about them alone.
    pub fn remove(&mut self, range: Range<usize>) {
        let gap_start = self.tokens.bytes(range.start.saturating_sub(1)..range.start).end;
        let Range { start, end } = self.tokens.bytes(range);
        let pragma = self.tokens.directives_in(gap_start..start).iter().find(|it| is_prefix(it));
        self.list.push((pragma.map_or(start, |it| it.start)..end, Vec::new()));
    }

    pub fn insert(&mut self, before: usize, text: impl Into<Vec<u8>>) {
        self.replace(before..before, text);
    }

    pub fn make_inline(&mut self, function: &Declaration) {
        if !function.has(self.tokens, &["inline", "__inline", "__inline__"]) {
            self.insert(function.specifiers, "inline ");
        }
    }

    /// Gives the edits so far, for a later [`apply`].
    pub fn take(&mut self) -> Vec<Edit> {
        std::mem::take(&mut self.list)
    }

    /// Appends these bytes of the text to `result`, with the edits up to their end, which are then used up.
    pub fn apply(&mut self, bytes: Range<usize>, result: &mut Vec<u8>) {
        apply((self.tokens.text, &lasting_directives(self.tokens)), &mut self.list, bytes, result);
    }
}

/// The bytes of each directive that stays when the code around it is replaced.
pub fn lasting_directives(tokens: &Tokens) -> Vec<Range<usize>> {
    tokens.directives.iter().filter(|it| lasts(it)).map(|it| it.start..it.end()).collect()
}

/// Like [`Edits::apply`], for a text and its [`lasting_directives`].
pub fn apply(
    (text, lasting): (&[u8], &[Range<usize>]),
    edits: &mut Vec<Edit>,
    bytes: Range<usize>,
    result: &mut Vec<u8>,
) {
    // At one offset, insertions come first and in their order, and then the longest edit.
    edits.sort_by_key(|(it, _)| (it.start, !it.is_empty(), std::cmp::Reverse(it.end)));
    let (is_last, mut copied) = (bytes.end == text.len(), bytes.start);
    let count = edits.partition_point(|(it, _)| is_last || it.start < bytes.end);
    let mut lasting = lasting[lasting.partition_point(|it| it.start < copied)..].iter().peekable();
    for (range, replacement) in edits.drain(..count) {
        if range.start < copied {
            continue;
        }
        result.extend_from_slice(&text[copied..range.start]);
        result.extend_from_slice(&replacement);
        copied = range.start;
        let mut written = replacement.len();
        while lasting.next_if(|it| it.start < range.start).is_some() {}
        while let Some(directive) = lasting.next_if(|it| it.start < range.end) {
            copy_newlines(&text[copied..directive.start], result);
            result.extend_from_slice(&text[directive.clone()]);
            copied = directive.end;
        }
        if let Some(newline) = memchr::memrchr(b'\n', &text[copied..range.end]) {
            copy_newlines(&text[copied..range.end], result);
            (copied, written) = (copied + newline + 1, 0);
        }
        // Spaces keep the columns of the tokens that follow on this line.
        if text.get(range.end) != Some(&b'\n') {
            result.resize(result.len() + (range.end - copied).saturating_sub(written), b' ');
        }
        copied = range.end;
    }
    result.extend_from_slice(&text[copied..bytes.end]);
}

/// Whether a directive has an effect beyond the statement or declaration that follows it.
pub fn lasts(directive: &Directive) -> bool {
    let mut words = directive.tokens().map(|it| it.text);
    match [words.next(), words.next(), words.next()].map(Option::unwrap_or_default) {
        [b"pragma", b"GCC", third] => !matches!(third, b"unroll" | b"ivdep"),
        [b"pragma", b"clang", b"diagnostic"] => true,
        [b"pragma", second, _] => {
            second == b"pack" || second.starts_with(b"nv_diag") || second.starts_with(b"diag_")
        }
        _ => true,
    }
}

/// Whether a directive is a pragma about the declaration that follows it.
fn is_prefix(directive: &Directive) -> bool {
    let pragmas = ["nv_exec_check_disable", "hd_warning_disable", "nv_abi", "omp declare simd"];
    let rest = directive.text.strip_prefix(b"#pragma").unwrap_or_default().trim_ascii_start();
    pragmas.iter().any(|it| rest.starts_with(it.as_bytes()))
}

fn copy_newlines(text: &[u8], result: &mut Vec<u8>) {
    result.resize(result.len() + memchr::memchr_iter(b'\n', text).count(), b'\n');
}
