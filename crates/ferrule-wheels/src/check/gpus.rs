//! The GPUs that a wheel must have code for.

use std::collections::BTreeSet;

use ferrule_engine::{Env, Error, Host, Observer, wanted_gpus};
use ferrule_inspect::Report;
use ferrule_inspect::gpu::runs_on;

use crate::container;

/// An architecture list up to this long is taken as the user's choice. NVIDIA's images list every
/// GPU that it supports.
const LONGEST_OWN_LIST: usize = 2;

pub(crate) struct WantedGpus {
    /// The GPUs, named as `ferrule inspect` prints them. If there are none, any wheel will do.
    names: Vec<String>,
    needs_all: bool,
}

impl WantedGpus {
    pub fn of(host: &Host, env: &Env, observer: &mut dyn Observer) -> Result<Self, Error> {
        let listed = wanted_gpus(host, env, observer)?;
        if container::release(env).is_none() || listed.len() <= LONGEST_OWN_LIST {
            return Ok(Self { names: listed, needs_all: true });
        }
        let visible = wanted_gpus(host, &env.with("TORCH_CUDA_ARCH_LIST", ""), observer)?;
        // A wheel must cover every visible GPU. With none visible, as when an image is built, one
        // of the listed GPUs is enough, since nothing says which will be used.
        let needs_all = !visible.is_empty();
        Ok(Self { names: if needs_all { visible } else { listed }, needs_all })
    }

    /// Checks that the libraries have code for the wanted GPUs. They count together, since some
    /// packages have one library for each GPU.
    pub fn check(&self, libraries: &[&Report]) -> Result<(), String> {
        let code: BTreeSet<_> =
            libraries.iter().flat_map(|it| &it.gpu_architectures).map(String::as_str).collect();
        let lacks = |gpu: &&str| !code.is_empty() && !code.iter().any(|code| runs_on(code, gpu));
        let lacking: Vec<_> = self.names.iter().map(String::as_str).filter(lacks).collect();
        if lacking.is_empty() || !self.needs_all && lacking.len() < self.names.len() {
            return Ok(());
        }
        let code = Vec::from_iter(code).join(", ");
        Err(format!("it has no code for {}, only for {code}", lacking.join(" or ")))
    }
}
