//! Checks the device code of a split CUDA source against that of a plain compile.

use std::path::Path;

use ferrule_inspect::gpu::{self, Functions};
use ferrule_toolchain::Shortcuts;

use crate::error::{Cause, Error, Failure};
use crate::fastpath::steps::{CompileStep, first_error};
use crate::observer::Event;
use crate::request::policy::{NO_FAST_PATHS, VERIFY};

/// Compiles the step's source with nvcc alone. Any difference from `object` is an error.
pub(crate) fn against_plain_build(step: &CompileStep, object: &Path) -> Result<(), Error> {
    let (context, file) = (step.context, step.compile.unit.file_name());
    let scratch = context.workspace.scratch()?;
    let plain =
        step.compile.compilation.run(&context.tools, scratch.path(), Shortcuts::default(), &[])?;
    let ours = gpu::functions(object)?;
    let differences = match plain.succeeded() {
        true => differences(&ours, &gpu::functions(&plain.product)?),
        false => vec![format!("the plain compile fails: {}", first_error(&plain))],
    };
    if differences.is_empty() {
        (context.emit)(Event::Detail(format!(
            "{file} has the device code of a plain compile, in all {} functions",
            ours.len()
        )));
        return Ok(());
    }
    let problem = format!(
        "{VERIFY}: `{file}` differs from its plain compile\n  {}",
        differences.join("\n  ")
    );
    let hint = Some(format!(
        "this is a fault in Ferrule; set {NO_FAST_PATHS}=1 to build without its fast paths"
    ));
    Err(Error::Failed(Failure { hint, ..Failure::of(Cause::Tool, problem) }.into()))
}

fn differences(ours: &Functions, plain: &Functions) -> Vec<String> {
    let changed = ours.iter().filter_map(|(key, code)| match plain.get(key) {
        None => Some((key, "is not in the plain compile")),
        Some(other) => (!code.is_same_as(other)).then_some((key, "has other code")),
    });
    // Plain nvcc also compiles instances that only dead host code names. No launch can reach them.
    let is_instance = |name: &str| name.starts_with("void ") && name.contains('<');
    let missing = plain.keys().filter(|key| !ours.contains_key(key) && !is_instance(&key.1));
    let all = changed.chain(missing.map(|key| (key, "is missing")));
    all.map(|((architecture, name), what)| format!("`{name}` for {architecture} {what}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_difference_is_named() {
        let of = |all: &[(&str, u8)]| {
            all.iter()
                .map(|(name, code)| (("sm_90".into(), name.to_string()), vec![*code].into()))
                .collect()
        };
        let ours = of(&[("same()", 1), ("changed()", 1), ("added()", 1)]);
        let plain =
            of(&[("same()", 1), ("changed()", 2), ("lost()", 1), ("void unused<int>()", 1)]);
        assert_eq!(
            differences(&ours, &plain),
            [
                "`added()` for sm_90 is not in the plain compile",
                "`changed()` for sm_90 has other code",
                "`lost()` for sm_90 is missing",
            ]
        );
    }
}
