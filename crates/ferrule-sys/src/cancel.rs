//! Stopping work that runs on other threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::error::Error;

/// Stops a build from another thread.
#[derive(Default)]
pub struct Cancel {
    own: Arc<AtomicBool>,
    of_whole: Vec<Arc<AtomicBool>>,
    deadline: Option<Instant>,
}

impl Cancel {
    /// A `Cancel` that counts as requested once `limit` has passed.
    pub fn after(limit: Option<Duration>) -> Self {
        Self { deadline: limit.map(|it| Instant::now() + it), ..Self::default() }
    }

    pub fn request(&self) {
        self.own.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<(), Error> {
        let is_requested =
            self.of_whole.iter().chain([&self.own]).any(|it| it.load(Ordering::Relaxed))
                || self.deadline.is_some_and(|it| Instant::now() >= it);
        if is_requested { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// A `Cancel` for one part of the build. It can be requested alone, and also follows `self`.
    pub fn for_part(&self) -> Self {
        let of_whole = self.of_whole.iter().chain([&self.own]).cloned().collect();
        Self { own: Arc::default(), of_whole, deadline: self.deadline }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_reaches_every_part_below_and_none_above() {
        let whole = Cancel::default();
        let (part, other) = (whole.for_part().for_part(), whole.for_part());
        other.request();
        assert!(whole.check().is_ok() && part.check().is_ok());
        whole.request();
        assert!(part.check().is_err());
    }
}
