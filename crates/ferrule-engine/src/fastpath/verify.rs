//! Checks a CUDA source that took a fast path against a plain compile: the verdict, the device code, and what the
//! host code registers and defines.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use ferrule_inspect::gpu::{self, Functions, HostSide, Linkage};
use ferrule_prelude::{Ending, Outcome};
use ferrule_toolchain::{Language, Shortcuts};

use crate::error::{Error, Failure};
use crate::fastpath::interface::Objection;
use crate::fastpath::steps::{CompileStep, first_error};
use crate::observer::Event;
use crate::request::policy::{NO_FAST_PATHS, VERIFY};

/// The refusal of a fast path that has declined. Any other `outcome` is checked [`if_asked`].
pub(crate) fn objection_to(
    step: &CompileStep,
    outcome: &Outcome,
) -> Result<Option<Objection>, Error> {
    if let Some(skip) = outcome.skip() {
        return Ok(Some(Objection::Refused(skip.to_string())));
    }
    if_asked(step, outcome).map(|()| None)
}

/// Compiles a CUDA source with nvcc alone, if the policy asks for that and the `outcome` is to stand.
/// Any difference from it is an error.
pub(crate) fn if_asked(
    step: &CompileStep,
    Outcome { ran: split, ending, .. }: &Outcome,
) -> Result<(), Error> {
    let is_final = split.succeeded() || matches!(ending, Ending::UsersError);
    let is_cuda = step.compile.compilation.language() == Language::Cuda;
    if !step.request.policy.verifies || !is_cuda || !is_final {
        return Ok(());
    }
    let (context, file) = (step.context, step.compile.unit.file_name());
    let scratch = context.workspace.scratch()?;
    let compilation = &step.compile.compilation;
    let plain = compilation.run(&context.tools, scratch.path(), Shortcuts::default(), &[])?;
    let (differences, agreement) = match (split.succeeded(), plain.succeeded()) {
        (true, true) => {
            let (ours, theirs) = (gpu::functions(&split.product)?, gpu::functions(&plain.product)?);
            let is_foreign = |name: &str| is_foreign(name, step.own_texts());
            let hosts = [gpu::host_side(&split.product)?, gpu::host_side(&plain.product)?];
            let count = ours.keys().filter(|(_, name)| !name.starts_with(gpu::DATA)).count();
            (
                [
                    in_device_code(&ours, &theirs, is_foreign),
                    in_host_code(&hosts, &theirs, is_foreign),
                ]
                .concat(),
                format!("has the device code of a plain compile, in all {count} functions"),
            )
        }
        (false, false) => (Vec::new(), "fails in a plain compile too".into()),
        (true, false) => {
            (vec![format!("the plain compile fails: {}", first_error(&plain))], String::new())
        }
        (false, true) => {
            (vec![format!("only the split fails: {}", first_error(split))], String::new())
        }
    };
    if differences.is_empty() {
        (context.emit)(Event::Detail(format!("{file} {agreement}")));
        return Ok(());
    }
    let problem = format!(
        "{VERIFY}: `{file}` differs from its plain compile\n  {}",
        differences.join("\n  ")
    );
    let hint = Some(format!(
        "this is a fault in Ferrule; set {NO_FAST_PATHS}=1 to build without its fast paths"
    ));
    Err(Error::Failed(Failure { hint, ..Failure::of(problem) }.into()))
}

/// Whether a kernel or a variable is a library's. The user's own files have every part of the names
/// that they declare.
fn is_foreign(name: &str, own_texts: &[Vec<u8>]) -> bool {
    let qualified = name.trim_start_matches("void ").split(['<', '(']).next().unwrap_or_default();
    let mut parts = qualified.split("::").filter(|it| ferrule_cxx::is_identifier(it));
    parts.any(|part| !own_texts.iter().any(|it| it.contains_str(part)))
}

/// The split leaves out a library's constants that the source does not reach.
fn in_device_code(
    ours: &Functions,
    plain: &Functions,
    is_foreign: impl Fn(&str) -> bool,
) -> Vec<String> {
    let changed = ours.iter().filter_map(|(key, code)| match plain.get(key) {
        None => Some((key, "is not in the plain compile")),
        Some(other) => (!code.is_same_as(other)).then_some((key, "has other code")),
    });
    let is_excused = |name: &str| name.strip_prefix(gpu::DATA).is_some_and(&is_foreign);
    let missing = plain.keys().filter(|key| !ours.contains_key(key) && !is_excused(&key.1));
    let all = changed.chain(missing.map(|key| (key, "is missing")));
    all.map(|((architecture, name), what)| format!("`{name}` for {architecture} {what}")).collect()
}

fn in_host_code(
    [ours, plain]: &[HostSide; 2],
    device: &Functions,
    is_foreign: impl Fn(&str) -> bool,
) -> Vec<String> {
    let is_kernel = |name: &str| device.keys().any(|(_, it)| it == name);
    let lost =
        plain.registered.difference(&ours.registered).filter(|it| is_kernel(it) || !is_foreign(it));
    let added = ours.registered.difference(&plain.registered);
    let names = BTreeSet::from_iter(ours.linkage.keys().chain(plain.linkage.keys()));
    // An optimiser may leave out a private or a weak function, but not one that is registered.
    let relinked = names.into_iter().filter(|name| {
        let both = [ours, plain].map(|it| it.linkage.get(*name).copied());
        let matters = both.contains(&Some(Linkage::Strong))
            || is_kernel(name) && plain.registered.contains(*name);
        matters && both[0] != both[1]
    });
    let lost = lost.map(|it| format!("`{it}` is not registered"));
    let added = added.map(|it| format!("`{it}` is not registered in the plain compile"));
    lost.chain(added).chain(relinked.map(|it| format!("`{it}` has another linkage"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(all: &[(&str, u8)]) -> Functions {
        all.iter()
            .map(|(name, code)| (("sm_90".into(), name.to_string()), vec![*code].into()))
            .collect()
    }

    fn is_foreign(name: &str) -> bool {
        super::is_foreign(name, &[b"namespace ops { __device__ int seq; }".into()])
    }

    #[test]
    fn every_kind_of_difference_in_device_code_is_named() {
        let ours = code(&[("same()", 1), ("changed()", 1), ("added()", 1)]);
        let lost = [("void lost<int>()", 1), ("data ops::seq", 1), ("data thrust::seq", 1)];
        let plain = code(&[&[("same()", 1), ("changed()", 2)], &lost[..]].concat());
        assert_eq!(
            in_device_code(&ours, &plain, is_foreign),
            [
                "`added()` for sm_90 is not in the plain compile",
                "`changed()` for sm_90 has other code",
                "`data ops::seq` for sm_90 is missing",
                "`void lost<int>()` for sm_90 is missing",
            ]
        );
    }

    #[test]
    fn every_kind_of_difference_in_host_code_is_named() {
        use Linkage::{Private, Strong, Weak};
        let side = |registered: &[&str], linkage: &[(&str, Linkage)]| HostSide {
            registered: registered.iter().map(|it| it.to_string()).collect(),
            linkage: linkage.iter().map(|(name, it)| (name.to_string(), *it)).collect(),
        };
        let ours = side(&["k()", "more"], &[("k()", Weak), ("inlined()", Weak)]);
        let plain = side(
            &["k()", "plain_c", "ops::seq", "thrust::seq"],
            &[("k()", Private), ("f()", Strong)],
        );
        assert_eq!(
            in_host_code(&[ours, plain], &code(&[("k()", 1), ("plain_c", 1)]), is_foreign),
            [
                "`ops::seq` is not registered",
                "`plain_c` is not registered",
                "`more` is not registered in the plain compile",
                "`f()` has another linkage",
                "`k()` has another linkage",
            ]
        );
    }
}
