//! What the cache remembers of the builds that wanted a prelude.

use std::time::{Duration, SystemTime};

use ferrule_cache::{Key, Store};
use ferrule_prelude::{CutHeader, CutOutcome, Recipe};

/// How long after a lasting failure no build orders the same prelude again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(24 * 60 * 60);

const FAILURE: &str = "prelude failed";
const MISSES: &str = "misses of a prelude";
const SLOW_STEPS: &str = "slow steps without a prelude";
const EXPECTED_END: &str = "expected end of a prelude";
const TIME_WITHOUT: &str = "time without a prelude";

pub(super) struct Notes<'a>(pub &'a Recipe, pub &'a Store);

impl Notes<'_> {
    /// Records a try at making the prelude. A failure lasts only if it is the second of its kind in a
    /// row, since a killed compiler or a changing header is gone by the next try.
    pub fn tried(&self, failure: Option<String>) {
        let is_lasting = failure == self.last_failure();
        self.1.set_note(self.key(FAILURE), &failure.map(|it| (SystemTime::now(), it, is_lasting)));
        self.1.set_note(self.rounds_key(), &0_f32);
        self.1.set_note(self.key(EXPECTED_END), &None::<SystemTime>);
        self.1.set_note(self.key(SLOW_STEPS), &self.slow_steps().map(|_| 0_u32));
        self.forget_misses();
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
            self.1.note::<Option<_>>(self.key(FAILURE))??;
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
        let count = self.1.note(self.key(MISSES)).unwrap_or(0) + 1;
        self.1.set_note(self.key(MISSES), &count);
        count
    }

    pub fn forget_misses(&self) {
        self.1.set_note(self.key(MISSES), &0_u32);
    }

    /// Makes it the last prelude that was missed in its language, and gives whether it was that already.
    pub fn set_missed_last(&self) -> bool {
        let Self(recipe, store) = self;
        let last = Key::builder("last missed prelude")
            .texts("cuda", recipe.is_cuda.then_some(""))
            .texts("cut header", recipe.is_for_cut_header().then_some(""))
            .finish();
        let is_repeated = store.note(last) == Some(recipe.key);
        store.set_note(last, &recipe.key);
        is_repeated
    }

    /// The slow steps of the header cuts that have stood in for the prelude. `None` if none of those could have
    /// had a cut header.
    pub fn slow_steps(&self) -> Option<u32> {
        self.1.note(self.key(SLOW_STEPS)).flatten()
    }

    /// A source that can have no cut header loses as much as one whose header is missing.
    pub fn add_slow_steps(&self, cut: CutOutcome) {
        let is_unfit = cut.header == CutHeader::Unfit;
        let earlier = self.slow_steps().or((!is_unfit).then_some(0));
        let sum = earlier.map(|it| it + cut.slow_steps + u32::from(is_unfit));
        self.1.set_note(self.key(SLOW_STEPS), &sum);
    }

    pub fn set_expected_end(&self, seconds: u64) {
        self.1.set_note(
            self.key(EXPECTED_END),
            &Some(SystemTime::now() + Duration::from_secs(seconds)),
        );
    }

    /// How long the process that is making it is expected to go on.
    pub fn seconds_left(&self) -> Option<u64> {
        let end: SystemTime = self.1.note::<Option<_>>(self.key(EXPECTED_END))??;
        Some(end.duration_since(SystemTime::now()).unwrap_or_default().as_secs())
    }

    /// How long the last source took that had to go without the prelude. A new source waits no longer for it.
    pub fn time_without(&self) -> Duration {
        self.1.note(self.key(TIME_WITHOUT)).unwrap_or_default()
    }

    pub fn set_time_without(&self, time: Duration) {
        self.1.set_note(self.key(TIME_WITHOUT), &time);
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
