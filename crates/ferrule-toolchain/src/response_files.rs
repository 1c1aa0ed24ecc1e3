//! Puts the words of response files on the command line, where they are treated as any others.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;

use crate::{Error, flags, words};

/// Real builds nest response files two or three deep. Beyond this one includes itself.
const MOST_FILES: usize = 1000;
/// More than any system lets a command have.
const MOST_BYTES: u64 = 16 << 20;
/// NVIDIA's tools take a list of files after one of these.
pub(crate) const OPTIONS_FILE: [&str; 2] = ["--options-file", "-optf"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expansion {
    /// Every file, wherever it stands, as gcc and clang do it.
    All,
    /// Not those that nvcc passes on to another tool.
    NvccsOwn,
    /// Of those, not the ones with escapes or single quotes, which nvcc reads by rules of its own.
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
                .find_map(|name| words::strip(&word, &format!("{name}=")))
                .map(Into::into),
        };
        let files: Vec<_> = match (&nvcc_list, words::strip(&word, "@")) {
            (Some(names), _) => names.as_encoded_bytes().split_str(",").map(words::path).collect(),
            (None, Some(name)) => vec![name.into()],
            (None, None) => {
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
            _ => pending.extend(texts.iter().flat_map(|text| words::of_response_file(text)).rev()),
        }
    }
    Ok(expanded)
}

/// Reads the files of one list of flags, within the limits.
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
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return refuse(format!("`{name}` is in UTF-16: save it as UTF-8"));
        }
        Ok(words::without_bom(&text).into())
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
        let all = |flags: &[&str]| expand(&words::list(flags), folder.path(), Expansion::All);
        assert_eq!(all(&["@a", "-4"]).unwrap(), ["-1", "-2 #", "-'3", "", "-4"]);
        assert_eq!(all(&["-optf", "b,a"]).unwrap()[..3], ["-2 #", "-'3", "-1"]);
        assert!(all(&["@c"]).unwrap_err().to_string().contains("include itself"));

        let for_others =
            words::list(&["-Xcompiler", "@a", "-Xptxas", "-optf=a", "--options-file", "b"]);
        assert_eq!(expand(&for_others, folder.path(), Expansion::NvccsPlain).unwrap(), for_others);
    }
}
