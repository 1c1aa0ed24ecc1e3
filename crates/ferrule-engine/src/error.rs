use std::io;
use std::path::PathBuf;

use ferrule_cache::Inputs;
use ferrule_toolchain::Diagnostic;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request itself is wrong.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot read a source: {0}")]
    Source(io::Error),
    /// A tool or package is missing or unfit.
    #[error("{problem}")]
    Setup { problem: String, hint: String },
    #[error("{}", .0.diagnostic)]
    Failed(Box<Failure>),
    /// Building is switched off, and there is no result for this reason.
    #[error("FERRULE_NO_BUILD is set, but {0}")]
    NotBuilt(String),
    /// The library was built, but the process cannot load it.
    #[error("{problem}")]
    Load { path: PathBuf, problem: String, hint: Option<String> },
    #[error("cannot use the cache: {0}")]
    Cache(#[from] io::Error),
    #[error("interrupted")]
    Interrupted,
}

/// A compiler or linker said no.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub diagnostic: Diagnostic,
    pub hint: Option<String>,
    pub command: String,
    pub output: String,
    pub(crate) transcript: Transcript,
    pub log: Option<PathBuf>,
    /// Which of the sources was being compiled.
    pub(crate) source: Option<usize>,
    /// What the tool read, if it got far enough to say.
    pub(crate) inputs: Option<Inputs>,
}

/// What the tools of a whole build printed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Transcript {
    pub all: String,
    /// This part is reported only at the end, since another attempt may yet succeed.
    pub of_failures: String,
}

impl Failure {
    pub(crate) fn plain(problem: &str) -> Self {
        let (hint, command, output, transcript, log, source, inputs) = Default::default();
        Self {
            diagnostic: Diagnostic::plain(problem.into()),
            hint,
            command,
            output,
            transcript,
            log,
            source,
            inputs,
        }
    }
}

impl Error {
    pub(crate) fn setup(problem: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Setup { problem: problem.into(), hint: hint.into() }
    }

    pub(crate) fn in_source(mut self, index: usize) -> Self {
        if let Self::Failed(failure) = &mut self {
            failure.source = Some(index);
        }
        self
    }

    pub(crate) fn is_for_lack_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match self {
            Self::Cache(cause) => matches!(cause.kind(), StorageFull | QuotaExceeded),
            Self::Failed(failure) => failure.hint.as_deref() == Some(crate::hint::DISK_FULL),
            _ => false,
        }
    }

    /// As when the cache is deleted in the middle of a build.
    pub(crate) fn is_for_a_vanished_file(&self) -> bool {
        matches!(self, Self::Cache(cause) if cause.kind() == io::ErrorKind::NotFound)
    }

    pub fn hint(&self) -> Option<&str> {
        match self {
            Self::Setup { hint, .. } => Some(hint),
            Self::Failed(failure) => failure.hint.as_deref(),
            Self::NotBuilt(_) => Some(
                "build it where it matches and bring it here with `ferrule cache export` and `import`, or unset FERRULE_NO_BUILD",
            ),
            Self::Load { hint, .. } => hint.as_deref(),
            Self::Cache(_) if self.is_for_lack_of_space() => Some(crate::hint::DISK_FULL),
            Self::Cache(_) => Some("set FERRULE_CACHE_DIR to a writable folder with free space"),
            _ => None,
        }
    }

    /// The message as torch has it: with all the tools' output, unless that `was_printed`.
    pub fn report_as_torch(&self, name: &str, was_printed: bool) -> String {
        let Self::Failed(failure) = self else { return self.report(name) };
        let mut lines = vec![format!("Error building extension '{name}'")];
        // A tool that was killed has said nothing.
        let own_words =
            Some(failure.diagnostic.headline()).filter(|_| failure.output.trim().is_empty());
        let parts: Vec<_> = own_words
            .into_iter()
            .chain(
                Some(failure.transcript.all.trim_end()).filter(|it| !was_printed && !it.is_empty()),
            )
            .collect();
        if !parts.is_empty() {
            lines[0] += &format!(": {}", parts.join("\n"));
        }
        lines.extend(self.hint().map(|hint| format!("hint: {hint}")));
        lines.extend((!was_printed).then(|| format!("command: {}", failure.command)));
        lines.extend(failure.log.iter().map(|log| format!("log: {}", log.display())));
        lines.join("\n")
    }

    /// The whole message. Programs match on its first words, which are the same as torch's.
    pub fn report(&self, name: &str) -> String {
        let subject = if name.is_empty() {
            String::new()
        } else {
            let verb = if matches!(self, Self::Load { .. }) { "loading" } else { "building" };
            format!("Error {verb} extension '{name}': ")
        };
        let mut lines = vec![format!("{subject}{self}")];
        lines.extend(self.hint().map(|hint| format!("hint: {hint}")));
        if let Self::Failed(failure) = self {
            lines.push(format!("command: {}", failure.command));
            lines.extend(failure.log.iter().map(|log| format!("log: {}", log.display())));
        }
        if let Self::Load { path, .. } = self {
            lines.push(format!("library: {}", path.display()));
        }
        lines.join("\n")
    }
}

impl From<ferrule_toolchain::Error> for Error {
    fn from(error: ferrule_toolchain::Error) -> Self {
        use ferrule_toolchain::Error as Cause;
        match error {
            Cause::Setup { problem, hint } => Self::Setup { problem, hint },
            Cause::Invalid(problem) => Self::Invalid(problem),
            Cause::Interrupted => Self::Interrupted,
            Cause::Io(error) => Self::Cache(error),
        }
    }
}
