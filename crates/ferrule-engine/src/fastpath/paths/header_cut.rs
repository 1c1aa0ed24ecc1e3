//! Compiles a source that has no precompiled header with only the declarations that it reaches.

use bstr::ByteSlice;
use ferrule_prelude::{Ending, Outcome, check_takes_header_cut};
use ferrule_toolchain::Language;

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::fastpath::verify;
use crate::framework::FRAMEWORK;
use crate::report::data::Reason;

pub(crate) struct HeaderCut;

impl FastPath<CompileStep<'_>> for HeaderCut {
    fn name(&self) -> &'static str {
        "header_cut"
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Reason> {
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
        attempt.check_has_no_prelude()?;
        if attempt.pch.is_some() {
            return Err(Reason::irrelevant("the source is compiled behind a precompiled header"));
        }
        // The preprocessor moves code a little. nvcc compiles its output in any case.
        let is_cpp = compilation.language() == Language::Cpp;
        if is_cpp && ["__builtin_COLUMN", "__builtin_LINE", "source_location"].iter().any(is_named)
        {
            return Err(Reason::because(
                "the code may ask the compiler for its own lines or columns",
            ));
        }
        let checked = attempt.check_is_local().and_then(|()| check_takes_header_cut(compilation));
        checked.map_err(|it| Reason::from(&it))?;
        attempt.cuts_headers = true;
        Ok(())
    }

    fn check(
        &self,
        step: &CompileStep,
        attempt: &CompileAttempt,
        outcome: &Outcome,
    ) -> Result<Option<Objection>, Error> {
        if let Ending::Declined(skip) = &outcome.ending {
            return Ok(Some(Objection::Refused(skip.to_string())));
        }
        verify::if_asked(step, attempt, outcome).map(|()| None)
    }
}
