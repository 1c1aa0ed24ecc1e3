//! Compiles a source that has no precompiled header with only the declarations that it reaches.

use bstr::ByteSlice;
use ferrule_prelude::{Outcome, Skip, check_takes_header_cut};
use ferrule_toolchain::Language;

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::fastpath::verify;
use crate::framework::{FRAMEWORK, Tier};
use crate::report::data::Reason;

pub(crate) struct HeaderCut;

impl FastPath<CompileStep<'_>> for HeaderCut {
    fn name(&self) -> &'static str {
        "header_cut"
    }

    fn attempt(&self, step: &CompileStep) -> Result<CompileAttempt, Reason> {
        let compilation = &step.compile.compilation;
        let is_named = |header| step.own_texts().iter().any(|it| it.contains_str(header));
        if !matches!(compilation.input_language(), "c++" | "cuda")
            || !FRAMEWORK.headers.header_prefixes.iter().any(is_named)
        {
            let name = FRAMEWORK.name;
            return Err(Reason::irrelevant(format!(
                "it is for C++ and CUDA with {name}'s headers"
            )));
        }
        // The preprocessor moves code a little. nvcc compiles its output in any case.
        let is_cpp = compilation.language() == Language::Cpp;
        if is_cpp && ["__builtin_COLUMN", "__builtin_LINE", "source_location"].iter().any(is_named)
        {
            return Err(Reason::because(
                "the code may ask the compiler for its own lines or columns",
            ));
        }
        step.check_standard()?;
        check_takes_header_cut(compilation).map_err(|it| Reason::from(&it))?;
        let (tier, is_coming) = (
            Tier::needed_by_all(step.own_texts()),
            matches!(step.declined.get(), Some(Skip::NotReady(_))),
        );
        // A prelude that is being made brings its support object.
        let find = || step.provider.support(step.command(), tier, !is_coming);
        Ok(CompileAttempt::HeaderCut((!compilation.has_flag_before_source()).then(find).flatten()))
    }

    fn check(&self, step: &CompileStep, outcome: &Outcome) -> Result<Option<Objection>, Error> {
        verify::objection_to(step, outcome)
    }
}
