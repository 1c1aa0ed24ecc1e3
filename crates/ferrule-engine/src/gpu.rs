//! Which maker's toolkit a request is for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_toolchain::cuda::Toolkit;
use ferrule_toolchain::rocm::Rocm;
use ferrule_toolchain::{Env, gpus, words};

use crate::{Dependency, Error, Front, Host, Source, Spec, cuda, hip};

#[derive(Clone, Debug)]
pub(crate) enum Gpu {
    Cuda(Toolkit),
    Rocm(Rocm),
}

impl Gpu {
    /// `None` if the request has nothing to do with GPUs.
    pub fn of(spec: &Spec, host: &Host, env: &Env) -> Result<Option<Self>, Error> {
        let has_kernels = has_kernels(spec);
        if !has_kernels && !spec.uses(Dependency::Cuda) && !spec.uses(Dependency::Hip) {
            return Ok(None);
        }
        let assigned = spec.assigned.gpu_home.as_deref();
        Ok(Some(match is_hip(spec, host) {
            true => Self::Rocm(hip::find(host, env, assigned)?),
            false => Self::Cuda(cuda::toolkit_for(host, env, assigned, has_kernels)?),
        }))
    }

    /// For a caller who only asks for folders.
    pub fn for_paths(spec: &Spec, host: &Host, env: &Env) -> Result<Option<Self>, Error> {
        if !spec.uses(Dependency::Cuda) || is_hip(spec, host) {
            return Self::of(spec, host, env);
        }
        Ok(Some(Self::Cuda(cuda::toolkit_for_paths(host, env, spec.assigned.gpu_home.as_deref())?)))
    }

    pub fn home(&self) -> &Path {
        match self {
            Self::Cuda(toolkit) => &toolkit.home,
            Self::Rocm(rocm) => &rocm.home,
        }
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        match self {
            Self::Cuda(it) => it.include_folders().chain(it.library_folders()).collect(),
            Self::Rocm(rocm) => rocm.include_folders().chain([rocm.lib.clone()]).collect(),
        }
    }

    pub fn cuda(&self) -> Option<&Toolkit> {
        if let Self::Cuda(toolkit) = self { Some(toolkit) } else { None }
    }
}

/// The request or its torch decides. That ROCm is installed decides nothing.
pub(crate) fn is_hip(spec: &Spec, host: &Host) -> bool {
    let is_rocm_torch = host.torch.as_ref().is_some_and(|torch| torch.hip.is_some());
    spec.uses(Dependency::Hip)
        || has_suffix(spec, "hip")
        || is_rocm_torch && spec.uses(Dependency::Torch)
}

/// The GPUs that code on this machine is to run on, such as `sm_90` or `gfx942`.
pub fn wanted_gpus(host: &Host, env: &Env, front: &mut dyn Front) -> Result<Vec<String>, Error> {
    match host.torch.as_ref().is_some_and(|torch| torch.hip.is_some()) {
        true => hip::wanted_gpus(env, front).map(Vec::from_iter),
        false => cuda::wanted_gpus(env, front),
    }
}

/// The flags for the architectures that the caller or a variable names. It needs no toolkit.
pub(crate) fn named_architectures(
    spec: &Spec,
    host: &Host,
    env: &Env,
    front: &mut dyn Front,
) -> Result<Option<Vec<OsString>>, Error> {
    let argument = spec.cuda_archs.as_deref();
    if is_hip(spec, host) {
        let names = hip::named(argument, env, front)?;
        return Ok(names.map(|names| {
            names.iter().map(|name| words::joined("--offload-arch=", name)).collect()
        }));
    }
    Ok(Some(cuda::named(argument, env)?).filter(|it| !it.needs_gpus()).map(|it| it.flags()))
}

pub(crate) fn visible(spec: &Spec, host: &Host, env: &Env, front: &mut dyn Front) -> Vec<String> {
    if is_hip(spec, host) {
        return hip::visible(env, front).into_iter().collect();
    }
    let found = front.torch_gpus().unwrap_or_else(|| gpus::visible(env));
    found.iter().map(|(major, minor)| format!("sm_{major}{minor}")).collect()
}

pub(crate) fn has_kernels(spec: &Spec) -> bool {
    has_suffix(spec, "cu") || has_suffix(spec, "hip")
}

fn has_suffix(spec: &Spec, suffix: &str) -> bool {
    spec.sources.iter().any(|source| {
        let path = match source {
            Source::File(path) => path,
            Source::Text { name, .. } => Path::new(name),
        };
        path.extension().is_some_and(|found| found == suffix)
    })
}
