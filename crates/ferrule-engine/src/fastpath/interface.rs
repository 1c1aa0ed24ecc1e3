//! What a fast path is, and what it needs of the step that it speeds up.

use ferrule_cache::Key;

use crate::error::Error;
use crate::report::data::Reason;

/// A piece of a build that can be run in more than one way.
pub(crate) trait Step {
    /// One way of running the step. The default uses no fast path.
    type Attempt: Default;
    type Outcome;

    fn judge(&self, outcome: &Self::Outcome) -> Verdict;

    /// A key for the text and the flags that the step works on. A fallback is remembered under it,
    /// so any edit gives the fast path a new chance. With `None`, nothing is remembered.
    fn content(&self) -> Option<Key>;
}

pub(crate) enum Verdict {
    Succeeded,
    /// The step failed with this error, for which a fast path may be to blame.
    Failed(String),
    /// The step failed, and this runner must not try it again without fast paths.
    Final,
}

/// A fast path's objection to an outcome. Each variant holds the reason.
pub(crate) enum Objection {
    /// The fast path does not suit this content. The step runs again without it.
    Refused(String),
    /// The step runs again without the fast path. If that works, the fast path is to blame.
    Suspected(String),
}

pub(crate) trait FastPath<S: Step>: Sync {
    /// The name in reports. Programs match on it, so it must never change.
    fn name(&self) -> &'static str;

    /// The attempt that uses this fast path, or why there is none.
    fn attempt(&self, step: &S) -> Result<S::Attempt, Reason>;

    fn check(&self, _step: &S, _outcome: &S::Outcome) -> Result<Option<Objection>, Error> {
        Ok(None)
    }

    /// Called when `attempt` failed for `reason`, and the step then worked without this fast path.
    fn on_blame(&self, _step: &S, _attempt: &S::Attempt, _reason: &str) {}

    /// Whether the user turns this fast path on by a setting of its own. If so,
    /// `FERRULE_NO_FAST_PATHS` leaves it on, and its failures are not remembered, since the source
    /// does not cause them.
    fn is_opt_in(&self) -> bool {
        false
    }
}
