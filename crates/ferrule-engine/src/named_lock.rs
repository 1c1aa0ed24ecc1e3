//! A lock for work that callers do outside the cache.

use ferrule_cache::{Attempt, Key, Lock};
use ferrule_sys::Env;

use crate::fallback_store;

/// While this is held, no other user of the same cache can take the lock for the same subject.
pub struct NamedLock {
    _lock: Option<Lock>,
}

impl NamedLock {
    /// Takes the lock for `subject`. Returns `None` while someone else holds it.
    pub fn try_take(subject: &str, env: &Env) -> Option<Self> {
        let store = fallback_store::all_stores(env).find(|store| store.create().is_ok());
        match store
            .map(|store| store.try_lock(Key::builder("turn").text("subject", subject).finish()))
        {
            Some(Attempt::HeldBy(_)) => None,
            Some(Attempt::Acquired(lock)) => Some(Self { _lock: Some(lock) }),
            None => Some(Self { _lock: None }),
        }
    }
}
