//! Sorts the flags of a command for gcc or nvcc by what they set.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use bstr::ByteSlice;
use ferrule_sys::argv;

use crate::args::flags;

/// Flags whose value is the next word, unless it is joined to the flag.
pub(crate) const WITH_VALUE: &[&str] =
    &["-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-B"];
const MACRO_FLAGS: &[&str] = &["-D", "-U"];
const FOLDER_FLAGS: &[&str] = &["-I", "-isystem", "-iquote", "-idirafter"];
/// The starts of the flags that change only the compiler's messages.
const MESSAGE_FLAGS: &[&str] = &["-W", "-fdiagnostics-", "-fmax-errors=", "-fmessage-length="];
/// Warnings that also change a predefined macro: `__DEPRECATED` and `__cpp_runtime_arrays`.
const WARNINGS_WITH_MACROS: &[&str] = &["deprecated", "pedantic"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting<'a> {
    /// `definition` is what follows the name in `-D`, and `None` for `-U`.
    Macro {
        name: &'a [u8],
        definition: Option<&'a [u8]>,
    },
    Folder {
        path: &'a Path,
        is_only_for_quotes: bool,
    },
    Messages,
    Optimisation,
    Other,
}

/// Each setting, with its one or two words.
pub fn settings(mut flags: &[OsString]) -> impl Iterator<Item = (Setting<'_>, &[OsString])> {
    std::iter::from_fn(move || {
        let first = flags.first()?;
        let is_pair = flags::forwards_next(first)
            || first == "-x"
            || WITH_VALUE.iter().any(|it| first == *it);
        let words;
        (words, flags) = flags.split_at(flags.len().min(1 + usize::from(is_pair)));
        Some((setting(words), words))
    })
}

fn setting(words: &[OsString]) -> Setting<'_> {
    let value_of = |flags: &[&str]| -> Option<&OsStr> {
        let joined = flags.iter().find_map(|flag| argv::strip(&words[0], flag))?;
        Some(words.get(1).map_or(joined, |next| next))
    };
    let starts = |flags: &[&str]| value_of(flags).is_some();
    if let Some(value) = value_of(MACRO_FLAGS).map(OsStr::as_encoded_bytes) {
        let (name, rest) = value.split_at(value.find_byteset("=( ").unwrap_or(value.len()));
        Setting::Macro { name, definition: starts(&["-D"]).then_some(rest) }
    } else if let Some(path) = value_of(FOLDER_FLAGS).filter(|path| is_plain_folder(path)) {
        Setting::Folder { path: path.as_ref(), is_only_for_quotes: starts(&["-iquote"]) }
    } else if WARNINGS_WITH_MACROS.iter().any(|it| words[0].as_encoded_bytes().ends_with_str(it)) {
        Setting::Other
    } else if words[0] == "-w" || starts(MESSAGE_FLAGS) && !starts(&["-Wa,", "-Wp,", "-Wl,"]) {
        Setting::Messages
    } else if starts(&["-O"]) {
        Setting::Optimisation
    } else {
        Setting::Other
    }
}

/// Whether the value of a folder's flag is a path, and not `-I-` or a path in the sysroot.
pub(crate) fn is_plain_folder(value: &OsStr) -> bool {
    !value.is_empty() && !["-", "=", "$"].iter().any(|start| argv::starts_with(value, start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_be_joined_or_follow() {
        let flags = "-D A=1 -DF(x)=x -UB -I a -iquoteb -I- -Wall -Wp,-DC -Xcompiler -DD -include -Ic -O2 -D";
        let flags = Vec::from_iter(flags.split(' ').map(OsString::from));
        let define = |name: &'static str, text: &'static str| Setting::Macro {
            name: name.as_bytes(),
            definition: Some(text.as_bytes()),
        };
        assert_eq!(
            Vec::from_iter(settings(&flags).map(|(setting, words)| (setting, words.len()))),
            [
                (define("A", "=1"), 2),
                (define("F", "(x)=x"), 1),
                (Setting::Macro { name: b"B", definition: None }, 1),
                (Setting::Folder { path: "a".as_ref(), is_only_for_quotes: false }, 2),
                (Setting::Folder { path: "b".as_ref(), is_only_for_quotes: true }, 1),
                (Setting::Other, 1),
                (Setting::Messages, 1),
                (Setting::Other, 1),
                (Setting::Other, 2),
                (Setting::Other, 2),
                (Setting::Optimisation, 1),
                (define("", ""), 1),
            ]
        );
    }
}
