//! Passes a failed build's error to the builds that waited for it, so that they do not each
//! compile.
//!
//! A build that starts after the failure does not get it: failures are never cached.

use ferrule_cache::{Checker, Key, Store};

use crate::error::Failure;
use crate::plan::steps::Plan;

/// The number of failures so far, and the latest one. Unlike a time, a count needs no clocks that
/// agree.
type Note = (u64, Failure);

pub(crate) struct SingleFlight<'a> {
    plan: &'a Plan,
    store: &'a Store,
    key: Key,
    failures_on_arrival: u64,
}

impl<'a> SingleFlight<'a> {
    /// Call this before waiting for the lock.
    pub fn join(plan: &'a Plan, store: &'a Store) -> Self {
        // Add the folders' paths, since a copy of a project has the same plan key but different
        // files.
        let key = plan.roots().into_iter().fold(Key::builder("failure 3"), |key, roots| {
            key.text("workdir", &roots.workdir).texts("anchor", &roots.anchors)
        });
        let key =
            key.texts("programs", &plan.link.roots().programs).digest("plan", plan.key.digest());
        let mut this = Self { plan, store, key: key.finish(), failures_on_arrival: 0 };
        this.failures_on_arrival = this.failures();
        this
    }

    /// The error of a build that ended since [`Self::join`], if building now would give it again.
    pub fn failure_while_waiting(&self) -> Option<Failure> {
        let (count, failure) = self.store.note::<Note>(self.key)?;
        let is_current = match count.checked_sub(self.failures_on_arrival)? {
            0 => false,
            // The one failed build may have begun before an edit that this request must see, so
            // check its inputs.
            1 => {
                let roots = self.plan.compiles.get(failure.source?)?.compilation.roots();
                Checker::new(self.store).check(failure.inputs.as_ref()?, roots).is_ok()
            }
            _ => true,
        };
        is_current.then_some(failure)
    }

    pub fn tell(&self, failure: &Failure) {
        self.store.set_note(self.key, &(self.failures() + 1, failure));
    }

    fn failures(&self) -> u64 {
        self.store.note::<Note>(self.key).map_or(0, |(count, _)| count)
    }
}
