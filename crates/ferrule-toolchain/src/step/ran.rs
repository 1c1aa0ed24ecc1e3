//! How a compile or a link ended.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;

use ferrule_cache::{Fact, Uncacheable};
use ferrule_sys::Outcome;

use crate::step::full_disk;

/// The result of a compile or link that finished, whether or not it succeeded.
pub struct Ran {
    pub argv: Vec<OsString>,
    pub outcome: Outcome,
    /// The output file, in the scratch folder.
    pub product: PathBuf,
    /// All that the outcome depends on besides its key.
    pub facts: Result<BTreeSet<Fact>, Uncacheable>,
    /// The source and the headers, if it was a compile that listed them. A relative path starts at the
    /// working folder.
    pub files_read: Vec<PathBuf>,
    /// Whether the compiler wrote files beside the object, although no known flag asks for that.
    pub has_other_files: bool,
    /// The symptom that the step itself found in its output, which counts only if it failed.
    pub(crate) own_symptom: Option<Symptom>,
    /// Whether those files are in the step's folder, and another run would put them in place.
    pub(crate) needs_workdir: bool,
    /// Whether the tool failed, and a full disk is the likely cause.
    pub(crate) lacks_space: bool,
}

/// What a compile's tools gave, before its inputs are recorded.
pub struct Compiled {
    pub outcome: Outcome,
    /// The files that the tools say they read.
    pub(crate) listed: Option<Vec<PathBuf>>,
}

impl Compiled {
    pub fn new(outcome: Outcome, listed: Option<Vec<PathBuf>>) -> Self {
        Self { outcome, listed }
    }

    /// For tools that were given up, and have made no product.
    pub fn abandoned() -> Self {
        Self::new(Outcome { status: ExitStatus::default(), output: Vec::new() }, None)
    }
}

impl AsRef<Self> for Ran {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// A problem with a run that a retry might avoid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// The tool got SIGKILL, nearly always for lack of memory.
    Killed,
    DiskFull,
    /// A hard link to an input was made or removed, which looks like an edit.
    InputRelinked,
    /// `#include __FILE__` needs the folders that were left out of that macro.
    NeedsRealPaths,
    /// The compiler wrote other files into the step's folder, which will be deleted.
    OtherFiles,
    /// The linker is older than `--dependency-file`.
    NoLinkerDepfile,
    /// The linker failed while it traced its files, and errors are hard to pick out of a trace.
    TracedLinkFailed,
}

impl Ran {
    pub(crate) fn new(
        argv: Vec<OsString>,
        outcome: Outcome,
        product: PathBuf,
        facts: Result<BTreeSet<Fact>, Uncacheable>,
    ) -> Self {
        let (files_read, own_symptom) = Default::default();
        let lacks_space = !outcome.status.success()
            && product.parent().is_some_and(|it| full_disk::has_caused(&outcome.output, it));
        Self {
            lacks_space,
            needs_workdir: false,
            has_other_files: false,
            argv,
            outcome,
            product,
            facts,
            files_read,
            own_symptom,
        }
    }

    pub fn symptom(&self) -> Option<Symptom> {
        if self.outcome.was_killed() {
            return Some(Symptom::Killed);
        }
        if self.succeeded() && self.needs_workdir {
            return Some(Symptom::OtherFiles);
        }
        if self.succeeded() {
            return self
                .facts
                .as_ref()
                .is_err_and(|it| it.is_worth_a_rerun)
                .then_some(Symptom::InputRelinked);
        }
        self.own_symptom.or(self.lacks_space.then_some(Symptom::DiskFull))
    }

    pub fn succeeded(&self) -> bool {
        self.outcome.status.success() && self.product.is_file()
    }
}
