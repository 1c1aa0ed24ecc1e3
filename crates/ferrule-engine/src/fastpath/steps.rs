//! The two steps that fast paths speed up, and the ways in which each can be run.

use std::path::PathBuf;
use std::sync::OnceLock;

use bstr::ByteSlice;
use ferrule_cache::{Digest, Key};
use ferrule_prelude::{
    Candidate, Command, Ending, HeaderLibrary, Opening, Outcome, Prelude, Recipe, Skip, Support,
};
use ferrule_toolchain::{Diagnostic, Linking, Ran, Symptom, own_sources};

use crate::context::build_context::BuildContext;
use crate::fastpath::interface::{Step, Verdict};
use crate::fastpath::prelude::provider::PreludeProvider;
use crate::fastpath::workers::Workers;
use crate::framework::LIBRARIES;
use crate::plan::old_standard::OldStandard;
use crate::plan::revision::Revision;
use crate::plan::steps::{Compile, Plan};
use crate::report::data::Reason;
use crate::request::Request;

/// The compile of one source.
pub(crate) struct CompileStep<'a> {
    pub request: Request<'a>,
    /// The folders of headers that only a package manager changes.
    pub installed: &'a [PathBuf],
    pub compile: &'a Compile,
    pub context: &'a BuildContext<'a>,
    pub provider: &'a PreludeProvider<'a>,
    pub workers: Option<&'a Workers>,
    pub old_standard: Option<OldStandard<'a>>,
    /// The first reason for which the source has had to go without a prelude.
    pub declined: OnceLock<Skip>,
    pub own_texts: OnceLock<Vec<Vec<u8>>>,
    pub opening: OnceLock<Opening>,
    /// The recipe of the prelude that was sought, if any suits the source.
    pub recipe: OnceLock<Recipe>,
}

#[derive(Default)]
pub(crate) enum CompileAttempt {
    #[default]
    Plain,
    OnWorkers,
    Prelude(Box<Prelude>),
    /// A prelude with no cut.
    Precompiled(Box<Prelude>),
    HeaderCut {
        support: Option<Box<Support>>,
        disables_rare_bodies: bool,
    },
    NvccSteps,
}

impl CompileStep<'_> {
    /// The texts of the source, and of the user's headers that it seems to include.
    pub fn own_texts(&self) -> &[Vec<u8>] {
        let compilation = &self.compile.compilation;
        self.own_texts.get_or_init(|| {
            own_sources(&compilation.source(), &compilation.folders(), self.installed)
        })
    }

    /// Keeps `skip` for the statistics, and gives its form for the report.
    pub fn decline(&self, skip: Skip) -> Reason {
        let reason = Reason::from(&skip);
        self.declined.get_or_init(|| skip);
        reason
    }

    /// A cut could remove what an old standard cannot compile, and so accept a source that the compiler refuses.
    pub fn check_standard(&self) -> Result<(), Reason> {
        self.old_standard.map_or(Ok(()), |it| Err(self.decline(Skip::OldStandard(it.least))))
    }

    pub fn command(&self) -> Command<'_> {
        let Compile { compilation, tool, .. } = self.compile;
        Command {
            is_for_wheel: compilation.is_for_wheel(),
            ..tool.command(
                compilation.language(),
                &compilation.roots().workdir,
                self.request.host,
                self.installed,
            )
        }
    }

    pub fn opening(&self) -> &Opening {
        let source = self.compile.compilation.source();
        self.opening.get_or_init(|| Opening::read(&source, self.command(), LIBRARIES))
    }

    /// The heaviest of the headers worth precompiling that the source opens with.
    pub fn heaviest_header(&self) -> Result<Candidate<'_>, Reason> {
        self.opening().candidates().next().ok_or_else(|| {
            let is_named = |library: &&&HeaderLibrary| {
                let has = |header| self.own_texts().iter().any(|it| it.contains_str(header));
                library.heavy_headers.iter().any(has)
            };
            match LIBRARIES.iter().find(is_named) {
                Some(library) => self.decline(self.opening().obstacle(library)),
                None => {
                    Reason::irrelevant("the source includes no header that is worth precompiling")
                }
            }
        })
    }
}

impl Step for CompileStep<'_> {
    type Attempt = CompileAttempt;
    type Outcome = Outcome;

    fn judge(&self, Outcome { ran, ending, .. }: &Outcome) -> Verdict {
        match verdict_on(ran) {
            Verdict::Failed(_) if matches!(ending, Ending::UsersError) => Verdict::Final,
            // Nothing is cut under an old standard, so such an error is the compiler's own.
            Verdict::Failed(_) if self.old_standard.is_some_and(|it| it.is_refused_in(ran)) => {
                Verdict::Final
            }
            verdict => verdict,
        }
    }

    fn content(&self) -> Option<Key> {
        let texts = self.own_texts().iter().map(|text| Digest::of(text));
        Some(
            Key::builder("compile")
                .text("revision", Revision::Cut.text())
                .digest("subject", self.compile.subject.digest())
                .digests("text", texts)
                .finish(),
        )
    }
}

/// The link of the product.
pub(crate) struct LinkStep<'a> {
    pub request: Request<'a>,
    pub plan: &'a Plan,
}

impl Step for LinkStep<'_> {
    /// The link to run in place of the plan's.
    type Attempt = Option<Linking>;
    type Outcome = Ran;

    fn judge(&self, ran: &Ran) -> Verdict {
        verdict_on(ran)
    }

    /// A link's fallback is not remembered: the linker is chosen before the objects exist, and
    /// falling back costs little.
    fn content(&self) -> Option<Key> {
        None
    }
}

/// The first error of a run that failed.
pub(crate) fn first_error(ran: &Ran) -> String {
    let ending = || format!("it ended with {}", ran.outcome.status);
    Diagnostic::first_in(&ran.outcome.output).map_or_else(ending, |it| it.headline().into())
}

fn verdict_on(ran: &Ran) -> Verdict {
    match ran.symptom() {
        _ if ran.succeeded() => Verdict::Succeeded,
        Some(Symptom::Killed) => Verdict::Final,
        _ => Verdict::Failed(first_error(ran)),
    }
}
