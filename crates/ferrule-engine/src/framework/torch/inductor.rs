//! Inductor, which compiles the kernels of `torch.compile`.

use ferrule_cache::Store;
use ferrule_sys::{Env, argv};
use ferrule_toolchain::compilers::{Candidate, locate};
use ferrule_toolchain::{Compiler, Role};

use crate::framework::torch::profile::FRAMEWORK;
use crate::request::policy::Policy;

/// Whether the launcher would precompile `header` for this command line. If so, Inductor must not:
/// that takes seconds even when every kernel is a hit.
pub fn precompiles_for_inductor(header: &str, command: &str, env: &Env) -> bool {
    let compiler = || {
        let program = locate(env, argv::split(command.as_ref()).ok()?.first()?)?;
        let found = Candidate { words: vec![program.into()], ..Candidate::default() };
        Compiler::new(found, Role::Host, env, &Store::open(env.cache_dir().ok()?)).ok()
    };
    header == FRAMEWORK.generated_code_header
        && Policy::read(env).is_ok_and(|it| it.has_fast_paths)
        && compiler().is_some_and(|it| it.features().precompiles_headers)
}
