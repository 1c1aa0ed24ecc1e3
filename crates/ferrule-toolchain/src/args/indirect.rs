//! Options that are not on a tool's command line: those from variables, and from files that the
//! tool reads itself.
//!
//! The tools still read these options themselves, so this module need not split them exactly as a
//! tool does. It errs towards too many words and files, which can only add to a key or its facts.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::{Env, Error, argv};
use serde::{Deserialize, Serialize};

use crate::args::response_files::{OPTIONS_FILE, Reader};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct IndirectOptions {
    pub words: Vec<OsString>,
    /// The files of options. A relative path starts at the folder in which the tool runs.
    pub files: BTreeSet<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Response,
    /// A clang configuration file. It has comments, and names other files relative to its folder.
    Configuration,
    /// A gcc specs file.
    Specs,
}

pub(crate) struct Collector<'a> {
    workdir: &'a Path,
    env: &'a Env,
    /// Where clang seeks a configuration file that is given by its name alone.
    configuration_folders: Vec<PathBuf>,
    reader: Reader,
    found: IndirectOptions,
}

impl<'a> Collector<'a> {
    pub fn new(workdir: &'a Path, env: &'a Env) -> Self {
        let (configuration_folders, reader, found) = Default::default();
        Self { workdir, env, configuration_folders, reader, found }
    }

    pub fn finish(self) -> IndirectOptions {
        self.found
    }

    pub fn add_variable(&mut self, name: &str) -> Result<(), Error> {
        let Some(value) = self.env.get(name) else { return Ok(()) };
        let mut options = argv::of_response_file(value.as_encoded_bytes());
        if name == "CCC_OVERRIDE_OPTIONS" {
            options = options.iter().filter_map(|edit| added_by(edit)).collect();
        }
        self.add_options(options, Path::new(""))
    }

    /// Adds every `.cfg` file in `folder`, since which of them clang loads by default depends on
    /// its target.
    pub fn add_configuration_folder(&mut self, folder: &Path) -> Result<(), Error> {
        self.configuration_folders.push(folder.into());
        let entries = fs_err::read_dir(self.workdir.join(folder)).into_iter().flatten().flatten();
        let names: BTreeSet<_> = entries
            .map(|entry| entry.file_name())
            .filter(|name| name.as_encoded_bytes().ends_with(b".cfg"))
            .collect();
        names.iter().try_for_each(|name| self.add_file(&folder.join(name), Format::Configuration))
    }

    /// Follows each file that `flags` name for any tool. Relative names start at `base`.
    pub fn follow(&mut self, flags: &[OsString], base: &Path) -> Result<(), Error> {
        let mut expected = None;
        for item in flags.iter().flat_map(|flag| items(flag.as_encoded_bytes())) {
            let (name, value) =
                item.split_once_str("=").map_or((&item[..], None), |(name, it)| (name, Some(it)));
            let file = match item.strip_prefix(b"@") {
                Some(file) => Some((file, Format::Response)),
                None if item.starts_with(b"-") => {
                    expected = format_after(name);
                    if let (b"--config-user-dir" | b"--config-system-dir", Some(folder)) =
                        (name, value)
                    {
                        self.add_configuration_folder(&argv::path(folder))?;
                    }
                    value.zip(expected)
                }
                None => expected.map(|format| (&item[..], format)),
            };
            let Some((file, format)) = file.map(|(file, it)| (argv::path(file), it)) else {
                continue;
            };
            let is_included = format == Format::Response && base != Path::new("");
            self.add_file(
                &base.join(&file),
                if is_included { Format::Configuration } else { format },
            )?;
            if format == Format::Configuration {
                for folder in self.configuration_folders.clone() {
                    self.add_file(&folder.join(&file), format)?;
                }
            }
        }
        Ok(())
    }

    fn add_options(&mut self, options: Vec<OsString>, base: &Path) -> Result<(), Error> {
        self.found.words.extend_from_slice(&options);
        self.follow(&options, base)
    }

    /// Adds a file and the options in it. A name that is not a file is ignored, as in
    /// `-Wl,-rpath,@loader_path`.
    fn add_file(&mut self, file: &Path, format: Format) -> Result<(), Error> {
        let path = self.workdir.join(file);
        if !path.exists() || path.is_dir() || !self.found.files.insert(file.into()) {
            return Ok(());
        }
        let mut text = self.reader.read(&path)?;
        let mut base = Path::new("");
        match format {
            Format::Response => {}
            Format::Configuration => {
                base = path.parent().unwrap_or(base);
                let lines = text
                    .lines_with_terminator()
                    .filter(|line| !line.trim_ascii_start().starts_with(b"#"));
                let folder = [base.as_os_str().as_encoded_bytes(), b"/"].concat();
                text = lines
                    .collect::<Vec<_>>()
                    .concat()
                    .replace("\\\n", "")
                    .replace("<CFGDIR>", folder);
            }
            Format::Specs => {
                let calls = text.split_str("%:getenv(").skip(1);
                let names = calls.filter_map(|call| call.split_str(" ").next()?.to_str().ok());
                names.into_iter().try_for_each(|name| self.add_variable(name))?;
                // An option may stand in a condition, as in `%{!static:-pie}`.
                text.iter_mut().filter(|byte| b"{}:;".contains(byte)).for_each(|byte| *byte = b' ');
            }
        }
        let options = argv::of_response_file(&text);
        if format == Format::Configuration {
            // A file name that is passed on to another tool is relative to the working folder, and
            // not to this file.
            self.follow(&options, Path::new(""))?;
        }
        self.add_options(options, base)
    }
}

/// The format of the file that follows this option.
fn format_after(option: &[u8]) -> Option<Format> {
    match option {
        b"--config" => Some(Format::Configuration),
        b"-specs" | b"--specs" => Some(Format::Specs),
        _ => OPTIONS_FILE.iter().any(|it| option == it.as_bytes()).then_some(Format::Response),
    }
}

/// The flag, and each option that it may hold for another tool: `-Wl,a,b`, `-Xcompiler=a,b`, or the
/// list after `-Xcompiler`, which a shell splits once more.
fn items(flag: &[u8]) -> Vec<Vec<u8>> {
    let names_tool = |name: &[u8]| {
        name.starts_with(b"-X")
            || name == b"-mllvm"
            || name.starts_with(b"--for-")
            || name.ends_with(b"-options")
    };
    let list =
        flag.split_once_str("=").filter(|(name, _)| names_tool(name)).map_or(flag, |it| it.1);
    let mut items = vec![flag.to_vec()];
    if list != flag || list.find_byteset(", \"'\\").is_some() {
        // nvcc takes `\,` for a comma that the next tool is to split at.
        for part in list.replace(r"\,", ",").split_str(",") {
            items.push(part.into());
            items
                .extend(argv::of_response_file(part).into_iter().map(OsString::into_encoded_bytes));
        }
    }
    items
}

/// The option that one of clang's edits adds: `+NEW`, `^NEW` or `s/OLD/NEW/`.
fn added_by(edit: &OsStr) -> Option<OsString> {
    match edit.as_encoded_bytes() {
        [b'+' | b'^', new @ ..] => Some(argv::from_bytes(new)),
        [b's', b'/', rest @ .., b'/'] => Some(argv::from_bytes(rest.split_once_str("/")?.1)),
        _ => None,
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_however_it_is_passed_on() {
        let (folder, env) = (tempfile::tempdir().unwrap(), Env::of(&[]));
        for (name, text) in [("outer", "-1 @inner @outer"), ("a b", "@inner"), ("inner", "-2")] {
            fs_err::write(folder.path().join(name), text).unwrap();
        }
        let words_behind = |flags: &[&str]| {
            let mut collector = Collector::new(folder.path(), &env);
            collector.follow(&argv::list(flags), "".as_ref()).unwrap();
            collector.finish().words
        };
        for flags in [
            &["-Wl,-z,now,@outer"][..],
            &["-Wa,@a b"],
            &["--for-linker=@outer"],
            &["-Xcompiler", "-DA=1 @outer"],
            &["-Xcompiler", r"-Wp\,@outer"],
            &["--compiler-options='-Wall','@outer'"],
            &["-Xptxas=-v,--options-file=outer"],
            &["-Xptxas", "-optf,absent,outer"],
            &["-Xnvlink", "--options-file outer"],
            &["-specs=outer"],
            &["--config", "./outer"],
        ] {
            assert!(words_behind(flags).contains(&"-2".into()), "{flags:?}");
        }
        assert!(words_behind(&["-Wl,-rpath,@loader_path", "-DA=@outer", "outer", "@."]).is_empty());
    }
}
