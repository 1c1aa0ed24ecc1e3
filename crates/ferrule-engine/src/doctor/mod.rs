//! `ferrule doctor`: says which tools a build would use and which it would pass over, and tests
//! them with tiny builds.

pub mod checks;
mod compilers;
mod gpus;
mod python;
mod shared_cache;
mod trial;

use ferrule_cache::Store;
use ferrule_remote::REMOTE_CACHE;
use ferrule_sys::Env;
use ferrule_toolchain::LAUNCHER;

use crate::doctor::checks::{Check, Doctor, Interpreter};
use crate::error::Error;
use crate::request::policy::{LAYERS, NO_BUILD, NO_FAST_PATHS};

pub fn examine(env: &Env, interpreter: &mut dyn Interpreter) -> Result<Vec<Check>, Error> {
    let folder = tempfile::tempdir()?;
    let mut doctor = Doctor {
        host: interpreter.describe(&[])?,
        interpreter,
        env: [NO_BUILD, LAYERS, REMOTE_CACHE, LAUNCHER].iter().fold(
            env.with("FERRULE_CACHE_DIR", folder.path()).with(NO_FAST_PATHS, "1"),
            |env, name| env.with(name, ""),
        ),
        store: Store::open(folder.path().into()),
        checks: Vec::new(),
    };
    doctor.python();
    doctor.cache(env);
    doctor.shared_cache(env)?;
    doctor.framework()?;
    doctor.compilers()?;
    doctor.cuda()?;
    doctor.rocm()?;
    Ok(doctor.checks)
}
