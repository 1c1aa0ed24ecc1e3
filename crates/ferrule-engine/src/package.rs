//! Builds a package's extension, which is copied out of the cache and must work wherever its wheel
//! is installed.

use std::path::{Path, PathBuf};

use ferrule_cache::{Digest, Store};
use ferrule_sys::{Env, text};
use ferrule_toolchain::newest_first;

use crate::build::{self, Built};
use crate::error::Error;
use crate::fallback_store;
use crate::observer::Observer;
use crate::plan::link_flags;
use crate::plan::recipe::Recipe;
use crate::request::build_folder;
use crate::request::host::Host;
use crate::request::spec::Spec;

/// Builds the extension into `target`, with the libraries that it ships in a folder beside that.
pub fn build_into(
    target: &Path,
    spec: &Spec,
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Built, Error> {
    let built = build::build(spec, host, env, observer)?;
    let unwritable = |error: std::io::Error| {
        Error::Invalid(format!("cannot write `{}`: {error}", target.display()))
    };
    // An editable package may call this at each import, so an unchanged library is left alone.
    let is_there = || fs_err::read(target).is_ok_and(|it| Digest::of(&it) == built.digest);
    if !spec.package.as_ref().is_some_and(|call| call.is_in_place && is_there()) {
        build_folder::place_copy(&built.path, target).map_err(unwritable)?;
    }
    let Some(call) = spec.package.as_ref().filter(|call| !call.is_in_place) else {
        return Ok(built);
    };

    let recipe = Recipe::new(spec, host, env)?;
    let needed = ferrule_inspect::names(&built.path).map(|(_, needed)| needed).unwrap_or_default();
    let mut files: Vec<_> = call.bundle.iter().map(|file| env.absolute(file)).collect();
    for origin in recipe.needs.shared_folders.iter().filter(|it| call.ships_from(it, &recipe)) {
        // Compare by soname, since the file's name may lack the version that the soname has.
        let is_needed = |file: &PathBuf| needed.contains(&installed_name(file));
        files.extend(newest_first(origin, "lib").into_iter().filter(is_needed));
    }
    // Empty the folder first, or an earlier build's libraries would go into the wheel too.
    let bundle = target.with_file_name(link_flags::bundle_folder(spec));
    let _ = fs_err::remove_dir_all(&bundle);
    for file in files {
        fs_err::metadata(&file)
            .map_err(|error| Error::Invalid(format!("cannot bundle a library: {error}")))?;
        build_folder::place_copy(&file, &bundle.join(installed_name(&file))).map_err(unwritable)?;
    }
    Ok(built)
}

/// The name by which the dynamic loader asks for `library`: its soname, or else its file name.
fn installed_name(library: &Path) -> String {
    let own = ferrule_inspect::names(library).ok().and_then(|(own, _)| own);
    own.filter(|name| !name.contains('/'))
        .unwrap_or_else(|| library.file_name().unwrap_or_default().to_string_lossy().into())
}

/// Fails as a build would for a missing source, tool or library, but compiles nothing.
pub fn check(
    spec: &Spec,
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<(), Error> {
    let store = fallback_store::all_stores(env).find(|store| store.create().is_ok());
    let store = store.map_or_else(|| env.cache_dir().map(Store::open), Ok)?;
    build::plan_only(spec, host, env, &store, observer).map(drop)
}

/// The paths that a generated file gives for `key`, on a line such as `KEY=a.cu;b.cu`.
pub fn listed_sources(file: &Path, key: &str) -> Result<Vec<PathBuf>, Error> {
    let text =
        ferrule_cache::read_at_most(file, ferrule_cache::LARGEST_SOURCE).map_err(Error::Source)?;
    let text = text::decode(&text);
    let value = text
        .split(['\n', '\r'])
        .rev()
        .filter_map(|line| line.split_once('='))
        .find(|(name, _)| name.trim() == key);
    let (_, value) = value.ok_or_else(|| {
        Error::Invalid(format!("`{}` has no line that starts `{key}=`", file.display()))
    })?;
    Ok(value
        .trim()
        .trim_matches('"')
        .split(';')
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .map(PathBuf::from)
        .collect())
}
