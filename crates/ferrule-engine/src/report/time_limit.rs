//! Keeps the time that a build has used of its limit.

use std::time::{Duration, Instant};

use crate::error::Error;
use crate::observer::Event;

pub(crate) struct TimeLimit {
    limit: Duration,
    /// Whether time counts while no step runs. In a batch it does not, or a build would be charged
    /// for those ahead of it.
    counts_waits: bool,
    used: Duration,
    counted_to: Instant,
    running: Vec<String>,
    /// What the build was doing when its time ran out.
    expired_during: Option<String>,
}

impl TimeLimit {
    pub fn new(limit: Duration, counts_waits: bool) -> Self {
        let (used, running, expired_during) = Default::default();
        Self { limit, counts_waits, used, counted_to: Instant::now(), running, expired_during }
    }

    pub fn note(&mut self, event: &Event) {
        self.count();
        match event {
            Event::Started { step } => self.running.push(step.clone()),
            Event::Finished { step } => {
                self.running.iter().position(|it| it == step).map(|it| self.running.remove(it));
            }
            _ => {}
        }
    }

    fn count(&mut self) {
        let since = std::mem::replace(&mut self.counted_to, Instant::now());
        if self.counts_waits || !self.running.is_empty() {
            self.used += self.counted_to - since;
        }
    }

    pub fn has_expired(&mut self) -> bool {
        self.count();
        if self.used >= self.limit {
            self.expired_during.get_or_insert_with(|| self.running.join(" and "));
        }
        self.expired_during.is_some()
    }

    pub fn error(&self) -> Error {
        let steps = self.expired_during.as_ref().filter(|it| !it.is_empty());
        Error::TimedOut(self.limit, steps.map(|it| format!(" while {it}")).unwrap_or_default())
    }
}
