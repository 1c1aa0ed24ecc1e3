//! Finds words (runs of ASCII letters, digits and underscores) without regard to their context.
//!
//! This is for searches that must also look inside comments and literals, or that decide whether a
//! text is worth lexing.

use memchr::memmem;

/// Splits the text after the word that it starts with. That word may be empty.
pub(crate) fn split_first(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| is_word_byte(byte)).count())
}

/// The word that the text ends with. It may be empty.
pub(crate) fn last(text: &[u8]) -> &[u8] {
    text.rsplit(|byte| !is_word_byte(byte)).next().unwrap_or_default()
}

pub fn all(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !is_word_byte(byte)).filter(|word| !word.is_empty())
}

/// The offsets at which `word` stands as a whole word.
pub fn find<'a>(text: &'a [u8], word: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    memmem::find_iter(text, word).filter(|&at| {
        can_start_at(text, at) && !text.get(at + word.len()).is_some_and(is_word_byte)
    })
}

/// Whether the byte before `at` is no part of a word.
pub(crate) fn can_start_at(text: &[u8], at: usize) -> bool {
    !text[..at].last().is_some_and(is_word_byte)
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}
