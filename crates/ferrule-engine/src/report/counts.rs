//! Counts hits, builds and compiles that were passed through, for the cache and for `ferrule run`.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrule_cache::{Counts, Digest, Key, Store};
use ferrule_sys::Env;

use crate::report::data::Report;

/// Names the file in which `ferrule run` collects the counts of its command.
pub const RUN_COUNTS: &str = "FERRULE_RUN_COUNTS";

/// What became of one extension, or of one compile.
pub(crate) enum Counted<'a> {
    Hit {
        is_remote: bool,
        saved: Duration,
    },
    Build(&'a str),
    PassedThrough(&'a str),
    /// A source was compiled without the prelude of its library's header.
    WithoutPrelude(&'a str),
    /// A compiler or a linker failed.
    Failure,
    RemoteFailure,
}

impl<'a> Counted<'a> {
    /// The compiles that a build has set out to do, and those that succeeded.
    pub const PLANNED: &'static str = "planned compile";
    pub const FINISHED: &'static str = "finished compile";

    /// Adds to a count that only `ferrule run` keeps. It holds even if the build is then killed.
    pub fn count_for_run(kind: &str, count: usize, env: &Env) {
        let counts = Counts([((kind.into(), String::new()), (count as u64, 0))].into());
        env.path(RUN_COUNTS).inspect(|file| drop(counts.append_to(file)));
    }

    /// For an extension whose library has this digest. A build notes its time there, for later hits.
    pub fn of_extension(
        library: Digest,
        miss: Option<&'a str>,
        report: &Report,
        store: &Store,
    ) -> Self {
        let key = Key::builder("build time").digest("library", library).finish();
        let time = Duration::from_secs_f64(report.seconds);
        match miss {
            Some(reason) => {
                store.set_note(key, &time);
                Self::Build(reason)
            }
            None => Self::Hit {
                is_remote: report.has_remote_hit(),
                saved: store.note::<Duration>(key).unwrap_or_default().saturating_sub(time),
            },
        }
    }

    pub fn record(self, store: &Store, env: &Env) {
        let counts = match self {
            Self::Hit { is_remote, saved } => Counts::one(
                if is_remote { "remote hit" } else { "hit" },
                "",
                saved.as_millis() as u64,
            ),
            Self::Build(reason) => Counts::one("build", reason, 0),
            Self::PassedThrough(reason) => Counts::one("passed through", reason, 0),
            Self::WithoutPrelude(reason) => Counts::one("without a prelude", reason, 0),
            Self::Failure => Counts::one("failure", "", 0),
            Self::RemoteFailure => Counts::one("remote failure", "", 0),
        };
        store.count(&counts);
        env.path(RUN_COUNTS).inspect(|file| drop(counts.append_to(file)));
    }
}

#[derive(Debug, Default)]
pub struct Totals {
    pub local_hits: u64,
    pub remote_hits: u64,
    pub failures: u64,
    pub remote_failures: u64,
    pub saved: Duration,
    /// Only `ferrule run` counts these two.
    pub planned_compiles: u64,
    pub finished_compiles: u64,
    /// By their reasons, like the next two.
    pub builds: BTreeMap<String, u64>,
    pub passed_through: BTreeMap<String, u64>,
    pub without_prelude: BTreeMap<String, u64>,
}

impl From<Counts> for Totals {
    fn from(counts: Counts) -> Self {
        let mut this = Self::default();
        for ((kind, reason), (count, time)) in counts.0 {
            let total = match kind.as_str() {
                "hit" => &mut this.local_hits,
                "remote hit" => &mut this.remote_hits,
                "failure" => &mut this.failures,
                "remote failure" => &mut this.remote_failures,
                Counted::PLANNED => &mut this.planned_compiles,
                Counted::FINISHED => &mut this.finished_compiles,
                "build" => this.builds.entry(reason).or_default(),
                "passed through" => this.passed_through.entry(reason).or_default(),
                "without a prelude" => this.without_prelude.entry(reason).or_default(),
                _ => continue,
            };
            *total = total.saturating_add(count);
            this.saved = this.saved.saturating_add(Duration::from_millis(time));
        }
        this
    }
}
