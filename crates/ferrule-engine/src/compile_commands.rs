//! A JSON compilation database, for editors and analysers.

use ferrule_cache::Store;
use ferrule_sys::Env;

use crate::build;
use crate::error::Error;
use crate::observer::Observer;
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
    let entries = plan.compiles.iter().map(|Compile { compilation, .. }| {
        let command = compilation.plain_command();
        serde_json::json!({
            "directory": compilation.roots().workdir.to_string_lossy(),
            "file": compilation.source().to_string_lossy(),
            "arguments": command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
        })
    });
    Ok(format!("{:#}\n", serde_json::Value::from_iter(entries)))
}
