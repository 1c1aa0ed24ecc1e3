//! Chooses ROCm and the architectures for a request.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_sys::{Env, argv};
use ferrule_toolchain::hip::{DEFAULT_ARCHITECTURE, parse_architectures, sets_architectures};
use ferrule_toolchain::rocm::{self, Rocm};

use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::observer::Observer;
use crate::plan::gpu::cuda::ArchChoice;
use crate::request::host::Host;

const ARCH_VARIABLE: &str = FRAMEWORK.rocm_arch_variable;

pub(crate) fn find(host: &Host, env: &Env, assigned: Option<&Path>) -> Result<Rocm, Error> {
    let wheels = [host.package("_rocm_sdk_devel"), host.package("_rocm_sdk_core")].concat();
    Ok(Rocm::find(env, assigned, &wheels)?)
}

/// The ROCm that the environment names, or else the one that a build would use.
pub fn rocm_home(host: &Host, env: &Env) -> Option<PathBuf> {
    let named = env.path("ROCM_HOME").or_else(|| env.path("ROCM_PATH"));
    named.or_else(|| Some(find(host, env, None).ok()?.home))
}

/// The visible AMD GPUs. The framework is asked first, since it takes account of
/// `HIP_VISIBLE_DEVICES` and `HSA_OVERRIDE_GFX_VERSION`.
pub(crate) fn visible(env: &Env, observer: &mut dyn Observer) -> BTreeSet<String> {
    let without_features = |name: &String| name.split(':').next().unwrap_or_default().into();
    let from_framework =
        observer.framework_amd_gpus().map(|names| names.iter().map(without_features).collect());
    from_framework.unwrap_or_else(|| rocm::visible_gpus(env))
}

/// The architectures in the caller's `argument`, or else in the framework's variable.
pub(crate) fn named(
    argument: Option<&str>,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Option<BTreeSet<String>>, Error> {
    let mut parse = |list: &str| parse_architectures(list, &mut || visible(env, observer));
    match (argument, env.get(ARCH_VARIABLE)) {
        (Some(list), _) => Ok(Some(parse(list)?)),
        (None, Some(list)) => parse(&list.to_string_lossy())
            .map(Some)
            .map_err(|error| Error::Invalid(format!("{ARCH_VARIABLE}: {error}"))),
        (None, None) => Ok(None),
    }
}

pub(crate) fn flags_for(architectures: &BTreeSet<String>) -> Vec<OsString> {
    architectures.iter().map(|name| argv::joined("--offload-arch=", name)).collect()
}

/// `indirect` are the options that the compiler takes from files and variables.
pub(crate) fn choose_architectures(
    argument: Option<&str>,
    (flags, indirect): (&[OsString], &[OsString]),
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<ArchChoice, Error> {
    let mut choice = ArchChoice::default();
    if flags
        .iter()
        .chain(indirect)
        .any(|flag| flag.to_string_lossy().ends_with("arch=native") || flag == "native")
    {
        choice.native_gpus = Vec::from_iter(rocm::visible_gpus(env)).join(" ");
    }
    if sets_architectures(flags) && argument.is_some() {
        return Err(Error::Invalid(
            "the architectures are given twice: as an argument, and in the HIP flags".into(),
        ));
    }
    if sets_architectures(flags) || sets_architectures(indirect) && argument.is_none() {
        return Ok(choice);
    }
    let frameworks_own = || {
        Some(BTreeSet::from_iter(host.framework.as_ref()?.default_amd_architectures()))
            .filter(|it| !it.is_empty())
    };
    let mut names = named(argument, env, observer)?
        .or_else(frameworks_own)
        .unwrap_or_else(|| visible(env, observer));
    if names.is_empty() {
        names.insert(DEFAULT_ARCHITECTURE.into());
        choice.warning = Some(format!(
            "no GPU is visible, so building for {DEFAULT_ARCHITECTURE}; set {ARCH_VARIABLE} to choose the architectures"
        ));
    }
    choice.flags = flags_for(&names);
    Ok(choice)
}
