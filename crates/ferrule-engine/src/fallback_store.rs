//! The user's private store in a temporary folder. Builds go there when the cache cannot be
//! written.

use std::path::{Path, PathBuf};

use ferrule_cache::Store;
use ferrule_cache::os::{allows_execution, is_on_network};
use ferrule_sys::Env;

use crate::error::Error;
use crate::request::policy::Policy;

/// A fallback store for each usable temporary folder. Each is created only when the iterator
/// reaches it.
pub(crate) fn stores(env: &Env) -> impl Iterator<Item = Store> {
    env.temporary_folders().into_iter().filter_map(|folder| Store::private_in(&folder).ok())
}

/// The cache, and then the first fallback store.
pub(crate) fn all_stores(env: &Env) -> impl Iterator<Item = Store> {
    env.cache_dir().ok().map(Store::open).into_iter().chain(stores(env).take(1))
}

/// `product`, or a copy of it if its file system is mounted `noexec`, or is a network's. There,
/// another machine may remove the file, which crashes each process that has it loaded.
pub(crate) fn runnable(product: PathBuf, env: &Env) -> Result<PathBuf, Error> {
    let is_safe = |path: &Path| allows_execution(path) && !is_on_network(path);
    if is_safe(&product) {
        return Ok(product);
    }
    let copy = |store: Store| {
        let started = std::time::SystemTime::now();
        let copy = store.add_copy(&product)?;
        if let Some(limit) = Policy::read(env)?.size_limit {
            store.keep_within(limit, started);
        }
        Ok(copy)
    };
    let mut copies = stores(env).filter(|store| is_safe(store.root())).map(copy);
    if allows_execution(&product) {
        return Ok(copies.find_map(Result::ok).unwrap_or(product.clone()));
    }
    let anywhere = || stores(env).find(|store| allows_execution(store.root())).map(copy);
    copies.next().or_else(anywhere).unwrap_or_else(|| {
        Err(Error::setup(
            format!(
                "`{}` is on a file system that is mounted noexec, and so are the temporary folders",
                product.display()
            ),
            "set FERRULE_CACHE_DIR or TMPDIR to a folder from which code may run",
        ))
    })
}

/// Copies a library that Ferrule did not build into a store, at a content-addressed path.
pub fn keep_copy(library: &Path, env: &Env) -> Result<PathBuf, Error> {
    let mut failure = None;
    for store in all_stores(env) {
        match store.add_copy(library) {
            Ok(copy) => return runnable(copy, env),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.unwrap_or_else(|| std::io::ErrorKind::NotFound.into()).into())
}

/// The path of a stored file with the same content as `library`. Such a path never holds other
/// code, so `dlopen` cannot return an old library for it.
pub(crate) fn stored_copy(library: &Path, env: &Env) -> Option<PathBuf> {
    let copy = all_stores(env).find_map(|store| store.find_copy(library))?;
    runnable(copy, env).ok()
}
