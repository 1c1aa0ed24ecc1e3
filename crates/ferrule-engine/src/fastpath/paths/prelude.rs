//! Compiles a source behind a prelude: the framework's header, precompiled without the bodies of
//! its inline functions. A CUDA source is also split, so that nvcc sees only its device code.

use std::sync::Arc;

use ferrule_cxx::includes;
use ferrule_toolchain::{Language, Ran};

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::paths::nvcc_steps;
use crate::fastpath::pch::pch_spec;
use crate::fastpath::pch::prelude_spec::PreludeSpec;
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::fastpath::verify;
use crate::framework::FRAMEWORK;
use crate::plan::steps::Compile;
use crate::report::data::Skip;

/// Headers, besides the framework's and the C++ library's, that mean the same before the prelude's
/// header as after it.
const INDEPENDENT_HEADERS: &[&str] = &[
    "cuda.h",
    "cuda_runtime.h",
    "cuda_runtime_api.h",
    "cuda_fp16.h",
    "cuda_bf16.h",
    "cublas_v2.h",
    "device_launch_parameters.h",
    "assert.h",
    "float.h",
    "limits.h",
    "math.h",
    "stdint.h",
    "stdio.h",
    "stdlib.h",
    "string.h",
];

/// The fast path for the sources in one language.
pub(crate) struct BehindPrelude(pub Language);

impl FastPath<CompileStep<'_>> for BehindPrelude {
    fn name(&self) -> &'static str {
        if self.0 == Language::Cuda { "cuda_split" } else { "prelude" }
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Skip> {
        let compilation = &step.compile.compilation;
        let is_cuda = |it: &Compile| it.compilation.language() == Language::Cuda;
        if compilation.language() != self.0 || !step.plan.compiles.iter().any(is_cuda) {
            return Err(Skip::irrelevant(match self.0 {
                Language::Cuda => "it is for CUDA sources",
                _ => "it is for the C++ sources of a CUDA extension",
            }));
        }
        if step.framework().is_none() || step.request.spec.package.is_some() {
            return Err(Skip::irrelevant(format!(
                "it is for sources that use {}, outside a `setup.py`",
                FRAMEWORK.name
            )));
        }
        if self.0 == Language::Cuda {
            nvcc_steps::check_usable(compilation, attempt)?;
            if compilation.has_flag_before_source() {
                return Err(pch_spec::flag_before_source());
            }
        } else if attempt.is_on_workers {
            return Err(Skip::because("the source is compiled on another machine"));
        } else {
            pch_spec::check_usable(compilation)?;
        }
        let header = step.own_texts().first().and_then(|text| leading_header(text));
        attempt.prelude_header = Some(header.ok_or_else(|| {
            Skip::because(format!(
                "the source does not start with one of {}'s main headers",
                FRAMEWORK.name
            ))
            .advise(format!("make `#include <{}>` its first line", FRAMEWORK.main_header))
        })?);
        Ok(())
    }

    fn prepare(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Skip> {
        let (Some(header), Some(framework)) = (attempt.prelude_header.take(), step.framework())
        else {
            return Ok(());
        };
        let Compile { compilation, tool, .. } = step.compile;
        let spec = PreludeSpec::new(
            header,
            self.0,
            tool,
            framework,
            &compilation.roots().workdir,
            step.context,
        )?;
        let found = step.pch_provider.get_prelude(&spec, &step.plan.installed);
        // Leave the header set while the prelude is on its way, so that no other form of it is made.
        attempt.prelude_header =
            Some(header).filter(|_| spec.last_failure(step.context.store).is_none());
        attempt.prelude = Some(Arc::new(found?));
        Ok(())
    }

    fn check(
        &self,
        step: &CompileStep,
        _: &CompileAttempt,
        ran: &Ran,
    ) -> Result<Option<Objection>, Error> {
        if self.0 == Language::Cuda && step.request.policy.verifies && ran.succeeded() {
            verify::against_plain_build(step, &ran.product)?;
        }
        Ok(ran.prelude_refusal.clone().map(Objection::Refused))
    }
}

/// The heaviest of the framework's headers among those that the text starts by including.
fn leading_header(text: &[u8]) -> Option<&'static str> {
    let is_independent = |name: &&str| {
        !name.contains(['.', '/'])
            || INDEPENDENT_HEADERS.contains(name)
            || FRAMEWORK.header_prefixes.iter().any(|it| name.starts_with(it))
    };
    let leading = Vec::from_iter(includes::leading(text).take_while(is_independent));
    FRAMEWORK.heavy_headers.iter().copied().find(|header| leading.contains(header))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_independent_headers_may_come_before_the_heavy_one() {
        let (main, light) = (FRAMEWORK.main_header, FRAMEWORK.heavy_headers[5]);
        let header =
            |before: &str| leading_header(format!("{before}\n#include <{main}>\n").as_bytes());
        assert_eq!(header("// a kernel\n#include <vector>\n#include <cuda.h>"), Some(main));
        assert_eq!(header(&format!("#include <{light}>")), Some(main));
        assert_eq!(header(&format!("#include <{light}>\n#define A 1")), Some(light));
        for before in ["#define NDEBUG", "#include \"own.h\"", "#include <own.h>", "int a;"] {
            assert_eq!(header(before), None, "{before}");
        }
    }
}
