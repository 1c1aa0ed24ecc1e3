//! What callers of torch expect to find in a build folder. It is theirs, so builds never rely on it.

use std::io;
use std::path::{Path, PathBuf};

use ferrule_cache::os::{allows_execution, make_executable};
use ferrule_cache::{FileId, Stamp, read_at_most, write_atomically};

use crate::{Env, Event, Front, Process, Product, Source, Spec};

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

/// Puts the product into torch's build folder, and gives the path by which to know it.
pub(crate) fn show_product(
    product: &Path,
    spec: &Spec,
    env: &Env,
    process: &mut dyn Process,
) -> PathBuf {
    if spec.torch_call().is_none() {
        return product.into();
    }
    let folder = spec.workdir(env);
    let mut target = folder.join(product.file_name().unwrap_or_default());
    // The caller may still use the earlier path, and `dlopen` would answer it with the earlier code.
    let version = process.version(target.as_os_str(), product);
    if version > 0 && spec.product != Product::Module {
        target = folder.join(product.file_name().unwrap_or_default().to_string_lossy().replacen(
            &spec.name,
            &format!("{}_v{version}", spec.name),
            1,
        ));
    }
    if spec.product == Product::Executable {
        // A cache that went through a zip file has lost its modes.
        make_executable(product);
    } else if id(&target) == id(product) {
        return target;
    }
    let is_fit = |target: &PathBuf| match spec.product {
        Product::Executable => allows_execution(target),
        // Loading a mere copy as well would register the operators twice, which aborts.
        _ => id(target) == id(product),
    };
    export(product, target, &folder, process).filter(is_fit).unwrap_or(product.into())
}

fn id(path: &Path) -> Option<FileId> {
    Some(Stamp::at(path).ok()?.id)
}

/// A hard link if possible: the loader then knows both names for one library, and loads it once.
fn export(
    product: &Path,
    target: PathBuf,
    folder: &Path,
    front: &mut dyn Front,
) -> Option<PathBuf> {
    let link = |draft: &Path| fs_err::hard_link(product, draft);
    if id(&target) == id(product) {
        return Some(target);
    }
    // With its log, ninja would take this file for its own work, and torch would load it.
    let _ = fs_err::remove_file(folder.join(".ninja_log"));
    if replace(&target, link).is_ok() {
        return Some(target);
    }
    let is_equal =
        fs_err::read(&target).is_ok_and(|old| fs_err::read(product).is_ok_and(|new| old == new));
    if !is_equal && let Err(error) = place_copy(product, &target) {
        front.event(Event::Detail(format!("the build folder is not updated: {error}")));
        return None;
    }
    Some(target)
}

/// Writing over a library in place would crash the processes that have it loaded.
pub fn place_copy(product: &Path, target: &Path) -> io::Result<()> {
    replace(target, |draft| fs_err::copy(product, draft).map(drop))
}

fn replace(target: &Path, create: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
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
