//! Folders whose entries have versions in their names.

use std::path::{Path, PathBuf};

/// The entries of `folder` that start with `prefix`, the highest version number first.
pub fn newest_first(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let names = fs_err::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
    names.sort_by_cached_key(|name| {
        let numbers = name
            .split(|letter: char| !letter.is_ascii_digit())
            .filter_map(|digits| digits.parse::<u64>().ok());
        (std::cmp::Reverse(numbers.collect::<Vec<_>>()), name.clone())
    });
    names.iter().map(|name| folder.join(name)).collect()
}

/// Folders that only a package manager writes to.
pub const SYSTEM_FOLDERS: &[&str] = &[
    "/usr/include",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/include",
    "/lib",
    "/lib64",
    "/nix/store",
];
