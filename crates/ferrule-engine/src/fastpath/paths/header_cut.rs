//! Compiles a source that has no precompiled header with only the declarations that it reaches.

use bstr::ByteSlice;
use ferrule_cache::Key;
use ferrule_prelude::cut::columns;
use ferrule_prelude::{CutHeader, Extent, Opening, Outcome, Skip, check_takes_header_cut};
use ferrule_toolchain::{Language, Ran};

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::fastpath::verify;
use crate::framework::{FRAMEWORK, Tier};
use crate::report::data::{FastPathReport, FastPathStatus, Reason};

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
        if is_cpp && columns::ASKING_WORDS.iter().chain(&["__builtin_LINE"]).any(is_named) {
            return Err(Reason::because(
                "the code may ask the compiler for its own lines or columns",
            ));
        }
        step.check_standard()?;
        check_takes_header_cut(compilation).map_err(|it| Reason::from(&it))?;
        let (tier, is_coming) =
            (tier_of(step), matches!(step.declined.get(), Some(Skip::NotReady(_))));
        // A prelude that is being made brings its support object.
        let find = || step.provider.support(step.command(), tier, !is_coming);
        let support = (!compilation.has_flag_before_source()).then(find).flatten();
        // A fuller support object has the rare bodies.
        let disables_rare_bodies =
            tier == Tier::Common && support.as_ref().is_none_or(|it| it.extent == Extent::Common);
        Ok(CompileAttempt::HeaderCut { support: support.map(Box::new), disables_rare_bodies })
    }

    fn check(&self, step: &CompileStep, outcome: &Outcome) -> Result<Option<Objection>, Error> {
        if outcome.cut.needs_rare_bodies {
            step.context.store.set_note(key_of_rare_calls(step), &true);
        }
        verify::objection_to(step, outcome)
    }
}

/// Has later compiles cut these [`Outcome::doubted_heads`], if the whole source `ran` well with the text that the cut saw.
pub(crate) fn remember_compiled(step: &CompileStep, heads: &[Key], ran: &Ran) {
    // The opening is read before the cut is tried.
    let is_same =
        |it: &Opening| ran.files_read.iter().all(|file| it.read_from.follows_changes_to(file));
    if !heads.is_empty()
        && ran.succeeded()
        && ran.facts.is_ok()
        && step.opening.get().is_some_and(is_same)
    {
        heads.iter().for_each(|it| step.context.store.set_note(*it, &true));
    }
}

/// It stands beside the fast paths of a source that could have one.
pub(crate) fn report_of_cut_header(state: CutHeader) -> Option<FastPathReport> {
    let status = match state {
        CutHeader::Unfit => return None,
        CutHeader::Used => FastPathStatus::Applied,
        CutHeader::Missing => FastPathStatus::Skipped(
            Reason::because("none has been made yet that has all that the source uses")
                .advise("more builds like this one make it in the background"),
        ),
    };
    Some(FastPathReport { name: "cut_header".into(), status })
}

/// A wrong guess costs a second compile, so it is made only once for a file and its flags.
fn tier_of(step: &CompileStep) -> Tier {
    let has_rare_calls = step.context.store.note(key_of_rare_calls(step)) == Some(true);
    Tier::needed_by_cut(step.own_texts()).max(if has_rare_calls {
        Tier::Tensors
    } else {
        Tier::Common
    })
}

fn key_of_rare_calls(step: &CompileStep) -> Key {
    Key::builder("calls rare bodies").digest("source", step.compile.subject.digest()).finish()
}
