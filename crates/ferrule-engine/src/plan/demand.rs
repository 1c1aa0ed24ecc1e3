//! How much memory and time a step is expected to take.

use ferrule_cache::{Key, Store};
use ferrule_toolchain::Language;

pub(crate) const MIB: u64 = 1 << 20;

/// How much memory a step will need.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// The key under which the step's peak memory is recorded. It leaves out the source's text, so
    /// the record outlasts edits.
    pub key: Key,
    /// The bytes to assume for a step that has never run.
    pub guess: u64,
    /// Whether the step runs in the background. No other step waits for such a step to free its
    /// memory.
    pub is_background: bool,
}

impl Demand {
    pub fn of_compile(subject: Key, language: Language, with_framework: bool) -> Self {
        let guess = match (language, with_framework) {
            (Language::C, _) => 128,
            (Language::Cpp, false) => 512,
            (Language::Cuda | Language::Hip, false) => 1024,
            (Language::Cpp, true) => 2560,
            (Language::Cuda | Language::Hip, true) => 4096,
        };
        Self::new(subject, guess * MIB)
    }

    pub fn of_link(subject: Key) -> Self {
        Self::new(subject, 256 * MIB)
    }

    #[must_use]
    pub fn in_background(self, is_background: bool) -> Self {
        Self { is_background, ..self }
    }

    /// The step's expected time in milliseconds. For a step that has never run, it is estimated
    /// from the memory guess.
    pub fn expected_time(&self, store: &Store) -> u64 {
        self.last_time(store).unwrap_or(self.guess / MIB * 10)
    }

    pub fn last_time(&self, store: &Store) -> Option<u64> {
        store.note::<LastUsage>(self.key).map(|(_, time)| time)
    }

    fn new(subject: Key, guess: u64) -> Self {
        let key = Key::builder("peak memory").digest("step", subject.digest()).finish();
        Self { key, guess, is_background: false }
    }
}

/// A step's peak memory in bytes and its time in milliseconds, from its last run.
pub(crate) type LastUsage = (u64, u64);
