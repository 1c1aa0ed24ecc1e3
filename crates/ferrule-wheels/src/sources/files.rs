//! Lists the files in a project that a build may read.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

/// Folders at the top of a project that hold products, or code that is not shipped.
const SKIPPED_AT_TOP: &str = "build dist wheelhouse test tests doc docs examples benchmarks";

/// The files under `root`, except hidden ones, products and environments.
pub(super) fn under(root: &Path) -> impl Iterator<Item = PathBuf> {
    let is_skipped = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_environment =
            || ["pyvenv.cfg", "conda-meta"].iter().any(|it| entry.path().join(it).exists());
        name.starts_with('.')
            || entry.file_type().is_dir()
                && (entry.depth() == 1 && SKIPPED_AT_TOP.split(' ').any(|it| it == name)
                    || name == "__pycache__"
                    || name.ends_with(".egg-info")
                    || is_environment())
    };
    let entries =
        WalkDir::new(root).min_depth(1).into_iter().filter_entry(move |it| !is_skipped(it));
    entries.flatten().map(DirEntry::into_path).filter(|it| it.is_file())
}

pub(super) fn has_suffix(file: &Path, suffixes: &str) -> bool {
    file.extension().is_some_and(|found| suffixes.split(' ').any(|it| found == it))
}
