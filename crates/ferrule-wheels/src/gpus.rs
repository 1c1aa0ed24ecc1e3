//! The GPUs that a wheel must have code for.

use std::collections::BTreeSet;

use ferrule_engine::{Env, Error, Front, Host, wanted_gpus};
use ferrule_inspect::Report;
use ferrule_inspect::gpu::runs_on;

use crate::container;

/// An image lists every GPU that NVIDIA supports. A list as short as this is the user's own.
const LONGEST_OWN_LIST: usize = 2;

pub(crate) struct WantedGpus {
    /// As `ferrule inspect` names them. With none, any will do.
    names: Vec<String>,
    needs_all: bool,
}

impl WantedGpus {
    pub fn of(host: &Host, env: &Env, front: &mut dyn Front) -> Result<Self, Error> {
        let listed = wanted_gpus(host, env, front)?;
        if container::release(env).is_none() || listed.len() <= LONGEST_OWN_LIST {
            return Ok(Self { names: listed, needs_all: true });
        }
        let visible = wanted_gpus(host, &env.with("TORCH_CUDA_ARCH_LIST", ""), front)?;
        // An image is built with no GPU, and then nothing says which of the listed ones it is for.
        let needs_all = !visible.is_empty();
        Ok(Self { names: if needs_all { visible } else { listed }, needs_all })
    }

    /// The libraries count together, since some packages have one for each GPU.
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
