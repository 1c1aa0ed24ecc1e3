//! Runs one step, and stores its product or explains its failure.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrule_cache::{
    Artifact, Attempt, Checker, Doubt, Hit, Index, Inputs, Key, Lock, Manifest, Roots, Shelf,
    Store, Workspace,
};
use ferrule_toolchain::{Cancel, Diagnostic, Env, Ran, Toolbox, words};

use crate::error::Transcript;
use crate::front::Report;
use crate::governor::{Demand, Governor};
use crate::{Error, Event, Failure, hint};

const LOCK_RETRY: Duration = Duration::from_millis(20);

/// What the steps of one build work with.
pub(crate) struct Workshop<'a> {
    pub name: &'a str,
    pub store: &'a Store,
    pub workspace: Workspace<'a>,
    pub governor: Governor<'a>,
    pub tools: Toolbox<'a>,
    pub report: Report<'a>,
    transcript: Mutex<Transcript>,
}

/// A step's product, in the store.
pub(crate) struct Made {
    pub artifact: Artifact,
    /// Or why the result must not be remembered.
    pub inputs: Result<Inputs, Doubt>,
}

impl From<Hit> for Made {
    fn from(hit: Hit) -> Self {
        hit.manifest.into()
    }
}

impl From<Manifest> for Made {
    fn from(mut manifest: Manifest) -> Self {
        Self { inputs: Ok(manifest.inputs.pop().unwrap_or_default()), artifact: manifest.artifact }
    }
}

impl Workshop<'_> {
    /// Runs `work` with a workshop that reports each command.
    pub fn open<T>(
        name: &str,
        store: &Store,
        env: &Env,
        report: Report,
        cancel: &Cancel,
        work: impl FnOnce(&Workshop) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let announce = |argv: &[OsString]| report(Event::Output(words::quote(argv)));
        work(&Workshop {
            name,
            store,
            workspace: store.workspace()?,
            governor: Governor::new(store, env, cancel, report),
            tools: Toolbox::new(env, cancel, store, &announce),
            report,
            transcript: Mutex::default(),
        })
    }

    pub fn look_up(&self, index: Index, key: Key, roots: &Roots) -> Option<Hit> {
        self.hold(Checker::repairing(self.store).look_up(index, key, &[roots]).ok()?)
    }

    /// Keeps a hit from being trimmed while this build lasts.
    pub fn hold(&self, hit: Hit) -> Option<Hit> {
        self.workspace.hold(&hit.manifest.artifact).then_some(hit)
    }

    /// Honest builds take hours, so there is no time-out.
    pub fn lock(&self, key: Key) -> Result<Lock, Error> {
        let _span = self.tools.env.span("lock");
        let mut last_holder = String::new();
        loop {
            match self.store.try_lock(key) {
                Attempt::Acquired(lock) => return Ok(lock),
                Attempt::HeldBy(holder) if holder != last_holder => {
                    last_holder.clone_from(&holder);
                    let subject = format!("{holder}, which is building the same");
                    (self.report)(Event::Waiting { subject });
                }
                Attempt::HeldBy(_) => {}
            }
            self.tools.cancel.check()?;
            std::thread::sleep(LOCK_RETRY);
        }
    }

    /// Runs a tool in a folder of its own, once there is memory for it. If the kernel kills it, it
    /// runs again with fewer others beside it. It also runs once more if that lets it be cached.
    pub fn step<T>(
        &self,
        step: String,
        demand: Demand,
        run: impl Fn(&Path) -> Result<Ran, Error>,
        keep: impl FnOnce(Ran) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _span = self.tools.env.span(&step);
        let (mut raised_to, mut is_rerun) = (None, false);
        loop {
            let scratch = self.workspace.scratch()?;
            let permit = self.governor.admit(demand, raised_to.unwrap_or(0), scratch.path())?;
            if raised_to.is_none() && !is_rerun {
                (self.report)(Event::Started { step: step.clone() });
            }
            let (ran, peak) = permit.watch(scratch.path(), || run(scratch.path()));
            let ran = ran?;
            if ran.outcome.was_killed() && !(permit.was_alone() && raised_to.is_some()) {
                (self.report)(Event::Detail(format!(
                    "killed while {step}; trying again with fewer jobs"
                )));
                raised_to = Some(permit.back_off(peak));
                continue;
            }
            if let Err(doubt) = &ran.facts
                && doubt.is_worth_a_rerun
                && ran.succeeded()
                && !std::mem::replace(&mut is_rerun, true)
            {
                (self.report)(Event::Detail(format!(
                    "{step} again, since a hard link to an input was made or removed"
                )));
                continue;
            }
            if ran.succeeded() {
                permit.remember(peak);
            }
            (self.report)(Event::Finished { step });
            return keep(ran);
        }
    }

    /// Stores the product first and its manifest last. `command` is shown if the tool failed.
    pub fn keep(
        &self,
        ran: Ran,
        index: Index,
        key: Key,
        command: &[OsString],
    ) -> Result<Made, Error> {
        let _span = self.tools.env.span("store");
        let output = String::from_utf8_lossy(&ran.outcome.output);
        self.transcript().all += &output;
        if !ran.succeeded() {
            self.transcript().of_failures += &output;
            return Err(self.failure(&ran, command));
        }
        if !output.is_empty() {
            (self.report)(Event::Output(output.trim_end().into()));
        }
        let shelf =
            if matches!(index, Index::Precompiled) { Shelf::Precompiled } else { Shelf::Main };
        let artifact = self.workspace.add_file(shelf, &ran.product)?;
        let inputs = match ran.facts {
            Ok(facts) => self.store.save_inputs(facts)?,
            Err(doubt) => {
                let warning = format!(
                    "{} of extension '{}' is not cached: {doubt}",
                    artifact.name.display(),
                    self.name
                );
                (self.report)(Event::Warning(warning));
                return Ok(Made { artifact, inputs: Err(doubt) });
            }
        };
        self.store.publish(index, key, &Manifest::new(vec![inputs.clone()], artifact.clone()))?;
        Ok(Made { artifact, inputs: Ok(inputs) })
    }

    pub fn transcript(&self) -> MutexGuard<'_, Transcript> {
        self.transcript.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn failure(&self, ran: &Ran, command: &[OsString]) -> Error {
        let (status, output) = (ran.outcome.status, &ran.outcome.output);
        let program = PathBuf::from(&ran.argv[0]);
        let diagnostic = match Diagnostic::first_in(output) {
            _ if status.success() => {
                Diagnostic::plain(format!("`{}` succeeded, but made no file", program.display()))
            }
            Some(diagnostic) if status.code().is_some() => diagnostic,
            _ => Diagnostic::plain(format!("`{}` ended with {status}", program.display())),
        };
        let log = [
            format!("$ {}\n", words::quote(&ran.argv)).as_bytes(),
            output,
            format!("[{status}]\n").as_bytes(),
        ]
        .concat();
        Error::Failed(Box::new(Failure {
            hint: hint::for_failure(diagnostic.headline(), &ran.outcome),
            diagnostic,
            command: words::quote(command),
            output: String::from_utf8_lossy(output).into(),
            transcript: Transcript::default(),
            log: self.store.save_log(self.name, &log).ok(),
            source: None,
            inputs: ran.facts.clone().ok().and_then(|facts| self.store.save_inputs(facts).ok()),
        }))
    }
}
