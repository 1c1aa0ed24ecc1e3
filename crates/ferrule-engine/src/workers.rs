//! Compiles on other machines. Whatever goes wrong there, the source is then compiled here.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrule_toolchain::{
    Compilation, Diagnostic, LAUNCHER, Launcher, Mode, Overlay, Ran, Shortcuts,
};

use crate::steps::Workshop;
use crate::{Error, Event};

pub(crate) struct Workers<'a> {
    workshop: &'a Workshop<'a>,
    launcher: Launcher,
    /// They take next to no memory here, so the governor does not count them.
    pub jobs: usize,
    is_given_up: AtomicBool,
}

impl<'a> Workers<'a> {
    /// `None` if there are none, or none for these compiles.
    pub fn hire<'c>(
        workshop: &'a Workshop,
        mut compilations: impl Iterator<Item = &'c Compilation>,
    ) -> Result<Option<Self>, Error> {
        let env = workshop.tools.env;
        let launcher = Launcher::from_env(env)?;
        let Some(launcher) = launcher.filter(|it| compilations.any(|one| it.takes(one))) else {
            return Ok(None);
        };
        let capacity = launcher.capacity(&workshop.tools, workshop.workspace.scratch()?.path())?;
        let mut this =
            Self { workshop, launcher, jobs: workshop.governor.jobs, is_given_up: false.into() };
        match capacity {
            Ok(_) if env.get("MAX_JOBS").is_some() => {}
            Ok(capacity) => this.jobs = this.jobs.max(capacity),
            Err(problem) => this.give_up(&problem),
        }
        Ok(Some(this).filter(|it| !it.is_given_up.load(Relaxed)))
    }

    pub fn take(&self, compilation: &Compilation) -> bool {
        !self.is_given_up.load(Relaxed) && self.launcher.takes(compilation)
    }

    /// Gives what `keep` makes of a good result, or else what went wrong.
    pub fn compile<T>(
        &self,
        step: &str,
        compilation: &Compilation,
        overlay: Option<&Overlay>,
        keep: impl FnOnce(Ran) -> Result<T, Error>,
    ) -> Result<Result<T, String>, Error> {
        let Workshop { tools, workspace, report, .. } = self.workshop;
        let (_span, scratch) = (tools.env.span(step), workspace.scratch()?);
        let launcher = Some(&self.launcher);
        let shortcuts = Shortcuts { overlay, launcher, is_trial: true, ..Shortcuts::default() };
        report(Event::Started { step: step.into() });
        let ran = compilation.run(tools, scratch.path(), Mode::Plain, shortcuts)?;
        report(Event::Finished { step: step.into() });
        let problem = match Diagnostic::first_in(&ran.outcome.output) {
            _ if ran.succeeded() => {
                self.launcher.objection_to(&ran.product, compilation, tools, scratch.path())?
            }
            Some(diagnostic) => Some(diagnostic.headline().into()),
            None => Some(format!("it ended with {}", ran.outcome.status)),
        };
        problem.map_or_else(|| keep(ran).map(Ok), |problem| Ok(Err(problem)))
    }

    pub fn give_up(&self, problem: &str) {
        if !self.is_given_up.swap(true, Relaxed) {
            let warning = format!("compiling here instead of through {LAUNCHER}: {problem}");
            (self.workshop.report)(Event::Warning(warning));
        }
    }
}
