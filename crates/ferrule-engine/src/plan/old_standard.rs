//! Decides when a source is compiled with a newer C++ standard than its flags ask for.
//!
//! That is only when the framework's headers refuse the old one, so a source that could be built is never changed.

use std::path::{Path, PathBuf};

use ferrule_cache::{Digest, Fact, Location, State, os};
use ferrule_prelude::{Command, Opening};
use ferrule_toolchain::{Compilation, Diagnostic, Language, Ran, own_files, standard};

use crate::framework::FRAMEWORK;
use crate::plan::steps::Compile;
use crate::request::Request;
use crate::request::dependency::Dependency;
use crate::request::host::Framework;
use crate::request::policy::STRICT;

/// A standard in a source's flags that is older than the framework needs.
#[derive(Clone, Copy)]
pub(crate) struct OldStandard<'a> {
    workdir: &'a Path,
    framework: &'a Framework,
    pub least: u32,
}

impl<'a> OldStandard<'a> {
    pub fn of(compile: &'a Compile, Request { spec, host, .. }: Request<'a>) -> Option<Self> {
        let is_concerned = spec.uses(Dependency::Framework) && compile.unit.language != Language::C;
        let framework = host.framework.as_ref().filter(|_| is_concerned)?;
        let least =
            framework.least_standard().filter(|it| standard::is_older(&compile.tool.flags, *it))?;
        Some(Self { workdir: &compile.compilation.roots().workdir, framework, least })
    }

    /// Whether the source's first lines show that the headers will refuse it.
    pub fn is_surely_refused(&self, command: Command, opening: &Opening) -> bool {
        command.folder_of(&FRAMEWORK.headers) == self.framework.include_folder()
            && opening.candidates().any(|it| Framework::checks_standard_in(it.header))
    }

    /// Whether a compile has failed in one of the framework's headers.
    pub fn is_refused_in(&self, ran: &Ran) -> bool {
        let is_in_headers = || {
            let file = os::canonical(
                &self.workdir.join(Diagnostic::first_in(&ran.outcome.output)?.file()?),
            )
            .ok()?;
            Some(file.starts_with(os::canonical(&self.framework.include_folder()).ok()?))
        };
        !ran.succeeded() && !ran.outcome.was_killed() && is_in_headers() == Some(true)
    }

    /// The texts of the project's headers that the source may include under either standard. A result with the raised
    /// one depends on those that only the old one reads too, since they caused the refusal.
    pub fn facts_of_own_files(compilation: &Compilation, installed: &[PathBuf]) -> Vec<Fact> {
        let (source, anchors) = (compilation.source(), &compilation.roots().anchors);
        let fact = |(file, text): (PathBuf, Vec<u8>)| {
            let within = |(index, folder)| {
                Some(Location::anchor(index).join(file.strip_prefix(folder).ok()?))
            };
            let location =
                (0..).zip(anchors).find_map(within).unwrap_or_else(|| Location::literal(&file));
            Fact { location, state: State::Content(Digest::of(&text)) }
        };
        own_files(&source, &compilation.folders(), installed)
            .filter(|it| it.0 != source)
            .map(fact)
            .collect()
    }

    pub fn warning(&self) -> String {
        format!(
            "using C++{} for the sources that include {}'s headers, which refuse the older standard in the flags; \
             {STRICT}=1 turns this off",
            self.least, FRAMEWORK.name
        )
    }

    pub fn hint(&self) -> String {
        let (name, least) = (FRAMEWORK.name, self.least);
        format!(
            "this {name}'s headers need -std=c++{least}: change the flags, or unset {STRICT} to have that done"
        )
    }
}
