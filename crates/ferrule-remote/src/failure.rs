//! How a request can fail.

use std::time::Duration;
use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it is not there")]
    Absent,
    #[error("{0}")]
    Status(ErrorResponse),
    #[error("it is larger than the limit of {0} bytes")]
    TooLarge(u64),
    /// The server cannot be reached, so other requests to it would fail too.
    #[error("{0}")]
    Unreachable(String),
    /// A proxy, a certificate, a region or credentials are not usable as they are set.
    #[error("{0}")]
    Setting(String),
    /// The response is not what was asked for.
    #[error("{0}")]
    Wrong(String),
    #[error("{0}")]
    Local(#[from] io::Error),
    #[error("interrupted")]
    Interrupted,
}

/// An HTTP response whose status is not a success.
#[derive(Debug, Default)]
pub struct ErrorResponse {
    pub status: u16,
    pub(crate) retry_after: Option<Duration>,
    /// S3's name for the error, such as `PermanentRedirect`.
    pub(crate) code: Option<String>,
    /// The region that S3 says the bucket is in.
    pub(crate) region: Option<String>,
}

impl Failure {
    /// Whether a retry might succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_)) || matches!(self.status(), Some(408 | 429 | 500..))
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Status(response) = self { Some(response.status) } else { None }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        if let Self::Status(response) = self { response.retry_after } else { None }
    }
}

impl fmt::Display for ErrorResponse {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the server answered {}", self.status)?;
        // Leave out the code of a 403, which gets one hint for all of its codes.
        if let Some(code) = self.code.as_ref().filter(|_| self.status != 403) {
            write!(formatter, " ({code})")?;
        }
        if let Some(wait) = self.retry_after {
            write!(formatter, ", with a Retry-After of {:.0} s", wait.as_secs_f64())?;
        }
        Ok(())
    }
}
