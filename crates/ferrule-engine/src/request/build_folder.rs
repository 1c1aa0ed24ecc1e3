//! The caller's build folder. Callers change and delete it at will, so builds never rely on it.

use std::io;
use std::path::{Path, PathBuf};

use ferrule_cache::{read_at_most, write_atomically};
use ferrule_sys::Env;

use crate::request::spec::{Source, Spec};

/// Makes the folder, and writes the inline sources there if they differ. Gives each source's path.
pub fn show_sources(spec: &Spec, env: &Env) -> Vec<PathBuf> {
    let folder = &spec.workdir(env);
    if !folder.is_dir() {
        let _ = fs_err::create_dir_all(folder);
    }
    for source in &spec.sources {
        if let Source::Text { name, text } = source
            && read_at_most(&folder.join(name), text.len() as u64).ok().as_ref() != Some(text)
        {
            let _ = write_atomically(&folder.join(name), text);
        }
    }
    let path = |source: &Source| match source {
        Source::File(path) => env.absolute(path),
        Source::Text { name, .. } => folder.join(name),
    };
    spec.sources.iter().map(path).collect()
}

/// Copies `product` to `target` by rename, since overwriting a library in place would crash the
/// processes that have it loaded.
pub fn place_copy(product: &Path, target: &Path) -> io::Result<()> {
    replace(target, |draft| fs_err::copy(product, draft).map(drop))
}

/// Atomically replaces `target` with the file that `create` makes.
pub(crate) fn replace(target: &Path, create: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    let folder = target.parent().unwrap_or(target);
    fs_err::create_dir_all(folder)?;
    let drafts = tempfile::tempdir_in(folder)?;
    let draft = drafts.path().join("draft");
    create(&draft)?;
    // Windows lets a loaded library be moved, but not replaced.
    if cfg!(windows) && fs_err::rename(&draft, target).is_err() {
        fs_err::rename(target, drafts.path().join("loaded"))?;
    }
    if draft.exists() { fs_err::rename(&draft, target) } else { Ok(()) }
}
