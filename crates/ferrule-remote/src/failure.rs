//! How a request can fail.

use std::time::Duration;
use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it is not there")]
    Absent,
    #[error("{0}")]
    Status(Refusal),
    #[error("it is larger than the limit of {0} bytes")]
    TooLarge(u64),
    /// Other requests to the same place would fare no better.
    #[error("{0}")]
    Unreachable(String),
    /// A proxy, a certificate, a region or credentials are not usable as they are set.
    #[error("{0}")]
    Setting(String),
    /// What came is not what was asked for.
    #[error("{0}")]
    Wrong(String),
    #[error("{0}")]
    Local(io::Error),
    #[error("interrupted")]
    Interrupted,
}

/// An answer with a status that is no success.
#[derive(Debug, Default)]
pub struct Refusal {
    pub status: u16,
    pub(crate) retry_after: Option<Duration>,
    /// S3's name for the error, such as `PermanentRedirect`.
    pub(crate) code: Option<String>,
    /// The region that S3 says the bucket is in.
    pub(crate) region: Option<String>,
}

impl Failure {
    /// Whether another try might go differently.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_)) || matches!(self.status(), Some(408 | 429 | 500..))
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Status(refusal) = self { Some(refusal.status) } else { None }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        if let Self::Status(refusal) = self { refusal.retry_after } else { None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the server answered {}", self.status)?;
        // A 403 gets a hint that covers all of its codes.
        if let Some(code) = self.code.as_ref().filter(|_| self.status != 403) {
            write!(formatter, " ({code})")?;
        }
        if let Some(wait) = self.retry_after {
            write!(formatter, ", with a Retry-After of {:.0} s", wait.as_secs_f64())?;
        }
        Ok(())
    }
}
