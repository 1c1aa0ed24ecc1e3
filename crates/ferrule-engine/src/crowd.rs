//! Gives a failed build's error to those who waited for it, so that they do not each compile.
//!
//! Nobody who comes later gets it: a failure is never a result.

use ferrule_cache::{Attempt, Checker, Key, Lock, Store};

use crate::plan::Plan;
use crate::{Env, Failure, refuge};

/// The latest failure, after the count of all so far. Counts need no clocks that agree.
type Note = (u64, Failure);

pub(crate) struct Crowd<'a> {
    plan: &'a Plan,
    store: &'a Store,
    key: Key,
    failures_on_arrival: u64,
}

impl<'a> Crowd<'a> {
    /// Call this before waiting for the lock.
    pub fn join(plan: &'a Plan, store: &'a Store) -> Self {
        // A copy of a project has the same key, but other files.
        let key = plan.roots().into_iter().fold(Key::builder("failure 2"), |key, roots| {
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
            // That build may have begun before an edit that this request must see.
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

/// Keeps others who share the cache from the same work outside it.
pub struct Turn {
    _lock: Option<Lock>,
}

impl Turn {
    /// `None` while someone else has it.
    pub fn try_take(subject: &str, env: &Env) -> Option<Self> {
        let store = refuge::all_stores(env).find(|store| store.create().is_ok());
        match store
            .map(|store| store.try_lock(Key::builder("turn").text("subject", subject).finish()))
        {
            Some(Attempt::HeldBy(_)) => None,
            Some(Attempt::Acquired(lock)) => Some(Self { _lock: Some(lock) }),
            None => Some(Self { _lock: None }),
        }
    }
}
