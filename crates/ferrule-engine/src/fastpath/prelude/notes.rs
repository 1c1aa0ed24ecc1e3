//! What the cache remembers of the builds that wanted a prelude.

use std::time::{Duration, SystemTime};

use ferrule_cache::{Key, Store};
use ferrule_prelude::Recipe;

/// How long after a lasting failure no build orders the same prelude again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct Notes<'a>(pub &'a Recipe, pub &'a Store);

impl Notes<'_> {
    /// Whether this is the first prelude for its language that the cache has been asked for.
    pub fn is_first(&self) -> bool {
        let Self(recipe, store) = self;
        let first =
            Key::builder("first prelude").texts("cuda", recipe.is_cuda.then_some("")).finish();
        let is_first = store.note::<Key>(first).is_none_or(|key| key == recipe.key);
        if is_first {
            store.set_note(first, &recipe.key);
        }
        is_first
    }

    /// Records a try at making the prelude. A failure lasts only if it is the second of its kind in a
    /// row, since a killed compiler or a changing header is gone by the next try.
    pub fn tried(&self, failure: Option<String>) {
        // A prelude that `ferrule warm` makes counts as the first too.
        self.is_first();
        let is_lasting = failure == self.last_failure();
        self.1.set_note(
            self.key("prelude failed"),
            &failure.map(|it| (SystemTime::now(), it, is_lasting)),
        );
        self.1.set_note(self.rounds_key(), &0_f32);
        self.1.set_note(self.key("expected end of a prelude"), &None::<SystemTime>);
        self.1.set_note(self.key("misses of a prelude"), &0_u32);
    }

    /// Why the last try failed, if that was recent.
    pub fn last_failure(&self) -> Option<String> {
        self.recent_failure().map(|it| it.0)
    }

    pub fn has_lasting_failure(&self) -> bool {
        self.recent_failure().is_some_and(|it| it.1)
    }

    fn recent_failure(&self) -> Option<(String, bool)> {
        let (time, error, is_lasting): (SystemTime, _, _) =
            self.1.note::<Option<_>>(self.key("prelude failed"))??;
        time.elapsed().is_ok_and(|age| age < PAUSE_AFTER_FAILURE).then_some((error, is_lasting))
    }

    /// How many rounds of parallel compiles have gone without the prelude, in builds that cannot have it
    /// made in the background.
    pub fn rounds_without(&self) -> f32 {
        self.1.note(self.rounds_key()).unwrap_or_default()
    }

    pub fn add_rounds_without(&self, rounds: f32) {
        self.1.set_note(self.rounds_key(), &(self.rounds_without() + rounds));
    }

    /// Counts a build that has missed the prelude, and gives how many have since it was last tried.
    pub fn add_miss(&self) -> u32 {
        let count = self.1.note(self.key("misses of a prelude")).unwrap_or(0) + 1;
        self.1.set_note(self.key("misses of a prelude"), &count);
        count
    }

    pub fn set_expected_end(&self, seconds: u64) {
        self.1.set_note(
            self.key("expected end of a prelude"),
            &Some(SystemTime::now() + Duration::from_secs(seconds)),
        );
    }

    /// How long the process that is making it is expected to go on.
    pub fn seconds_left(&self) -> Option<u64> {
        let end: SystemTime = self.1.note::<Option<_>>(self.key("expected end of a prelude"))??;
        Some(end.duration_since(SystemTime::now()).unwrap_or_default().as_secs())
    }

    /// How long the last source took that had to go without the prelude. No build waits longer for it.
    pub fn time_without(&self) -> Duration {
        self.1.note(self.key("time without a prelude")).unwrap_or_default()
    }

    pub fn set_time_without(&self, time: Duration) {
        self.1.set_note(self.key("time without a prelude"), &time);
    }

    fn key(&self, purpose: &str) -> Key {
        Key::builder(purpose).digest("prelude", self.0.key.digest()).finish()
    }

    /// Rounds are counted for each folder of the library. pip installs it anew for each build, and a
    /// prelude serves only the folder that it was made from.
    fn rounds_key(&self) -> Key {
        let key = Key::builder("rounds without a prelude").digest("prelude", self.0.key.digest());
        key.text("folder", &self.0.folder).finish()
    }
}
