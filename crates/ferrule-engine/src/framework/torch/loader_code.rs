//! Reads the defaults of the installed torch, be it a release, nightly or fork, from the text of
//! its `cpp_extension.py`.
//!
//! Importing that module would take longer than all the rest of a hit.

use std::path::Path;
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;
use ferrule_cache::Stamp;

/// The file's code without comments and docstrings, whose examples could be mistaken for defaults.
pub(crate) struct LoaderCode(Vec<u8>);

impl LoaderCode {
    pub fn read(file: &Path) -> Arc<Self> {
        /// The file that was read last. Only use `try_lock` on it: after a fork, the mutex may
        /// belong to a thread that no longer exists.
        static LAST: Mutex<Option<(Stamp, Arc<LoaderCode>)>> = Mutex::new(None);
        let stamp = Stamp::at(file).ok().filter(Stamp::is_settled);
        let last = LAST.try_lock().ok().and_then(|last| last.clone());
        if let Some((_, code)) = last.filter(|(known, _)| Some(*known) == stamp) {
            return code;
        }
        let code = Arc::new(Self::of(&fs_err::read(file).unwrap_or_default()));
        if let Ok(mut last) = LAST.try_lock() {
            *last = stamp.map(|stamp| (stamp, code.clone()));
        }
        code
    }

    fn of(mut text: &[u8]) -> Self {
        let mut code = Vec::with_capacity(text.len());
        while let Some(start) = text.find_byteset("#\"'") {
            let (before, rest) = text.split_at(start);
            let (length, is_code) = match rest {
                [b'#', ..] => (rest.find_byte(b'\n'), false),
                [b'"', b'"', b'"', inner @ ..] | [b'\'', b'\'', b'\'', inner @ ..] => {
                    (inner.find(&rest[..3]).map(|end| end + 6), false)
                }
                _ => (string_length(rest), true),
            };
            let (token, after) = rest.split_at(length.unwrap_or(rest.len()));
            code.extend_from_slice(before);
            code.extend_from_slice(if is_code { token } else { b"" });
            text = after;
        }
        code.extend_from_slice(text);
        Self(code)
    }

    pub fn has(&self, text: &str) -> bool {
        self.0.contains_str(text)
    }

    /// The text of a top-level function, or an empty slice if there is none of that name.
    pub fn function(&self, name: &str) -> &[u8] {
        let rest = self.0.split_once_str(&format!("\ndef {name}(")).map_or(&[][..], |(_, it)| it);
        rest.split_str("\ndef ").next().unwrap_or_default()
    }

    /// The year of the C++ standard.
    pub fn standard(&self) -> Option<u32> {
        let first_in =
            |code: &[u8]| code.split_once_str("-std=c++")?.1.get(..2)?.to_str().ok()?.parse().ok();
        first_in(self.function("_write_ninja_file_to_build_library")).or_else(|| first_in(&self.0))
    }

    /// The value that torch gives `Py_LIMITED_API`. Before 2.7, torch leaves that to the package.
    pub fn limited_api(&self) -> Option<&str> {
        let (_, rest) = self.0.split_once_str("\nmin_supported_cpython = ")?;
        rest.get(1..11)?.to_str().ok()
    }
}

/// The length of the single-line string literal that `text` starts with.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    while ![text[0], b'\n'].contains(text.get(at)?) {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn examples_and_comments_are_no_defaults() {
        let text = "def a():\n  r'''Pass \"-std=c++20\".'''\n  # it's -std=c++23\n  b('\\'#', \"'''\", '-std=c++17')";
        assert_eq!(LoaderCode::of(text.as_bytes()).standard(), Some(17));
    }
}
