//! The files that a compile writes beside its object, such as those of `--coverage`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use ferrule_sys::argv;

/// The suffixes of what Ferrule itself puts into a step's folder.
const OWN_SUFFIXES: [&str; 6] = ["o", "d", "ii", "cu", "h", "rsp"];

/// The files in the object's folder that are named after it.
pub(crate) fn beside(object: &Path) -> BTreeSet<PathBuf> {
    let start = format!("{}.", object.file_stem().unwrap_or_default().display());
    let is_other = |file: &PathBuf| {
        argv::starts_with(file.file_name().unwrap_or_default(), &start)
            && file != object
            && !file.extension().is_some_and(|it| OWN_SUFFIXES.iter().any(|own| it == *own))
    };
    let entries = object.parent().and_then(|it| fs_err::read_dir(it).ok());
    entries.into_iter().flatten().flatten().map(|it| it.path()).filter(is_other).collect()
}

/// A name for the object in the working folder, from which the compiler derives the usual names of
/// the other files. It has the suffix of no file that the user could have.
pub(crate) fn object_in_workdir(object: &Path, prefix: &str) -> PathBuf {
    let step = object.parent().and_then(Path::file_name).unwrap_or_default();
    Path::new(".")
        .join(argv::joined(prefix, object.file_name().unwrap_or_default()))
        .with_extension(step)
}

/// Moves that object to its place in the step's folder, which may be on another disk.
pub(crate) fn fetch_object(written: &Path, object: &Path) -> io::Result<()> {
    if written.exists() {
        let copied = fs_err::copy(written, object);
        fs_err::remove_file(written).and(copied)?;
    }
    Ok(())
}
