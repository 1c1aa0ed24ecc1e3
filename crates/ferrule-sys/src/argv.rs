//! Turning text into arguments and back.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use bstr::ByteSlice;

use crate::error::Error;

pub fn from_bytes(bytes: &[u8]) -> OsString {
    bytes.to_os_str_lossy().into_owned()
}

pub fn path(bytes: &[u8]) -> PathBuf {
    from_bytes(bytes).into()
}

pub fn list(words: &[&str]) -> Vec<OsString> {
    words.iter().map(OsString::from).collect()
}

pub fn joined(prefix: &str, value: impl AsRef<OsStr>) -> OsString {
    [prefix.as_ref(), value.as_ref()].into_iter().collect()
}

pub fn starts_with(word: &OsStr, prefix: &str) -> bool {
    word.as_encoded_bytes().starts_with(prefix.as_bytes())
}

pub fn strip<'a>(word: &'a OsStr, prefix: &str) -> Option<&'a OsStr> {
    word.as_encoded_bytes().strip_prefix(prefix.as_bytes())?.to_os_str().ok()
}

/// Splits as a shell would, but expands nothing.
pub fn split(text: &OsStr) -> Result<Vec<OsString>, Error> {
    if cfg!(windows) {
        return Ok(windows_words(text.as_encoded_bytes()));
    }
    let invalid = |problem| Error::Invalid(format!("`{}` {problem}", text.display()));
    let bytes = text.as_encoded_bytes().replace("\r\n", "\n");
    let words = shlex::bytes::split(&bytes)
        .ok_or_else(|| invalid("has an unclosed quote or a stray backslash"))?;
    if runs_a_command(&bytes) {
        return Err(invalid(
            "needs a shell, which builds do not use: run that command first and pass its output",
        ));
    }
    Ok(words.iter().map(|word| from_bytes(word)).collect())
}

/// Whether a shell would run a command in `text`: `` `a` `` or `$(a)`. Only single quotes and
/// backslashes prevent that.
fn runs_a_command(mut text: &[u8]) -> bool {
    let mut is_in_double_quotes = false;
    loop {
        text = match text {
            [] => return false,
            [b'`', ..] | [b'$', b'(', ..] => return true,
            [b'\\', _, rest @ ..] => rest,
            [b'\'', rest @ ..] if !is_in_double_quotes => {
                rest.split_once_str("'").map_or(b"", |(_, rest)| rest)
            }
            [byte, rest @ ..] => {
                is_in_double_quotes ^= *byte == b'"';
                rest
            }
        };
    }
}

/// Splits several pieces of one command line. Quotes may span pieces.
pub fn split_all(pieces: &[OsString]) -> Result<Vec<OsString>, Error> {
    split(&pieces.join(" ".as_ref()))
}

/// A command line that can be pasted into a shell.
pub fn quote(argv: &[OsString]) -> String {
    let quote_one = |word: &OsString| {
        let word = word.to_string_lossy();
        let is_plain = |letter: char| letter.is_alphanumeric() || "-_=+/.,:@%".contains(letter);
        if !word.is_empty() && word.chars().all(is_plain) {
            return word.into_owned();
        }
        shlex::try_quote(&word).map_or_else(|_| word.to_string(), Into::into)
    };
    argv.iter().map(quote_one).collect::<Vec<_>>().join(" ")
}

/// Splits a response file by the rules of this platform's compilers.
pub fn of_response_file(text: &[u8]) -> Vec<OsString> {
    if cfg!(windows) { windows_words(text) } else { response_words(text) }
}

/// Splits a response file by gcc's rules. Unlike in a shell, a backslash escapes inside any quotes,
/// and `#` starts no comment.
pub fn response_words(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => quote = Some(byte),
            _ => word.push(byte),
        }
    }
    words.into_iter().chain(word).map(|word| from_bytes(&word)).collect()
}

/// Splits by the rules of Windows: a backslash is literal, unless it comes before a double quote.
pub fn windows_words(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut is_quoted) = (Vec::new(), None::<Vec<u8>>, false);
    let mut backslashes = 0;
    for &byte in text {
        if byte.is_ascii_whitespace() && !is_quoted {
            words.extend(word.take());
        } else if byte == b'"' {
            let word = word.get_or_insert_default();
            word.truncate(word.len() - usize::div_ceil(backslashes, 2));
            if backslashes % 2 == 1 { word.push(byte) } else { is_quoted = !is_quoted }
        } else {
            word.get_or_insert_default().push(byte);
        }
        backslashes = if byte == b'\\' { backslashes + 1 } else { 0 };
    }
    words.into_iter().chain(word).map(|word| from_bytes(&word)).collect()
}

/// The text of a response file, by Microsoft's rules or by gcc's.
pub fn response_text(words: &[OsString], for_msvc: bool) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        text.push(b'"');
        let mut bytes = word.as_encoded_bytes();
        while let [byte, rest @ ..] = bytes {
            let is_before_quote =
                || rest.iter().find(|it| **it != b'\\').is_none_or(|it| *it == b'"');
            if *byte == b'"' || *byte == b'\\' && (!for_msvc || is_before_quote()) {
                text.push(b'\\');
            }
            text.push(*byte);
            bytes = rest;
        }
        text.extend(b"\" ");
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn flags_split_as_in_a_shell() {
        let words = split("-O0 -Wall\r\n -DA=\\\"b\\\" '-DC=d e'".as_ref()).unwrap();
        assert_eq!(words, ["-O0", "-Wall", "-DA=\"b\"", "-DC=d e"]);
        assert_eq!(split(quote(&words).as_ref()).unwrap(), words);
        assert!(split("-DA='b".as_ref()).is_err());
        for command in ["`pkg-config --cflags x`", "-I$(pwd)/a", "-DA=\"'`date`'\""] {
            assert!(split(command.as_ref()).is_err(), "{command}");
        }
        assert_eq!(split("'$(a)' \\`".as_ref()).unwrap(), ["$(a)", "`"]);
    }

    proptest! {
        #[test]
        fn a_response_file_gives_its_words_however_they_are_quoted(
            words in prop::collection::vec((r#"[a#@é'" \t\n\\]{0,6}"#, 0..3usize, "[ \t\r\n]{1,2}"), 0..6),
        ) {
            let write = |(word, style, gap): &(String, usize, String)| {
                let quote = if word.is_empty() { "'" } else { ["", "'", "\""][*style] };
                let is_special = |letter: char| {
                    letter == '\\' || quote.contains(letter) || quote.is_empty() && "'\" \t\n".contains(letter)
                };
                let escape = |letter| is_special(letter).then_some('\\').into_iter().chain([letter]);
                format!("{quote}{}{quote}{gap}", word.chars().flat_map(escape).collect::<String>())
            };
            let text: String = words.iter().map(write).collect();
            let expected: Vec<_> = words.iter().map(|(word, ..)| OsString::from(word)).collect();
            prop_assert_eq!(response_words(text.as_bytes()), expected);
        }

        #[test]
        fn a_written_response_file_reads_back(words in prop::collection::vec(r#"[aé'" \\]{0,6}"#, 0..5)) {
            let words: Vec<_> = words.iter().map(OsString::from).collect();
            prop_assert_eq!(&windows_words(&response_text(&words, true)), &words);
            prop_assert_eq!(&response_words(&response_text(&words, false)), &words);
        }

        #[test]
        fn a_quoted_command_splits_into_itself(words in prop::collection::vec(r#"[a#$(`é'" \n\\]{0,6}"#, 0..5)) {
            let words: Vec<_> = words.iter().map(OsString::from).collect();
            prop_assert_eq!(split(quote(&words).as_ref()).unwrap(), words);
        }
    }
}
