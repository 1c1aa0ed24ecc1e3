//! NVIDIA's PyTorch containers, whose images set variables that the user did not choose.

use ferrule_engine::{Env, Framework};
use ferrule_toolchain::{Version, parse_version};

/// The container's year and month, such as (25, 9).
pub(crate) fn release(env: &Env) -> Option<Version> {
    let text = env.get("NVIDIA_PYTORCH_VERSION")?.to_str()?;
    parse_version(text.trim().split('-').next()?).filter(is_release)
}

/// The container's release, unless another torch has been installed in place of the image's.
pub(crate) fn release_of(torch: &Framework, env: &Env) -> Option<Version> {
    let original = env.get("PYTORCH_VERSION").and_then(|it| parse_version(it.to_str()?));
    release(env).filter(|_| original.is_none() || original == parse_version(&torch.version))
}

/// Whether the version is a container's, and not torch's own. The first containers are of 2017.
pub(crate) fn is_release((year, _): &Version) -> bool {
    *year >= 17
}
