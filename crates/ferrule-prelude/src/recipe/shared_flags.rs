//! Finds the flags that can change a header, so that builds which differ only in others share its
//! prelude.
//!
//! It starts without the project's macros and folders, and indexes the header's names under those
//! flags. It puts back each macro that the header mentions, and each folder that has a file which
//! the header seeks. It repeats that until nothing more is put back.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_toolchain::{Setting, settings};

use crate::cut::macros::name_index::NameIndex;

/// The starts of the macros that the compilers' own headers depend on.
const SYSTEM_MACROS: &[&str] =
    &["__", "_GLIBCXX", "_GNU", "_FORTIFY", "NDEBUG", "CUDA_DOUBLE_MATH_FUNCTIONS"];

/// What a header is known to depend on, so that it needs no index to tell.
pub(crate) struct Known<'a> {
    pub macros: &'a [&'a str],
    pub is_needed_folder: &'a dyn Fn(&Path) -> bool,
    pub workdir: &'a Path,
}

/// The flags that matter among `flags`. `index` gives the header's names under some flags.
pub(crate) fn reduce<E>(
    flags: &[OsString],
    known: &Known,
    index: impl Fn(&[OsString]) -> Result<NameIndex, E>,
) -> Result<Vec<OsString>, E> {
    let mut all = Vec::from_iter(settings(flags).filter(|(it, _)| *it != Setting::Messages));
    // Only the last level counts, wherever it stands.
    let level = all.iter().copied().rfind(|(it, _)| *it == Setting::Optimisation);
    all.retain(|(it, _)| *it != Setting::Optimisation);
    // The order matters only among the macros, among each kind of folder, and among the rest.
    all.sort_by_key(|(_, words)| match words[0].as_encoded_bytes() {
        [b'-', b'D' | b'U', ..] => 0,
        [b'-', b'I', ..] => 1,
        [b'-', b'i', ..] => 2,
        _ => 3,
    });
    all.extend(level);

    let is_known = |setting: &Setting| match *setting {
        Setting::Macro { name, .. } => {
            SYSTEM_MACROS.iter().any(|it| name.starts_with(it.as_bytes()))
                || known.macros.iter().any(|it| it.as_bytes() == name)
        }
        Setting::Folder { path, .. } => (known.is_needed_folder)(&known.workdir.join(path)),
        _ => true,
    };
    let mut left_out = Vec::from_iter(all.iter().map(|(it, _)| *it).filter(|it| !is_known(it)));
    loop {
        let kept = all.iter().filter(|(it, _)| !left_out.contains(it));
        let kept = Vec::from_iter(kept.flat_map(|(_, words)| *words).cloned());
        if left_out.is_empty() {
            return Ok(kept);
        }
        let (names, count) = (index(&kept)?, left_out.len());
        left_out.retain(|setting| match *setting {
            Setting::Macro { name, .. } => !names.mentions(name),
            Setting::Folder { path, .. } => !has_any(&known.workdir.join(path), &names),
            _ => true,
        });
        if left_out.len() == count {
            return Ok(kept);
        }
    }
}

/// Whether `folder` has a file that the header seeks.
fn has_any(folder: &Path, names: &NameIndex) -> bool {
    // The listing saves thousands of look-ups. It ignores case, as some file systems do.
    let entries = fs_err::read_dir(folder).map(|all| {
        HashSet::<_>::from_iter(all.flatten().map(|it| it.file_name().to_ascii_lowercase()))
    });
    let may_exist = |name: &PathBuf| match (&entries, name.iter().next()) {
        (Ok(entries), Some(first)) if first != "." && first != ".." => {
            entries.contains(&first.to_ascii_lowercase())
        }
        _ => true,
    };
    folder.exists() && names.sought_headers().filter(may_exist).any(|it| folder.join(it).is_file())
}

#[cfg(test)]
mod tests {
    use ferrule_sys::argv;

    use super::*;

    #[test]
    fn only_what_the_header_can_see_is_put_back() {
        let project = tempfile::tempdir().unwrap();
        for file in ["own/cuda/own.h", "shadow/cuda/inner.h"] {
            ferrule_cache::write_atomically(&project.path().join(file), b"").unwrap();
        }
        // The header tests OUTER, and only then includes a file, which tests INNER.
        let index = |flags: &[OsString]| {
            let more =
                flags.contains(&"-DOUTER".into()).then_some("#include <cuda/inner.h>\nINNER");
            let listing = format!("OUTER\n{}", more.unwrap_or_default());
            Ok::<_, ()>(NameIndex::of(listing.as_bytes(), &[], Some(&[]), |_| false))
        };
        let is_needed_folder = &|it: &Path| it.ends_with("library");
        let known = Known { macros: &["USUAL"], is_needed_folder, workdir: project.path() };
        let reduced = |flags: &str| {
            let flags = argv::list(&Vec::from_iter(flags.split(' ')));
            let was_asked = std::cell::Cell::new(false);
            let kept = reduce(&flags, &known, |it| {
                was_asked.set(true);
                index(it)
            })
            .unwrap();
            (argv::quote(&kept), was_asked.get())
        };
        let usual = "-O3 -Wall -DUSUAL -Ilibrary -O2 -fwrapv -D__OWN";
        let kept = "-DUSUAL -D__OWN -Ilibrary -fwrapv -O2";
        assert_eq!(reduced(usual), (kept.into(), false));
        assert_eq!(
            reduced(&format!("-DINNER -Iown -I shadow -Inone {usual}")),
            (kept.into(), true)
        );
        assert_eq!(
            reduced("-DINNER -DOTHER -Iown -I shadow -DOUTER").0,
            "-DINNER -DOUTER -I shadow"
        );
    }
}
