//! The record of each extension's last build, which the cache keeps under the extension's name.

use std::time::SystemTime;

use ferrule_cache::{Key, KeyBuilder, Store};
use ferrule_sys::Env;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fallback_store;
use crate::plan::steps::{Compile, Plan};
use crate::report::data::{Report, Stage};

const REPORT: &str = "report 1";
const STAGES: &str = "stages 1";

/// The record of an extension's last build. Caches of earlier releases hold it, so its fields must
/// not change.
#[derive(Serialize, Deserialize)]
pub struct LastBuild {
    pub started: SystemTime,
    /// Why it was built, as text that completes "it was built because".
    pub reason: String,
    pub outcome: Outcome,
    pub(crate) key: Key,
    /// Each source's name, with the fields of its key.
    pub(crate) compiles: Vec<(String, KeyBuilder)>,
    pub(crate) link: KeyBuilder,
}

/// Variants are stored by position, so add new ones only at the end.
#[derive(Clone, Serialize, Deserialize)]
pub enum Outcome {
    /// Still running, interrupted or killed.
    Unfinished,
    Built,
    NotCached(String),
    Failed,
    /// The whole extension came from the shared cache.
    Fetched,
}

/// Each source's file name and key. The folder is left out, so that sources still match in a moved
/// project.
pub(crate) fn compiles(all: &[Compile]) -> Vec<(String, KeyBuilder)> {
    all.iter().map(|compile| (compile.unit.file_name(), compile.key.clone())).collect()
}

impl LastBuild {
    pub(crate) fn of_plan(plan: &Plan, reason: String) -> Self {
        Self::begin(reason, plan.key, &plan.compiles, plan.link_key.clone())
    }

    pub(crate) fn of_compile(compile: &Compile, reason: String) -> Self {
        let link = Key::builder("no link");
        Self::begin(reason, compile.key.finish(), std::slice::from_ref(compile), link)
    }

    fn begin(reason: String, key: Key, steps: &[Compile], link: KeyBuilder) -> Self {
        let (started, outcome) = (SystemTime::now(), Outcome::Unfinished);
        Self { started, reason, outcome, key, compiles: compiles(steps), link }
    }

    pub(crate) fn load(name: &str, store: &Store) -> Option<Self> {
        store.note(Self::key_for(name))
    }

    /// The record's key, in the cache and in a shared cache.
    pub(crate) fn key_for(name: &str) -> Key {
        key("last build", name)
    }

    pub(crate) fn save(&self, name: &str, store: &Store) {
        store.set_note(Self::key_for(name), self);
    }

    /// Saves the report with the build's start time, so that it is never shown for another build.
    pub(crate) fn save_report(&self, report: &Report, store: &Store) {
        store.set_note(key(REPORT, &report.name), &(self.started, report));
    }

    /// The report or the stages under this key, unless they are another build's.
    fn note<T: DeserializeOwned>(&self, key: Key, store: &Store) -> Option<T> {
        let (started, note) = store.note::<(SystemTime, T)>(key)?;
        (started == self.started).then_some(note)
    }

    pub(crate) fn save_stages(&self, name: &str, stages: &[Stage], store: &Store) {
        store.set_note(key(STAGES, name), &(self.started, stages));
    }
}

/// An extension's last build, its report and its stages so far. The report is missing if the build has not ended, or
/// if an older Ferrule ran it.
pub fn last_build(name: &str, env: &Env) -> Option<(LastBuild, Option<Report>, Vec<Stage>)> {
    let builds = fallback_store::all_stores(env)
        .filter_map(|store| Some((LastBuild::load(name, &store)?, store)));
    let (build, store) = builds.max_by_key(|(build, _)| build.started)?;
    let (report, stages) =
        (build.note(key(REPORT, name), &store), build.note(key(STAGES, name), &store));
    Some((build, report, stages.unwrap_or_default()))
}

fn key(purpose: &str, name: &str) -> Key {
    Key::builder(purpose).text("name", name).finish()
}
