//! What a compiler and its flags must be like for a prelude. These checks run no tool.

use std::collections::HashSet;

use ferrule_toolchain::nvcc_plan::{Chain, Plan, has};
use ferrule_toolchain::{Compilation, Compiler, Language};

use crate::skip::Skip;

/// Whether the source may be compiled behind a prelude that has lost its bodies.
pub fn check_takes_cut(compilation: &Compilation) -> Result<(), Skip> {
    check_flags_before_source(compilation)?;
    if compilation.language() == Language::Cuda {
        return check_nvcc(compilation);
    }
    let compiler = compilation.compiler();
    if !compiler.features().takes_prelude {
        return Err(Skip::NoPrecompiledHeaders(compiler.kind().to_string()));
    }
    compilation.unknown_host_flag().map_or(Ok(()), |flag| Err(Skip::UnknownFlag(flag)))
}

/// Whether an ordinary precompiled header can stand in for the source's first line.
pub fn check_takes_header(compilation: &Compilation) -> Result<(), Skip> {
    let compiler = compilation.compiler();
    if !compiler.features().precompiles_headers {
        return Err(Skip::NoPrecompiledHeaders(compiler.kind().to_string()));
    }
    check_flags_before_source(compilation)
}

/// Whether the source may be preprocessed in a step of its own, and have its headers cut.
pub fn check_takes_header_cut(compilation: &Compilation) -> Result<(), Skip> {
    let compiler = compilation.compiler();
    let breaking = ["-fno-exceptions", "-fno-rtti"].into_iter().find(|it| compilation.mentions(it));
    if compilation.has_warnings_as_errors() {
        Err(Skip::WarningsAreErrors)
    } else if let Some(flag) = breaking {
        Err(Skip::HeadersChanged(format!("`{flag}`")))
    } else if compilation.language() == Language::Cuda {
        check_nvcc(compilation)
    } else if !compiler.features().takes_header_cut {
        Err(Skip::NoPrecompiledHeaders(compiler.kind().to_string()))
    } else {
        compilation.unknown_host_flag().map_or(Ok(()), |flag| Err(Skip::UnknownFlag(flag)))
    }
}

/// Whether Ferrule may run the steps of this CUDA compile in nvcc's place.
pub fn check_nvcc(compilation: &Compilation) -> Result<(), Skip> {
    let compiler = compilation.compiler();
    if !compiler.features().runs_by_steps {
        return Err(Skip::UnknownNvcc(compiler.kind().to_string()));
    }
    if !compiler.is_bare() {
        return Err(Skip::NvccWrapper(compiler.program().display().to_string()));
    }
    let flag = compilation.flag_that_shows_steps();
    flag.map_or(Ok(()), |flag| Err(Skip::ShowsSteps(flag.display().to_string())))
}

pub(crate) fn check_gcc(compiler: &Compiler) -> Result<(), Skip> {
    let skip = || Skip::NotGcc(compiler.kind().to_string());
    compiler.features().preprocesses_with_header.then_some(()).ok_or_else(skip)
}

/// Whether nvcc's front ends may get a cut of the headers.
pub(crate) fn check_splittable(Plan { chains, .. }: &Plan) -> Result<(), Skip> {
    let any_has = |flag: &str| chains.iter().any(|it| has(&it.front_end, flag));
    let architectures = HashSet::<_>::from_iter(chains.iter().map(Chain::architecture));
    if architectures.len() < chains.len() {
        Err(Skip::UnusualSteps("nvcc compiles for one architecture twice".into()))
    } else if any_has("--device-c") {
        Err(Skip::Relocatable)
    } else if any_has("-g") {
        Err(Skip::DeviceDebugging)
    } else if chains.iter().any(Chain::is_strict) {
        Err(Skip::WarningsAreErrors)
    } else if chains.iter().any(|it| !it.is_for_host() && it.ptx().is_none()) {
        Err(Skip::NotPtx)
    } else {
        Ok(())
    }
}

fn check_flags_before_source(compilation: &Compilation) -> Result<(), Skip> {
    if compilation.has_flag_before_source() { Err(Skip::FlagBeforeSource) } else { Ok(()) }
}
