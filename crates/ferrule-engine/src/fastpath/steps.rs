//! The three steps that fast paths speed up, and the ways in which each can be run.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;
use ferrule_cache::{Digest, Key};
use ferrule_prelude::{
    Candidate, Command, Ending, HeaderLibrary, Opening, Outcome, Prelude, Recipe, Skip,
};
use ferrule_toolchain::{Compilation, Diagnostic, Linking, Ran, Symptom, own_sources};

use crate::context::build_context::BuildContext;
use crate::error::Error;
use crate::fastpath::interface::{Step, Verdict};
use crate::fastpath::prelude::provider::PreludeProvider;
use crate::fastpath::workers::Workers;
use crate::framework::LIBRARIES;
use crate::lookup::local::Stored;
use crate::plan::revision::Revision;
use crate::plan::steps::{Compile, Plan};
use crate::report::data::Reason;
use crate::request::Request;
use crate::request::dependency::Dependency;
use crate::request::host::Framework;
use crate::request::spec::{Source, Spec};

/// A whole build, seen as a step whose fast paths may change the list of sources.
pub(crate) struct SourcesStep<'a>(pub Request<'a>);

#[derive(Clone, Default)]
pub(crate) struct SourcesAttempt {
    /// The two sources that replace the first one when it is split: its code, and then its
    /// bindings.
    pub halves: Option<[Source; 2]>,
    /// Whether the first source has already failed with its fast paths, and so is compiled without
    /// them.
    pub has_failed: bool,
}

impl SourcesAttempt {
    pub fn sources<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = &'a Source> {
        self.halves
            .iter()
            .flatten()
            .chain(spec.sources.iter().skip(usize::from(self.halves.is_some())))
    }

    /// Whether the source at `index` is one of the halves.
    pub fn is_half(&self, index: usize) -> bool {
        self.halves.as_ref().is_some_and(|halves| index < halves.len())
    }
}

/// What a build gives: a library in a store, with what its loader needs.
pub(crate) struct BuiltLibrary {
    pub stored: Stored,
    /// Whether nothing had to be compiled or linked.
    pub was_cached: bool,
    pub dll_folders: Vec<PathBuf>,
}

impl Step for SourcesStep<'_> {
    type Attempt = SourcesAttempt;
    type Outcome = Result<BuiltLibrary, Error>;

    fn plain(&self, has_failed: bool) -> SourcesAttempt {
        SourcesAttempt { halves: None, has_failed }
    }

    fn judge(&self, outcome: &Self::Outcome) -> Verdict {
        match outcome {
            Ok(_) => Verdict::Succeeded,
            // The split may be at fault if a half failed (index 0 or 1), or if the link did (no
            // index).
            Err(Error::Failed(failure)) if failure.source.is_none_or(|index| index < 2) => {
                Verdict::Failed(failure.diagnostic.headline().into())
            }
            Err(_) => Verdict::Final,
        }
    }

    fn content(&self) -> Option<Key> {
        let spec = self.0.spec;
        let Source::Text { text, .. } = spec.sources.first()? else { return None };
        Some(Key::builder("sources").bytes("text", text).texts("word", &spec.cflags).finish())
    }
}

/// The compile of one source.
pub(crate) struct CompileStep<'a> {
    pub request: Request<'a>,
    /// The folders of headers that only a package manager changes.
    pub installed: &'a [PathBuf],
    pub compile: &'a Compile,
    pub context: &'a BuildContext<'a>,
    pub provider: &'a PreludeProvider<'a>,
    pub workers: Option<&'a Workers>,
    /// Whether this is one half of a split source. If a half fails, the whole source is compiled in
    /// its place.
    pub is_half: bool,
    /// The first reason for which the source has had to go without a prelude.
    pub declined: OnceLock<Skip>,
    pub own_texts: OnceLock<Vec<Vec<u8>>>,
    pub opening: OnceLock<Opening>,
    pub prelude: OnceLock<PreludeSearch>,
    pub pch: OnceLock<Result<Arc<Prelude>, Skip>>,
}

pub(crate) struct PreludeSearch {
    /// The prelude that was sought, if any suits the source.
    pub recipe: Option<Recipe>,
    pub found: Result<Arc<Prelude>, Skip>,
}

#[derive(Clone, Default)]
pub(crate) struct CompileAttempt {
    pub is_on_workers: bool,
    pub prelude: Option<Arc<Prelude>>,
    pub pch: Option<Arc<Prelude>>,
    pub cuts_headers: bool,
    pub by_steps: bool,
    /// The compilation with a placeholder for the extension's name.
    pub unnamed: Option<Compilation>,
}

impl CompileAttempt {
    /// For the fast paths that a prelude makes needless.
    pub fn check_has_no_prelude(&self) -> Result<(), Reason> {
        self.prelude
            .as_ref()
            .map_or(Ok(()), |_| Err(Reason::irrelevant("the source is compiled behind a prelude")))
    }

    pub fn check_is_local(&self) -> Result<(), Skip> {
        if self.is_on_workers { Err(Skip::OnWorkers) } else { Ok(()) }
    }

    pub fn is_plain(&self) -> bool {
        !self.is_on_workers
            && !self.cuts_headers
            && self.prelude.is_none()
            && self.pch.is_none()
            && !self.by_steps
            && self.unnamed.is_none()
    }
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

    /// The framework, if the extension is built against it.
    pub fn framework(&self) -> Option<&Framework> {
        self.request
            .host
            .framework
            .as_ref()
            .filter(|_| self.request.spec.uses(Dependency::Framework))
    }
}

impl Step for CompileStep<'_> {
    type Attempt = CompileAttempt;
    type Outcome = Outcome;

    fn plain(&self, _: bool) -> CompileAttempt {
        CompileAttempt::default()
    }

    fn judge(&self, Outcome { ran, ending }: &Outcome) -> Verdict {
        match verdict_on(ran) {
            Verdict::Failed(_) if self.is_half || matches!(ending, Ending::UsersError) => {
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

    fn plain(&self, _: bool) -> Option<Linking> {
        None
    }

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
