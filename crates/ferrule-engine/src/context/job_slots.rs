//! One count of running steps for all the builds of a process, so that `MAX_JOBS` holds across
//! threads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_sys::jobserver::{self, Token};

/// The count in the low 32 bits, and the id of its process in the high 32, so that a forked child
/// starts again from zero.
static TAKEN: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Slot {
    /// `None` for the process's first job, which its caller has counted.
    token: Option<Token>,
}

impl Slot {
    pub fn try_take(limit: usize) -> Option<Self> {
        let process = u64::from(std::process::id());
        let count = |taken: u64| if taken >> 32 == process { taken as u32 } else { 0 };
        let take = |taken| {
            ((count(taken) as usize) < limit).then(|| process << 32 | u64::from(count(taken) + 1))
        };
        let others = count(TAKEN.fetch_update(Relaxed, Relaxed, take).ok()?);
        let mut slot = Self { token: None };
        if others > 0 {
            slot.token = Some(jobserver::try_take()?);
        }
        Some(slot)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        TAKEN.fetch_sub(1, Relaxed);
    }
}
