//! Stopping work that runs on other threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::error::Error;

/// Stops a build from another thread.
#[derive(Default)]
pub struct Cancel {
    is_requested: AtomicBool,
    deadline: Option<Instant>,
}

impl Cancel {
    /// A `Cancel` that counts as requested once `limit` has passed.
    pub fn after(limit: Option<Duration>) -> Self {
        Self { deadline: limit.map(|it| Instant::now() + it), ..Self::default() }
    }

    pub fn request(&self) {
        self.is_requested.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<(), Error> {
        let is_requested = self.is_requested.load(Ordering::Relaxed)
            || self.deadline.is_some_and(|it| Instant::now() >= it);
        if is_requested { Err(Error::Interrupted) } else { Ok(()) }
    }
}
