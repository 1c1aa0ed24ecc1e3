//! Stopping work that runs on other threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::schedule;

const POLL: Duration = Duration::from_millis(50);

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

    /// Gives `work` a `Cancel` that follows this one, and is also requested once it `gives_up`.
    pub fn unless<T>(
        &self,
        mut gives_up: impl FnMut() -> bool + Send,
        work: impl FnOnce(&Self) -> T,
    ) -> T {
        let (own, (running, end)) = (&Self::default(), mpsc::channel::<()>());
        let watch = move || {
            while end.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                if self.check().is_err() || gives_up() {
                    return own.request();
                }
            }
        };
        let work = move || {
            let _running = running;
            work(own)
        };
        schedule::beside(work, watch).0
    }

    pub fn check(&self) -> Result<(), Error> {
        let is_requested = self.is_requested.load(Ordering::Relaxed)
            || self.deadline.is_some_and(|it| Instant::now() >= it);
        if is_requested { Err(Error::Interrupted) } else { Ok(()) }
    }
}
