//! Expands response files onto the command line, so that their arguments are treated like any
//! other.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_sys::{Error, argv, text};

use crate::args::flags;

/// The limit on files read. Real builds nest response files two or three deep, so more than this
/// means that one includes itself.
const MOST_FILES: usize = 1000;
/// The limit on the files' total size, which is more than any system allows a command.
const MOST_BYTES: u64 = 16 << 20;
/// The options after which NVIDIA's tools take a list of response files.
pub(crate) const OPTIONS_FILE: [&str; 2] = ["--options-file", "-optf"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expansion {
    /// Expand every file, wherever it is on the command line, as gcc and clang do.
    All,
    /// Expand all but the files that nvcc passes on to another tool.
    NvccsOwn,
    /// Like `NvccsOwn`, but also leave options files with backslashes or single quotes, which nvcc
    /// reads by its own rules.
    NvccsPlain,
}

/// Replaces `@FILE`, and nvcc's `--options-file FILE`, by the words in the file.
pub fn expand(
    flags: &[OsString],
    workdir: &Path,
    expansion: Expansion,
) -> Result<Vec<OsString>, Error> {
    let mut pending: Vec<_> = flags.iter().rev().cloned().collect();
    let (mut expanded, mut reader) = (Vec::new(), Reader::default());
    while let Some(word) = pending.pop() {
        if expansion != Expansion::All && flags::forwards_next(&word) {
            expanded.extend([word].into_iter().chain(pending.pop()));
            continue;
        }
        let nvcc_list = match OPTIONS_FILE.iter().any(|name| word == *name) {
            true => pending.pop(),
            false => OPTIONS_FILE
                .iter()
                .find_map(|name| argv::strip(&word, &format!("{name}=")))
                .map(Into::into),
        };
        let files: Vec<_> = match (&nvcc_list, argv::strip(&word, "@")) {
            (Some(names), _) => names.as_encoded_bytes().split_str(",").map(argv::path).collect(),
            (None, Some(name)) if !is_loader_path(&word) => vec![name.into()],
            (None, _) => {
                expanded.push(word);
                continue;
            }
        };
        let texts = files.iter().map(|file| reader.read(&workdir.join(file)));
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        let is_plain = texts.iter().all(|text| text.find_byteset(r"\'").is_none());
        match nvcc_list {
            Some(names) if expansion == Expansion::NvccsPlain && !is_plain => {
                expanded.extend([OPTIONS_FILE[0].into(), names]);
            }
            _ => pending.extend(texts.iter().flat_map(|text| argv::of_response_file(text)).rev()),
        }
    }
    Ok(expanded)
}

/// Whether the word is one of macOS's run paths, which start with `@` but name no file.
fn is_loader_path(word: &OsString) -> bool {
    let first = word.as_encoded_bytes().split_str("/").next().unwrap_or_default();
    matches!(first, b"@loader_path" | b"@executable_path" | b"@rpath")
}

/// Reads the response files of one list of flags, within `MOST_FILES` and `MOST_BYTES`.
#[derive(Default)]
pub(crate) struct Reader {
    files: usize,
    bytes: u64,
}

impl Reader {
    pub fn read(&mut self, file: &Path) -> Result<Vec<u8>, Error> {
        let (name, refuse) = (file.display(), |problem| Err(Error::Invalid(problem)));
        self.files += 1;
        if self.files > MOST_FILES {
            return refuse(format!(
                "more than {MOST_FILES} response files: does `{name}` include itself?"
            ));
        }
        let text = ferrule_cache::read_at_most(file, MOST_BYTES)
            .map_err(|error| Error::Invalid(format!("bad response file: {error}")))?;
        self.bytes += text.len() as u64;
        if self.bytes > MOST_BYTES {
            return refuse(format!(
                "the response files come to more than {} MiB, at `{name}`",
                MOST_BYTES >> 20
            ));
        }
        if text::is_utf16(&text) {
            return refuse(format!("`{name}` is in UTF-16: save it as UTF-8"));
        }
        Ok(text::without_bom(&text).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_nest_but_cannot_loop() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [("a", "\u{feff}-1 @b\r\n''"), ("b", r#""-2 #" '-\'3'"#), ("c", "@c")] {
            fs_err::write(folder.path().join(name), text).unwrap();
        }
        let all = |flags: &[&str]| expand(&argv::list(flags), folder.path(), Expansion::All);
        assert_eq!(all(&["@a", "-4"]).unwrap(), ["-1", "-2 #", "-'3", "", "-4"]);
        assert_eq!(all(&["-optf", "b,a"]).unwrap()[..3], ["-2 #", "-'3", "-1"]);
        assert!(all(&["@c"]).unwrap_err().to_string().contains("include itself"));

        let for_others =
            argv::list(&["-Xcompiler", "@a", "-Xptxas", "-optf=a", "--options-file", "b"]);
        assert_eq!(expand(&for_others, folder.path(), Expansion::NvccsPlain).unwrap(), for_others);
    }
}
