//! Chooses between CUDA and ROCm for a request.

use std::path::{Path, PathBuf};

use ferrule_sys::Env;
use ferrule_toolchain::cuda::Toolkit;
use ferrule_toolchain::rocm::Rocm;

use crate::error::Error;
use crate::framework::needs::Vendor;
use crate::observer::Observer;
use crate::plan::gpu::{cuda, hip};
use crate::request::dependency::Dependency;
use crate::request::host::Host;
use crate::request::spec::{Source, Spec};

#[derive(Clone, Debug)]
pub(crate) enum Gpu {
    Cuda(Toolkit),
    Rocm(Rocm),
}

impl Gpu {
    /// The toolkit for a request, or `None` if the request does not use GPUs.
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

    /// Like `of`, for a caller who only wants folders, so that any version of CUDA will do.
    pub fn for_paths(spec: &Spec, host: &Host, env: &Env) -> Result<Option<Self>, Error> {
        if !spec.uses(Dependency::Cuda) || is_hip(spec, host) {
            return Self::of(spec, host, env);
        }
        Ok(Some(Self::Cuda(cuda::toolkit_for_paths(host, env, spec.assigned.gpu_home.as_deref())?)))
    }

    pub fn vendor(&self) -> Vendor {
        match self {
            Self::Cuda(_) => Vendor::Nvidia,
            Self::Rocm(_) => Vendor::Amd,
        }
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

/// Whether the request is for HIP. Only the request and its framework decide this, not whether ROCm
/// is installed.
pub(crate) fn is_hip(spec: &Spec, host: &Host) -> bool {
    spec.uses(Dependency::Hip)
        || has_suffix(spec, "hip")
        || host.has_rocm_framework() && spec.uses(Dependency::Framework)
}

/// The GPUs that code on this machine is to run on, such as `sm_90` or `gfx942`: those in the
/// framework's variable, or else the visible ones.
pub fn wanted_gpus(
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Vec<String>, Error> {
    if host.has_rocm_framework() {
        let named = hip::named(None, env, observer)?;
        return Ok(Vec::from_iter(named.unwrap_or_else(|| hip::visible(env, observer))));
    }
    let mut architectures = cuda::named(None, env)?;
    if architectures.needs_gpus() {
        architectures.add_gpus(&cuda::visible(env, observer), None);
    }
    Ok(architectures.gpus())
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
