//! The fast paths, one to a file.

pub mod fast_linker;
pub mod header_cut;
pub mod nvcc_steps;
pub mod precompiled_header;
pub mod prelude;
pub mod remote_workers;

use ferrule_toolchain::Language;

use crate::fastpath::interface::FastPath;
use crate::fastpath::paths::fast_linker::FastLinker;
use crate::fastpath::paths::header_cut::HeaderCut;
use crate::fastpath::paths::nvcc_steps::NvccSteps;
use crate::fastpath::paths::precompiled_header::PrecompiledHeader;
use crate::fastpath::paths::prelude::BehindPrelude;
use crate::fastpath::paths::remote_workers::RemoteWorkers;
use crate::fastpath::steps::{CompileStep, LinkStep};

/// The fast paths for a compile, the best first.
pub(crate) fn for_compiles<'a>() -> Vec<&'a dyn FastPath<CompileStep<'a>>> {
    vec![
        &RemoteWorkers,
        &BehindPrelude(Language::Cuda),
        &BehindPrelude(Language::Cpp),
        &PrecompiledHeader,
        &HeaderCut,
        &NvccSteps,
    ]
}

pub(crate) fn for_links<'a>() -> Vec<&'a dyn FastPath<LinkStep<'a>>> {
    vec![&FastLinker]
}
