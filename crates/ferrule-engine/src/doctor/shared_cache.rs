//! The check of the shared cache.

use ferrule_remote::{Failure, REMOTE_CACHE, SharedCache};
use ferrule_sys::{Cancel, Env};

use crate::doctor::checks::{Doctor, Status};
use crate::error::Error;

const SUBJECT: &str = "Shared cache";

impl Doctor<'_> {
    /// `env` is the user's environment, and not the one for trial builds.
    pub fn shared_cache(&mut self, env: &Env) -> Result<(), Error> {
        let cancel = Cancel::default();
        let cache = match SharedCache::from_env(env, &cancel) {
            Ok(Some(cache)) => cache,
            Ok(None) => return Ok(()),
            Err(error) => {
                self.add_error(SUBJECT, Status::Problem, &error.into());
                return Ok(());
            }
        };
        let uses = if cache.is_writable { "read and written" } else { "read" };
        let checked = cache.check(&self.store.workspace()?);
        let (status, detail, fix) = match checked {
            Ok(()) if cache.is_slow() => (
                Status::Note,
                format!("`{cache}` answers so slowly that builds will give it up"),
                Some("raise FERRULE_REMOTE_TIMEOUT".into()),
            ),
            Ok(()) => (Status::Ok, format!("`{cache}` can be {uses}"), None),
            Err(Failure::Absent) => (
                Status::Problem,
                format!("`{cache}` does not exist"),
                Some(format!("create or mount it, or correct {REMOTE_CACHE}")),
            ),
            Err(failure) => (
                Status::Problem,
                format!("`{cache}` cannot be {uses}: {failure}"),
                Some(format!("check {REMOTE_CACHE}, and this machine's credentials")),
            ),
        };
        self.add(SUBJECT, status, detail).fix = fix;
        Ok(())
    }
}
