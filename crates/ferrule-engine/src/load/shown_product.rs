//! Puts the product where a caller with a build folder expects it.

use std::path::{Path, PathBuf};

use ferrule_cache::os::{allows_execution, make_executable};
use ferrule_cache::{FileId, Stamp};
use ferrule_sys::Env;

use crate::load::process::Process;
use crate::observer::{Event, Observer};
use crate::request::build_folder::{place_copy, replace};
use crate::request::spec::{Product, Spec};

/// Puts the product into the caller's build folder, and returns the path that the caller should use
/// for it.
pub(crate) fn show_product(
    product: &Path,
    spec: &Spec,
    env: &Env,
    process: &mut dyn Process,
) -> PathBuf {
    if spec.build_folder.is_none() {
        return product.into();
    }
    let folder = spec.workdir(env);
    let mut target = folder.join(product.file_name().unwrap_or_default());
    // Give a later version of a plain library or an executable a new name. The caller may still use
    // the earlier path, for which `dlopen` would return the earlier code.
    let version = process.version(target.as_os_str(), product);
    if version > 0 && spec.product != Product::Module {
        target = folder.join(product.file_name().unwrap_or_default().to_string_lossy().replacen(
            &spec.name,
            &format!("{}_v{version}", spec.name),
            1,
        ));
    }
    if spec.product == Product::Executable {
        // Restore the execute bit, which is lost if the cache was copied through a zip file.
        make_executable(product);
    } else if id(&target) == id(product) {
        return target;
    }
    let is_fit = |target: &PathBuf| match spec.product {
        Product::Executable => allows_execution(target),
        // A library must be the same file. Loading a copy as well would register its operators
        // twice, which aborts.
        _ => id(target) == id(product),
    };
    export(product, target, &folder, process).filter(is_fit).unwrap_or(product.into())
}

fn id(path: &Path) -> Option<FileId> {
    Some(Stamp::at(path).ok()?.id)
}

/// Puts the product at `target`, as a hard link if possible. The dynamic loader then sees both
/// paths as one library, and loads it once.
fn export(
    product: &Path,
    target: PathBuf,
    folder: &Path,
    observer: &mut dyn Observer,
) -> Option<PathBuf> {
    let link = |draft: &Path| fs_err::hard_link(product, draft);
    if id(&target) == id(product) {
        return Some(target);
    }
    // Remove ninja's log. Otherwise ninja would take this file for its own output, and the
    // framework's own builder would load it.
    let _ = fs_err::remove_file(folder.join(".ninja_log"));
    if replace(&target, link).is_ok() {
        return Some(target);
    }
    let is_equal =
        fs_err::read(&target).is_ok_and(|old| fs_err::read(product).is_ok_and(|new| old == new));
    if !is_equal && let Err(error) = place_copy(product, &target) {
        observer.event(Event::Detail(format!("the build folder is not updated: {error}")));
        return None;
    }
    Some(target)
}
