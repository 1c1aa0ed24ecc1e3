//! The report of one build.

use std::time::SystemTime;

use ferrule_prelude::Skip;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The report is stored in caches, so a change to its fields, or to those of its parts, needs a new
/// key in `history`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    /// Why anything had to be run. `None` for a hit.
    pub reason: Option<String>,
    pub seconds: f64,
    pub sources: Vec<StepReport>,
    /// The link of device code if there is one, and then the link of the product. A hit has none.
    pub links: Vec<StepReport>,
}

/// One compile or link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepReport {
    /// The source, or what the link makes.
    pub file: String,
    pub outcome: StepOutcome,
    /// Why it was not a hit.
    pub reason: Option<String>,
    pub seconds: f64,
    pub fast_paths: Vec<FastPathReport>,
}

/// One tool's run within a CUDA source's compile.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub file: String,
    pub name: String,
    pub started: SystemTime,
    /// `None` if it is running, or its build was killed.
    pub seconds: Option<f64>,
    pub was_cached: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepOutcome {
    Hit,
    /// The result came from the shared cache.
    RemoteHit,
    Built,
    Failed,
    /// The build ended before this step did.
    #[default]
    NotRun,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FastPathReport {
    pub name: String,
    pub status: FastPathStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FastPathStatus {
    Applied,
    /// The fast path was not tried.
    Skipped(Reason),
    /// The fast path was tried, and given up for this reason.
    FellBack(String),
}

/// Why a fast path was not tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub reason: String,
    /// What the user could change to get the fast path.
    pub advice: Option<String>,
    /// `false` if the fast path is for another kind of source, so that the skip is not worth
    /// mentioning.
    pub is_relevant: bool,
}

impl Reason {
    pub(crate) fn because(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), advice: None, is_relevant: true }
    }

    pub(crate) fn irrelevant(reason: impl Into<String>) -> Self {
        Self { is_relevant: false, ..Self::because(reason) }
    }

    pub(crate) fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }
}

impl From<&Skip> for Reason {
    fn from(skip: &Skip) -> Self {
        Self { advice: skip.advice().map(Into::into), ..Self::because(skip.to_string()) }
    }
}

impl Report {
    pub(crate) fn has_remote_hit(&self) -> bool {
        self.sources.iter().any(|it| it.outcome == StepOutcome::RemoteHit)
    }

    /// The public form, which docs/reports.md describes.
    pub fn to_json(&self) -> Value {
        let [sources, links] = [&self.sources, &self.links]
            .map(|steps| Value::from_iter(steps.iter().map(StepReport::to_json)));
        json!({"name": self.name, "reason": self.reason, "seconds": rounded(self.seconds), "sources": sources, "links": links})
    }
}

impl StepReport {
    fn to_json(&self) -> Value {
        let fast_paths =
            self.fast_paths.iter().map(|path| (path.name.clone(), path.status.to_json()));
        json!({"file": self.file, "outcome": self.outcome, "reason": self.reason, "seconds": rounded(self.seconds), "fast_paths": Value::from_iter(fast_paths)})
    }
}

impl Stage {
    pub fn to_json(&self) -> Value {
        json!({"file": self.file, "name": self.name, "seconds": self.seconds.map(rounded), "cached": self.was_cached})
    }
}

impl FastPathStatus {
    fn to_json(&self) -> Value {
        let (status, advice) = match self {
            Self::Applied => ("applied", None),
            Self::Skipped(skip) => ("skipped", skip.advice.as_ref()),
            Self::FellBack(_) => ("fell_back", None),
        };
        json!({"status": status, "reason": self.reason(), "advice": advice})
    }

    pub fn reason(&self) -> Option<&String> {
        match self {
            Self::Applied => None,
            Self::Skipped(Reason { reason, .. }) | Self::FellBack(reason) => Some(reason),
        }
    }
}

fn rounded(seconds: f64) -> f64 {
    (seconds * 1e4).round() / 1e4
}
