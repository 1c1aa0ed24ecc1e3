//! The quickest check of all: that what held at a check moments ago still holds.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use crate::snapshot::{Recent, TRUSTED_FOR};
use crate::{Digest, Files, Stamp, State};

#[derive(Clone)]
pub struct Watch {
    started: Instant,
    paths: HashMap<OsString, Watched>,
    artifact: Option<(PathBuf, Stamp)>,
    pub(crate) snapshots: Vec<Arc<Recent>>,
}

#[derive(Clone)]
struct Watched {
    stamp: Option<Stamp>,
    is_settled: bool,
    /// What to test where the stamp cannot tell. `None` if nothing else can.
    states: Option<Vec<State>>,
}

impl Default for Watch {
    fn default() -> Self {
        let (paths, artifact, snapshots) = Default::default();
        Self { started: Instant::now(), paths, artifact, snapshots }
    }
}

impl Watch {
    /// Any change to `path` ends the watch, and so does one in the last two seconds.
    pub fn forbid_change(&mut self, path: &Path) {
        self.entry(path).states = None;
    }

    /// Only a change to `state` ends the watch. Call this before `state` is checked, or straight after.
    pub fn expect(&mut self, path: &Path, state: &State) {
        if let Some(states) = &mut self.entry(path).states
            && !states.contains(state)
        {
            states.push(state.clone());
        }
    }

    /// A library is too large to hash each time, just because it is new or has got another name.
    pub(crate) fn expect_artifact(&mut self, path: &Path, digest: Digest) {
        match writes_to(path) {
            Some(stamp) => self.artifact = Some((path.into(), stamp)),
            None => self.expect(path, &State::Content(digest)),
        }
    }

    /// A stamp that has changed meanwhile must not vouch for the checks to come, should it return.
    pub(crate) fn restart(&mut self) {
        self.started = Instant::now();
        for (path, watched) in &mut self.paths {
            watched.is_settled &= Stamp::at(path.as_ref()).ok() == watched.stamp;
        }
    }

    fn entry(&mut self, path: &Path) -> &mut Watched {
        self.paths.entry(path.into()).or_insert_with(|| {
            let stamp = Stamp::at(path).ok();
            let is_settled = stamp.is_none_or(|it| it.is_settled());
            Watched { stamp, is_settled, states: Some(Vec::new()) }
        })
    }

    pub fn holds(&self, files: &Files) -> bool {
        self.started.elapsed() < TRUSTED_FOR
            && self.artifact.iter().all(|(path, stamp)| writes_to(path) == Some(*stamp))
            && self.paths.iter().all(|(path, watched)| watched.holds(path.as_ref(), files))
            && self.snapshots.iter().all(|snapshot| snapshot.holds())
    }
}

impl Watched {
    fn holds(&self, path: &Path, files: &Files) -> bool {
        self.is_settled && Stamp::at(path).ok() == self.stamp
            || self.states.as_ref().is_some_and(|all| all.iter().all(|it| it.holds(path, files)))
    }
}

fn writes_to(path: &Path) -> Option<Stamp> {
    Stamp::at(path).ok()?.of_writes()
}
