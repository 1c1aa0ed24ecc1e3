//! Leaves out the parts of the framework's main header that a source has no use for.
//!
//! Most of a compile's time goes on templates that those parts instantiate, precompiled or not. The
//! words in a source only suggest what it needs. So each compile compares its lean headers with the
//! whole ones, and a source that the difference could affect is compiled with the whole ones.

use bstr::ByteSlice;
use ferrule_prelude::Outcome;

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::framework::{FRAMEWORK, Tier, mark_of_whole_headers};
use crate::observer::Event;
use crate::report::data::Reason;

pub(crate) const NAME: &str = "lean_headers";

pub(crate) struct LeanHeaders;

impl FastPath<CompileStep<'_>> for LeanHeaders {
    fn name(&self) -> &'static str {
        NAME
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Reason> {
        let (compilation, header) = (&step.compile.compilation, FRAMEWORK.main_header);
        let framework = step.framework().ok_or_else(|| {
            Reason::irrelevant(format!("it is for sources that use {}", FRAMEWORK.name))
        })?;
        attempt.check_has_no_prelude()?;
        let texts = step.own_texts();
        if !texts.iter().any(|text| FRAMEWORK.umbrella_marks.iter().any(|it| text.contains_str(it)))
        {
            return Err(Reason::irrelevant(format!("the source does not include <{header}>")));
        }
        if !matches!(compilation.input_language(), "c++" | "cuda") {
            return Err(Reason::because("it is for C++ and CUDA alone"));
        }
        if !compilation.compiler().features().takes_overlay {
            let skip = Reason::because(format!(
                "it cannot be checked with {}",
                compilation.compiler().kind()
            ));
            return Err(skip.advise("set CXX to g++ or clang++"));
        }
        let blocker = FRAMEWORK.lean_headers_blocker;
        if compilation.mentions(blocker) || texts.iter().any(|text| text.contains_str(blocker)) {
            return Err(Reason::because(format!("{blocker} changes what the headers hold")));
        }
        if let Some(mark) = texts.iter().find_map(|text| mark_of_whole_headers(text)) {
            let skip = Reason::because(format!(
                "the source or one of its headers has `{mark}`, which needs the whole of <{header}>"
            ));
            return Err(skip.advise("move that code to a source of its own"));
        }
        let overlay = Tier::needed_by_all(texts).overlay(framework, &compilation.folders());
        let unusual = || {
            Reason::because(format!(
                "{}'s headers are not laid out as expected, or an include folder replaces one",
                FRAMEWORK.name
            ))
        };
        attempt.overlay = Some(overlay.ok_or_else(unusual)?.into());
        Ok(())
    }

    fn check(
        &self,
        step: &CompileStep,
        _: &CompileAttempt,
        Outcome { ran, .. }: &Outcome,
    ) -> Result<Option<Objection>, Error> {
        let Some(loss) = &ran.overlay_refusal else { return Ok(None) };
        let file = step.compile.unit.file_name();
        (step.context.emit)(Event::Detail(format!("{file} cannot have the lean headers: {loss}")));
        Ok(Some(Objection::Refused(loss.clone())))
    }
}
