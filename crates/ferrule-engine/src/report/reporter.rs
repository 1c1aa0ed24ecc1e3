//! Collects a build's report from all its threads, and keeps it in the cache.

use std::sync::{Mutex, OnceLock};
use std::time::{Instant, SystemTime};

use ferrule_cache::{Miss, Store};
use ferrule_sys::lock;

use crate::plan::steps::Plan;
use crate::report::data::{Report, Stage, StepOutcome, StepReport};
use crate::report::history::{LastBuild, Outcome};
use crate::report::reasons;

/// Collects one request's report, over all of its tries.
pub(crate) struct Reporter {
    started: Instant,
    /// The build before this request. It is loaded once, so that a second try is not compared with
    /// the first.
    previous: OnceLock<Option<LastBuild>>,
    /// The record of this build. `None` until a step has to run.
    current: Mutex<Option<LastBuild>>,
    report: Mutex<Report>,
    stages: Mutex<Vec<Stage>>,
    first_miss: OnceLock<&'static str>,
}

impl Reporter {
    pub fn new(name: &str) -> Self {
        let report = Report { name: name.into(), ..Report::default() }.into();
        Self {
            started: Instant::now(),
            previous: OnceLock::new(),
            current: Mutex::default(),
            report,
            stages: Mutex::default(),
            first_miss: OnceLock::new(),
        }
    }

    /// An empty reporter for the same request, with the same start time.
    pub fn start_again(&self) -> Self {
        Self { started: self.started, ..Self::new(&lock(&self.report).name) }
    }

    pub fn previous(&self, store: &Store) -> Option<&LastBuild> {
        self.previous.get_or_init(|| LastBuild::load(&lock(&self.report).name, store)).as_ref()
    }

    /// Starts a try with these sources. They count as hits unless [`Self::begin`] is called.
    pub fn list_sources(&self, files: impl Iterator<Item = String>) {
        let mut report = lock(&self.report);
        report.sources = files
            .map(|file| StepReport { file, outcome: StepOutcome::Hit, ..StepReport::default() })
            .collect();
        report.links.clear();
    }

    pub fn missed(&self, miss: &Miss) {
        self.first_miss.get_or_init(|| reasons::kind_of(miss));
    }

    pub fn was_asked_to_rerun(&self) {
        self.first_miss.get_or_init(|| "the caller asked for a new compile");
    }

    /// The reason under which the build is counted.
    pub fn kind_of_miss(&self) -> &'static str {
        self.first_miss.get().unwrap_or(&"the cached library did not load")
    }

    /// Records that the whole extension was fetched from the shared cache. `reason` is why the
    /// local one missed.
    pub fn fetched(&self, reason: String, plan: &Plan, store: &Store) {
        lock(&self.report).sources.iter_mut().for_each(|it| it.outcome = StepOutcome::RemoteHit);
        *lock(&self.current) = Some(LastBuild::of_plan(plan, reason));
        self.end(Outcome::Fetched, store);
    }

    /// Records that steps are about to run, so that a killed build is known to be unfinished.
    pub fn begin(&self, mut build: LastBuild, store: &Store) {
        let mut report = lock(&self.report);
        report.sources.iter_mut().for_each(|it| it.outcome = StepOutcome::NotRun);
        build.reason = report.reason.get_or_insert(build.reason).clone();
        build.save(&report.name, store);
        *lock(&self.current) = Some(build);
    }

    pub fn update_source(&self, index: usize, change: impl FnOnce(&mut StepReport)) {
        if let Some(source) = lock(&self.report).sources.get_mut(index) {
            change(source);
        }
    }

    /// Gives the stage's index. The stages are saved at each change, so that they can be read while the build runs.
    pub fn start_stage(&self, file: String, name: String, store: &Store) -> usize {
        let mut stages = lock(&self.stages);
        stages.push(Stage {
            file,
            name,
            started: SystemTime::now(),
            seconds: None,
            was_cached: false,
        });
        self.save_stages(&stages, store);
        stages.len() - 1
    }

    pub fn end_stage(&self, index: usize, was_cached: bool, store: &Store) {
        let mut stages = lock(&self.stages);
        let seconds = stages[index].started.elapsed().unwrap_or_default().as_secs_f64();
        (stages[index].seconds, stages[index].was_cached) = (Some(seconds), was_cached);
        self.save_stages(&stages, store);
    }

    fn save_stages(&self, stages: &[Stage], store: &Store) {
        let name = lock(&self.report).name.clone();
        lock(&self.current).iter().for_each(|build| build.save_stages(&name, stages, store));
    }

    pub fn add_link(&self, link: StepReport) {
        lock(&self.report).links.push(link);
    }

    pub fn end(&self, outcome: Outcome, store: &Store) {
        let name = lock(&self.report).name.clone();
        if let Some(build) = &mut *lock(&self.current) {
            build.outcome = outcome;
            build.save(&name, store);
        }
    }

    /// The report so far. It is also saved in `store`, but only if a step ran, since a hit must
    /// write nothing.
    pub fn finish(&self, store: Option<&Store>) -> Report {
        let report =
            Report { seconds: self.started.elapsed().as_secs_f64(), ..lock(&self.report).clone() };
        if let Some((build, store)) = lock(&self.current).as_ref().zip(store) {
            build.save_report(&report, store);
        }
        report
    }
}
