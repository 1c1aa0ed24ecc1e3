//! The command by which a prelude's sources are compiled.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::argv;
use ferrule_toolchain::{Compiler, Language, SYSTEM_FOLDERS, Setting, settings};

use crate::header_library::HeaderLibrary;

#[derive(Clone, Copy)]
pub struct Command<'a> {
    pub language: Language,
    pub compiler: &'a Compiler,
    pub flags: &'a [OsString],
    /// The one of the flags that has the extension's name. A prelude is made without it.
    pub name_flag: Option<&'a OsString>,
    pub workdir: &'a Path,
    pub is_for_wheel: bool,
    pub python_folders: &'a [PathBuf],
    /// The folders of headers that only a package manager changes.
    pub installed: &'a [PathBuf],
}

impl Command<'_> {
    /// The include folders that the flags name. Those of `-I` come first, as in a search.
    pub fn folders(&self) -> Vec<PathBuf> {
        let folder = |(setting, _)| match setting {
            Setting::Folder { path, .. } => Some(self.workdir.join(path).components().collect()),
            _ => None,
        };
        let mut all = Vec::from_iter(settings(self.flags));
        all.sort_by_key(|(_, words)| !argv::starts_with(&words[0], "-I"));
        all.into_iter().filter_map(folder).collect()
    }

    /// The folder that holds the library's headers.
    pub fn folder_of(&self, library: &HeaderLibrary) -> PathBuf {
        let mut all = self.folders().into_iter().chain(SYSTEM_FOLDERS.iter().map(PathBuf::from));
        all.find(|it| it.join(library.main_header()).is_file()).unwrap_or_default()
    }

    /// Whether all of Python's own header may be included, as a library's main header does.
    pub(crate) fn may_use_python(&self) -> bool {
        self.folders().iter().any(|it| it.join("Python.h").is_file())
            && !self.flags.iter().any(|it| it.as_encoded_bytes().contains_str("Py_LIMITED_API"))
    }

    pub(crate) fn flags_without_name(&self) -> Vec<OsString> {
        self.flags.iter().filter(|it| Some(*it) != self.name_flag).cloned().collect()
    }
}
