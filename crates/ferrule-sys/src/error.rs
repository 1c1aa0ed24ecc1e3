use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A tool is missing or unfit.
    #[error("{problem}")]
    Setup { problem: String, hint: String },
    /// The caller's flags or options make no sense.
    #[error("{0}")]
    Invalid(String),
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
