use std::io;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A tool is missing or unfit.
    #[error("{problem}")]
    Setup { problem: String, hint: String },
    /// The caller's flags or options make no sense.
    #[error("{0}")]
    Invalid(String),
    /// Holds the limit, and the program that was being examined.
    #[error("`{}` did not answer in time", .1.display())]
    TimedOut(Duration, PathBuf),
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn setup(problem: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Setup { problem: problem.into(), hint: hint.into() }
    }
}
