//! One count of running steps for all the builds of a process, so that `MAX_JOBS` holds across
//! threads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The count in the low 32 bits, and the id of its process in the high 32, so that a forked child
/// starts again from zero.
static TAKEN: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Slot(());

impl Slot {
    pub fn try_take(limit: usize) -> Option<Self> {
        let process = u64::from(std::process::id());
        let take = |taken: u64| {
            let count = if taken >> 32 == process { taken as u32 } else { 0 };
            ((count as usize) < limit).then(|| process << 32 | u64::from(count + 1))
        };
        TAKEN.fetch_update(Relaxed, Relaxed, take).ok().map(|_| Self(()))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        TAKEN.fetch_sub(1, Relaxed);
    }
}
