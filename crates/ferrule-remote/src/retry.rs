//! Repeats failed requests, and waits as long as a server's `Retry-After` asks, within a budget.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ferrule_sys::{Cancel, lock};

use crate::Failure;

const ATTEMPTS: u32 = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The retry state of one server. Its requests share it, so that all of them obey a `Retry-After`
/// and the wait is counted once.
pub struct Retries<'a> {
    schedule: Mutex<Schedule>,
    cancel: &'a Cancel,
}

struct Schedule {
    not_before: Instant,
    /// The waiting time that is left, or `None` once the server has asked for more than that.
    budget: Option<Duration>,
}

impl<'a> Retries<'a> {
    /// `budget` limits the sum of all the waits that the server asks for.
    pub fn new(budget: Duration, cancel: &'a Cancel) -> Self {
        let schedule = Schedule { not_before: Instant::now(), budget: Some(budget) };
        Self { schedule: schedule.into(), cancel }
    }

    pub(crate) fn is_over_budget(&self) -> bool {
        lock(&self.schedule).budget.is_none()
    }

    /// Runs `request`, and retries it after a transient failure.
    ///
    /// Without a `Retry-After`, `pause` decides. It is given the number of attempts and how long
    /// the last one took, and returns the time to wait, or `None` to give up.
    pub fn run<T>(
        &self,
        pause: impl Fn(u32, Duration) -> Option<Duration>,
        mut request: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (mut attempts, mut not_before) = (0, Instant::now());
        loop {
            while Instant::now() < not_before.max(lock(&self.schedule).not_before) {
                self.cancel.check().map_err(|_| Failure::Interrupted)?;
                std::thread::sleep(POLL_INTERVAL);
            }
            let started = Instant::now();
            attempts += 1;
            let failure = match request() {
                Err(failure) if failure.is_transient() => failure,
                result => return result,
            };
            let wait = match failure.retry_after() {
                Some(wait) => self.postpone(wait).then_some(wait),
                None => pause(attempts, started.elapsed()),
            };
            not_before = Instant::now() + wait.filter(|_| attempts < ATTEMPTS).ok_or(failure)?;
        }
    }

    /// Holds back every request, and tells whether the budget allows that.
    fn postpone(&self, wait: Duration) -> bool {
        let mut schedule = lock(&self.schedule);
        let now = Instant::now();
        let extra = wait.saturating_sub(schedule.not_before.saturating_duration_since(now));
        schedule.budget = schedule.budget.and_then(|budget| budget.checked_sub(extra));
        if schedule.budget.is_some() {
            schedule.not_before = schedule.not_before.max(now + wait);
        }
        schedule.budget.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_that_overlap_are_counted_once() {
        let (cancel, hour) = (Cancel::default(), Duration::from_secs(3600));
        let retries = Retries::new(hour * 3, &cancel);
        assert!((0..8).all(|_| retries.postpone(hour * 2)) && !retries.is_over_budget());
        assert!(!retries.postpone(Duration::MAX) && retries.is_over_budget());
    }
}
