//! Sees through the wrappers by which `ferrule run` sends compilers through the launcher, so that
//! Ferrule's own builds use the real compilers.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::argv;

/// The name of the folder that holds all wrappers, each in a subfolder.
pub const FOLDER: &str = "ferrule-wrappers-v1";

pub fn is_named_in(text: impl AsRef<OsStr>) -> bool {
    text.as_ref().as_encoded_bytes().contains_str(FOLDER)
}

/// The file that holds the path of a wrapper's compiler.
pub fn record_of(wrapper: &Path) -> PathBuf {
    wrapper.with_file_name(argv::joined(".", wrapper.file_name().unwrap_or_default()))
}

/// The file that holds the value which a variable had before it named this toolkit's folder.
pub fn record_of_toolkit(folder: &Path) -> PathBuf {
    folder.join(".home")
}

/// `word`, with the real compiler in place of a wrapper. That may follow a flag, as in
/// `-ccbin=PATH`, and may be followed by flags, as in the value of `CC`.
pub fn unwrapped(word: &OsStr) -> OsString {
    let bytes = word.as_encoded_bytes();
    let replaced = || {
        let inside = bytes.find(FOLDER)?;
        let start = if bytes.starts_with(b"-") { bytes.find_byte(b'=')? + 1 } else { 0 };
        let end = bytes[inside..].find_byte(b' ').map_or(bytes.len(), |it| inside + it);
        let real = fs_err::read(record_of(&argv::path(bytes.get(start..end)?))).ok()?;
        Some(argv::from_bytes(&[&bytes[..start], &real, &bytes[end..]].concat()))
    };
    replaced().unwrap_or_else(|| word.into())
}

/// The value of the variable `name`, as it would be without the wrappers.
pub(crate) fn without(name: &OsStr, value: OsString) -> OsString {
    if name == "PATH" && is_named_in(&value) {
        let others = std::env::split_paths(&value).filter(|folder| !is_named_in(folder));
        return std::env::join_paths(others).unwrap_or(value);
    }
    if (name == "CUDA_HOME" || name == "CUDA_PATH") && is_named_in(&value) {
        let given = fs_err::read(record_of_toolkit(value.as_ref()));
        return given.map_or(value, |it| argv::from_bytes(&it));
    }
    if name == "CC" || name == "CXX" { unwrapped(&value) } else { value }
}
