//! The engine's errors, with their messages and hints.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use ferrule_cache::Inputs;
use ferrule_toolchain::Diagnostic;
use serde::{Deserialize, Serialize};

pub(crate) const DISK_FULL: &str =
    "free some space, or set FERRULE_CACHE_DIR to a folder on another disk";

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
    /// `FERRULE_NO_BUILD` is set, and no cached result fits. Holds the reason for the miss.
    #[error("FERRULE_NO_BUILD is set, but {0}")]
    NotBuilt(String),
    /// The library was built, but the process cannot load it.
    #[error("{problem}")]
    Load { path: PathBuf, problem: String, hint: Option<String> },
    #[error("cannot use the cache: {0}")]
    Cache(#[from] io::Error),
    /// Holds the limit, and the steps that were running.
    #[error("the time limit of {} s ran out{}", .0.as_secs_f64(), .1)]
    TimedOut(Duration, String),
    #[error("interrupted")]
    Interrupted,
}

/// A compile or link that failed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub diagnostic: Diagnostic,
    pub hint: Option<String>,
    pub command: String,
    pub output: String,
    /// The tool's exit status and its exact output, if it failed in this process.
    #[serde(skip)]
    pub(crate) ending: Option<(i32, Vec<u8>)>,
    pub(crate) transcript: Transcript,
    pub(crate) cause: Cause,
    pub log: Option<PathBuf>,
    /// The index of the source that was being compiled.
    pub(crate) source: Option<usize>,
    /// The files that the tool read, if it got far enough to list them.
    pub(crate) inputs: Option<Inputs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    /// The tool rejected its input or its flags, or was killed.
    Tool,
    DiskFull,
}

/// What the tools of a whole build printed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Transcript {
    pub all: String,
    /// The output of the tools that failed. It is shown only when the build ends, since another
    /// attempt may yet succeed.
    pub of_failures: String,
}

impl Failure {
    /// A failure for which no tool was run.
    pub(crate) fn of(problem: String) -> Self {
        let (hint, command, output, transcript, log, source, inputs) = Default::default();
        Self {
            diagnostic: Diagnostic::plain(problem),
            cause: Cause::Tool,
            hint,
            command,
            output,
            ending: None,
            transcript,
            log,
            source,
            inputs,
        }
    }

    /// Applies `change` to all that the tools printed.
    pub(crate) fn rewrite(&mut self, mut change: impl FnMut(&str) -> String) {
        self.diagnostic.rewrite(&mut change);
        for text in [&mut self.output, &mut self.transcript.all, &mut self.transcript.of_failures] {
            *text = change(text);
        }
    }
}

impl Error {
    pub(crate) fn setup(problem: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Setup { problem: problem.into(), hint: hint.into() }
    }

    /// Puts a better hint, if there is one, in the place of a failure's own.
    pub(crate) fn with_hint(mut self, hint: Option<String>) -> Self {
        if let Self::Failed(failure) = &mut self {
            failure.hint = hint.or(failure.hint.take());
        }
        self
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
            Self::Failed(failure) => failure.cause == Cause::DiskFull,
            _ => false,
        }
    }

    pub fn hint(&self) -> Option<&str> {
        match self {
            Self::Setup { hint, .. } => Some(hint),
            Self::Failed(failure) => failure.hint.as_deref(),
            Self::NotBuilt(_) => Some(
                "build it where it matches and bring it here with `ferrule cache export` and `import`, or unset FERRULE_NO_BUILD",
            ),
            Self::Load { hint, .. } => hint.as_deref(),
            Self::TimedOut(..) => Some(
                "raise `timeout` or FERRULE_TIMEOUT. In a new cache, `ferrule warm` shortens the first builds",
            ),
            Self::Cache(_) if self.is_for_lack_of_space() => Some(DISK_FULL),
            Self::Cache(_) => Some("set FERRULE_CACHE_DIR to a writable folder with free space"),
            _ => None,
        }
    }

    /// The full error message. Programs match on its first words, which are the same as in the
    /// framework's own errors.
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

impl From<ferrule_sys::Error> for Error {
    fn from(error: ferrule_sys::Error) -> Self {
        use ferrule_sys::Error as Cause;
        match error {
            Cause::Setup { problem, hint } => Self::Setup { problem, hint },
            Cause::Invalid(problem) => Self::Invalid(problem),
            Cause::TimedOut(limit, program) => {
                Self::TimedOut(limit, format!(" while examining `{}`", program.display()))
            }
            Cause::Interrupted => Self::Interrupted,
            Cause::Io(error) => Self::Cache(error),
        }
    }
}

/// The results of parallel tasks, or else the error of the first one in the list that failed.
pub(crate) fn all_or_first_error<T>(mut results: Vec<Result<T, Error>>) -> Result<Vec<T>, Error> {
    // Sort `Interrupted` last: a task that was cancelled because another failed must not hide that
    // failure.
    results.sort_by_key(|result| matches!(result, Err(Error::Interrupted)));
    results.into_iter().collect()
}
