//! Tells the cut whose headers a compile has read.

use std::path::{Path, PathBuf};

use crate::cut::library::in_place::origins::Headers;
use crate::header_library::HeaderLibrary;
use crate::recipe::opening::is_independent;

pub(super) struct KnownHeaders<'a> {
    pub libraries: &'a [&'a HeaderLibrary],
    pub installed: &'a [PathBuf],
    pub search_path: Vec<PathBuf>,
    pub workdir: &'a Path,
    pub is_cuda: bool,
}

impl KnownHeaders<'_> {
    /// The file that `#include <name>` finds.
    pub fn find(&self, name: &Path) -> Option<PathBuf> {
        self.search_path.iter().map(|it| it.join(name)).find(|it| self.workdir.join(it).is_file())
    }

    /// The names under which an installed file may be included.
    fn names_of<'f>(&self, file: &'f Path) -> impl Iterator<Item = &'f Path> {
        let folders = if self.is_installed(file) { &self.search_path[..] } else { &[] };
        folders.iter().filter_map(|it| file.strip_prefix(it).ok())
    }
}

impl Headers for KnownHeaders<'_> {
    fn is_cuda(&self) -> bool {
        self.is_cuda
    }

    fn is_well_known(&self, file: &Path) -> bool {
        (self.is_librarys(file) || self.names_of(file).any(is_independent))
            && (self.is_cuda || !self.needs_nvcc(file))
    }

    fn needs_nvcc(&self, file: &Path) -> bool {
        self.names_of(file)
            .any(|it| it.extension().is_some_and(|it| it == "cuh") || it.starts_with("thrust"))
    }

    fn is_librarys(&self, file: &Path) -> bool {
        self.names_of(file).any(|name| self.libraries.iter().any(|it| it.has(name)))
    }

    fn is_heavy(&self, file: &Path) -> bool {
        // Most files are told by their last name alone.
        let all = self.libraries.iter().flat_map(|it| it.heavy_headers).map(Path::new);
        let bytes = file.as_os_str().as_encoded_bytes();
        all.filter(|it| bytes.ends_with(it.as_os_str().as_encoded_bytes()))
            .any(|heavy| self.names_of(file).any(|it| it == heavy))
    }

    fn is_rare(&self, file: &Path) -> bool {
        self.names_of(file).any(|name| self.libraries.iter().any(|it| it.is_rare(name)))
    }

    fn is_installed(&self, file: &Path) -> bool {
        self.installed.iter().any(|it| file.starts_with(it))
    }

    fn is_usual_macro(&self, name: &[u8]) -> bool {
        self.libraries.iter().flat_map(|it| it.usual_macros).any(|it| it.as_bytes() == name)
    }

    fn text(&self, file: &Path) -> Vec<u8> {
        fs_err::read(self.workdir.join(file)).unwrap_or_default()
    }
}
