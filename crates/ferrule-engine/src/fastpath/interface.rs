//! What a fast path is, and what it needs of the step that it speeds up.

use ferrule_cache::Key;

use crate::error::Error;
use crate::report::data::Reason;

/// A piece of a build that can be run in more than one way.
pub(crate) trait Step {
    /// One way of running the step.
    type Attempt: Clone;
    type Outcome;

    /// The attempt that uses no fast path. `has_failed` says that one with fast paths has just
    /// failed.
    fn plain(&self, has_failed: bool) -> Self::Attempt;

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
    /// The outcome stands, but the step had to do without the fast path.
    Bypassed(String),
    /// The fast path does not suit this content. The step runs again without it.
    Refused(String),
    /// The step runs again without the fast path. If that works, the fast path is to blame.
    Suspected(String),
}

pub(crate) trait FastPath<S: Step>: Sync {
    /// The name in reports. Programs match on it, so it must never change.
    fn name(&self) -> &'static str;

    /// Changes `attempt` to use this fast path, or says why not. It must have no side effects,
    /// since it is also called to preview an attempt.
    fn select(&self, step: &S, attempt: &mut S::Attempt) -> Result<(), Reason>;

    /// Gets what the attempt needs, just before it runs.
    fn prepare(&self, _step: &S, _attempt: &mut S::Attempt) -> Result<(), Reason> {
        Ok(())
    }

    fn check(
        &self,
        _step: &S,
        _attempt: &S::Attempt,
        _outcome: &S::Outcome,
    ) -> Result<Option<Objection>, Error> {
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
