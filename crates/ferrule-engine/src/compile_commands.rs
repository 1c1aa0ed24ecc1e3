//! A JSON compilation database, for editors and analysers.

use ferrule_cache::{Store, write_atomically};
use ferrule_sys::Env;
use ferrule_toolchain::clangd;

use crate::build;
use crate::error::Error;
use crate::observer::Observer;
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::steps::Compile;
use crate::request::host::Host;
use crate::request::spec::Spec;

pub fn compile_commands(
    spec: &Spec,
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<String, Error> {
    let plan = build::plan_only(spec, host, env, &Store::open(env.cache_dir()?), observer)?;
    let toolkit = plan.gpu.as_ref().and_then(Gpu::cuda);
    // The stand-ins are kept outside the cache, since the database names them long after the build.
    let stand_ins = env.user_data().map_or_else(|| env.cache_dir(), Ok)?.join("ferrule-clangd-v1");
    for header in clangd::OPTIONAL_HEADERS.iter().filter(|_| toolkit.is_some()) {
        write_atomically(&stand_ins.join(header), b"")?;
    }
    let entries = plan.compiles.iter().map(|Compile { compilation, .. }| {
        let command = compilation.editor_command(toolkit, &stand_ins);
        serde_json::json!({
            "directory": compilation.roots().workdir.to_string_lossy(),
            "file": compilation.source().to_string_lossy(),
            "arguments": command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
        })
    });
    Ok(format!("{:#}\n", serde_json::Value::from_iter(entries)))
}
