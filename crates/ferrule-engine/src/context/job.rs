//! Runs one step's tool, with its scratch folder, its memory reservation and its retries.

use std::path::{Path, PathBuf};
use std::time::Instant;

use ferrule_sys::Span;
use ferrule_toolchain::{Ran, Symptom};
use tempfile::TempDir;

use crate::context::build_context::BuildContext;
use crate::context::memory_budget::Permit;
use crate::error::Error;
use crate::observer::Event;
use crate::plan::demand::Demand;
use crate::retry::{Fault, Retries};

/// A step that has to run. It waits for memory before its first run, and keeps that reservation
/// until it is released or dropped.
pub(crate) struct Job<'a> {
    context: &'a BuildContext<'a>,
    /// What the step does, such as "compiling a.cpp".
    activity: String,
    demand: Demand,
    /// The folder that holds the latest run's product.
    scratch: Option<TempDir>,
    permit: Option<Permit<'a>>,
    retries: Retries,
    /// The memory to ask for, once a run has been killed.
    least_memory: u64,
    started: Option<Instant>,
    _span: Option<Span<'a>>,
}

impl<'a> Job<'a> {
    pub fn new(context: &'a BuildContext<'a>, activity: String, demand: Demand) -> Self {
        let (scratch, permit, retries, least_memory, started) = Default::default();
        Self {
            context,
            _span: context.tools.env.span(&activity),
            activity,
            demand,
            scratch,
            permit,
            retries,
            least_memory,
            started,
        }
    }

    /// Runs a tool, and runs it again for as long as [`Retries`] allows. `tool` gets a folder of
    /// its own, and the symptoms to avoid.
    pub fn run<T: AsRef<Ran>>(
        &mut self,
        tool: impl Fn(&Path, &[Symptom]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            let scratch = self.scratch()?;
            let permit = match self.permit.take() {
                Some(permit) => permit,
                None => self.context.budget.admit(self.demand, self.least_memory, &scratch)?,
            };
            self.start();
            let (outcome, peak) =
                permit.watch(&scratch, || tool(&scratch, &self.retries.symptoms()));
            let outcome = outcome?;
            let ran = outcome.as_ref();
            let fault =
                ran.symptom().and_then(|symptom| Fault::of_step(symptom, permit.was_alone()));
            match fault.filter(|fault| self.retries.allow(*fault)) {
                None => {
                    if ran.succeeded() {
                        permit.remember(peak);
                    }
                    self.permit = Some(permit);
                    return Ok(outcome);
                }
                Some(Fault::Killed { .. }) => {
                    self.tell(format!(
                        "killed while {}; trying again with fewer jobs",
                        self.activity
                    ));
                    self.least_memory = permit.back_off(peak);
                }
                Some(Fault::Tool(Symptom::InputRelinked)) => self.tell(format!(
                    "{} again, since a hard link to an input was made or removed",
                    self.activity
                )),
                Some(_) => {}
            }
            self.scratch = None;
        }
    }

    /// Runs a tool that does its work on another machine, and so needs no memory here.
    pub fn run_elsewhere(
        &mut self,
        tool: impl FnOnce(&Path) -> Result<Ran, Error>,
    ) -> Result<Ran, Error> {
        self.start();
        tool(&self.scratch()?)
    }

    /// Lets another step have this one's job slot and memory. A later run waits for them again.
    pub fn release(&mut self) {
        self.permit = None;
    }

    /// The time since the first run began. It leaves out the initial wait for a job slot and
    /// memory.
    pub fn seconds(&self) -> f64 {
        self.started.map_or(0.0, |it| it.elapsed().as_secs_f64())
    }

    fn scratch(&mut self) -> Result<PathBuf, Error> {
        let scratch = self.scratch.take().map_or_else(|| self.context.workspace.scratch(), Ok)?;
        Ok(self.scratch.insert(scratch).path().into())
    }

    fn start(&mut self) {
        if self.started.is_none() {
            self.started = Some(Instant::now());
            (self.context.emit)(Event::Started { step: self.activity.clone() });
        }
    }

    fn tell(&self, detail: String) {
        (self.context.emit)(Event::Detail(detail));
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if self.started.is_some() {
            (self.context.emit)(Event::Finished { step: self.activity.clone() });
        }
    }
}
