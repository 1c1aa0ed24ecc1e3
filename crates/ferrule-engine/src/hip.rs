//! Chooses ROCm and the architectures for a request.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_toolchain::rocm::{self, Rocm};
use ferrule_toolchain::{Env, words};

use crate::cuda::ArchChoice;
use crate::{Error, Front, Host};

pub(crate) const ARCH_VARIABLE: &str = "PYTORCH_ROCM_ARCH";

pub(crate) fn find(host: &Host, env: &Env, assigned: Option<&Path>) -> Result<Rocm, Error> {
    let wheels = [host.package("_rocm_sdk_devel"), host.package("_rocm_sdk_core")].concat();
    Ok(Rocm::find(env, assigned, &wheels)?)
}

/// The ROCm that the environment names, or else the one that a build would use.
pub fn rocm_home(host: &Host, env: &Env) -> Option<PathBuf> {
    let named = env.path("ROCM_HOME").or_else(|| env.path("ROCM_PATH"));
    named.or_else(|| Some(find(host, env, None).ok()?.home))
}

/// torch knows what `HIP_VISIBLE_DEVICES` and `HSA_OVERRIDE_GFX_VERSION` make of them.
pub(crate) fn visible(env: &Env, front: &mut dyn Front) -> BTreeSet<String> {
    let without_features = |name: &String| name.split(':').next().unwrap_or_default().into();
    let from_torch =
        front.torch_amd_gpus().map(|names| names.iter().map(without_features).collect());
    from_torch.unwrap_or_else(|| rocm::visible_gpus(env))
}

/// Those of the caller's `argument`, or else of `PYTORCH_ROCM_ARCH`.
pub(crate) fn named(
    argument: Option<&str>,
    env: &Env,
    front: &mut dyn Front,
) -> Result<Option<BTreeSet<String>>, Error> {
    let mut parse = |list: &str| rocm::parse_architectures(list, &mut || visible(env, front));
    match (argument, env.get(ARCH_VARIABLE)) {
        (Some(list), _) => Ok(Some(parse(list)?)),
        (None, Some(list)) => parse(&list.to_string_lossy())
            .map(Some)
            .map_err(|error| Error::Invalid(format!("{ARCH_VARIABLE}: {error}"))),
        (None, None) => Ok(None),
    }
}

/// Those of `PYTORCH_ROCM_ARCH`, or else the visible ones.
pub(crate) fn wanted_gpus(env: &Env, front: &mut dyn Front) -> Result<BTreeSet<String>, Error> {
    Ok(named(None, env, front)?.unwrap_or_else(|| visible(env, front)))
}

/// `indirect` are the options that the compiler takes from files and variables.
pub(crate) fn choose_architectures(
    argument: Option<&str>,
    (flags, indirect): (&[OsString], &[OsString]),
    host: &Host,
    env: &Env,
    front: &mut dyn Front,
) -> Result<ArchChoice, Error> {
    let mut choice = ArchChoice::default();
    if flags
        .iter()
        .chain(indirect)
        .any(|flag| flag.to_string_lossy().ends_with("arch=native") || flag == "native")
    {
        choice.native_gpus = Vec::from_iter(rocm::visible_gpus(env)).join(" ");
    }
    if rocm::sets_architectures(flags) && argument.is_some() {
        return Err(Error::Invalid(
            "the architectures are given twice: as an argument, and in the HIP flags".into(),
        ));
    }
    if rocm::sets_architectures(flags) || rocm::sets_architectures(indirect) && argument.is_none() {
        return Ok(choice);
    }
    let torchs = || {
        Some(BTreeSet::from_iter(host.torch.as_ref()?.default_amd_architectures()))
            .filter(|it| !it.is_empty())
    };
    let mut names =
        named(argument, env, front)?.or_else(torchs).unwrap_or_else(|| visible(env, front));
    if names.is_empty() {
        names.insert(rocm::DEFAULT_ARCHITECTURE.into());
        choice.warning = Some(format!(
            "no GPU is visible, so building for {}; set {ARCH_VARIABLE} to choose the architectures",
            rocm::DEFAULT_ARCHITECTURE
        ));
    }
    choice.flags = names.iter().map(|name| words::joined("--offload-arch=", name)).collect();
    Ok(choice)
}
