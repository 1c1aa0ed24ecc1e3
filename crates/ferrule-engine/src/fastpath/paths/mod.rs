//! The fast paths, one to a file.

pub mod fast_linker;
pub mod header_cut;
pub mod late_naming;
pub mod nvcc_steps;
pub mod precompiled_header;
pub mod prelude;
pub mod remote_workers;
pub mod separate_bindings;

use ferrule_toolchain::Language;

use crate::fastpath::interface::FastPath;
use crate::fastpath::paths::fast_linker::FastLinker;
use crate::fastpath::paths::header_cut::HeaderCut;
use crate::fastpath::paths::late_naming::LateNaming;
use crate::fastpath::paths::nvcc_steps::NvccSteps;
use crate::fastpath::paths::precompiled_header::PrecompiledHeader;
use crate::fastpath::paths::prelude::BehindPrelude;
use crate::fastpath::paths::remote_workers::RemoteWorkers;
use crate::fastpath::paths::separate_bindings::SeparateBindings;
use crate::fastpath::steps::{CompileStep, LinkStep, SourcesStep};

/// The fast paths that change the list of sources, before the plan is made.
pub(crate) fn for_sources<'a>() -> Vec<&'a dyn FastPath<SourcesStep<'a>>> {
    vec![&SeparateBindings]
}

/// The fast paths for a compile. Each sees what those before it chose. If a compile fails only with
/// fast paths, the first that was applied is blamed.
pub(crate) fn for_compiles<'a>() -> Vec<&'a dyn FastPath<CompileStep<'a>>> {
    vec![
        &RemoteWorkers,
        &BehindPrelude(Language::Cuda),
        &BehindPrelude(Language::Cpp),
        &PrecompiledHeader,
        &HeaderCut,
        &NvccSteps,
        &LateNaming,
    ]
}

pub(crate) fn for_links<'a>() -> Vec<&'a dyn FastPath<LinkStep<'a>>> {
    vec![&FastLinker]
}
