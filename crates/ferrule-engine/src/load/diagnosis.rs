//! Says why a library does not load.

use std::path::{Path, PathBuf};

use ferrule_inspect::{Problem, ProblemKind, Surroundings};
use ferrule_sys::{Env, Platform};

use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::request::host::Host;
use crate::{fallback_store, hints};

/// The path to load in place of a library that an earlier call left in a build folder.
pub fn library_for(file: &Path, host: &Host, env: &Env) -> Result<PathBuf, Error> {
    // Prefer the stored copy: for a path that it has seen before, `dlopen` returns the old code.
    if let Some(copy) = fallback_store::stored_copy(file, env) {
        return Ok(copy);
    }
    if host.platform != Platform::Linux {
        return Ok(file.into());
    }
    // No digest has verified this file, so inspect it. Loading a truncated library would kill the
    // process.
    match ferrule_inspect::explain(file, "", &surroundings(host, env)) {
        Some(Problem { kind: ProblemKind::Unreadable, message, hint }) => {
            Err(Error::Load { path: file.into(), problem: message, hint: Some(hint) })
        }
        _ => Ok(file.into()),
    }
}

pub fn explain(path: PathBuf, complaint: String, host: &Host, env: &Env) -> Error {
    let hint = hints::for_load(&complaint);
    let found = (hint.is_none() && host.platform == Platform::Linux)
        .then(|| ferrule_inspect::explain(&path, &complaint, &surroundings(host, env)));
    match found.flatten() {
        Some(found) => Error::Load { path, problem: found.message, hint: Some(found.hint) },
        None => Error::Load { path, problem: complaint, hint },
    }
}

pub fn surroundings(host: &Host, env: &Env) -> Surroundings {
    Surroundings {
        python_tag: host.python_tag.clone(),
        framework: host
            .framework
            .as_ref()
            .map(|framework| framework.root.clone())
            .or_else(|| host.package(FRAMEWORK.name).into_iter().next()),
        site_packages: Some(host.site_packages.clone()),
        library_path: env.library_path(),
        assumes_driver: false,
    }
}
