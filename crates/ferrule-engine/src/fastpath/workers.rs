//! The other machines that distcc or sccache can compile on.

use std::sync::OnceLock;

use ferrule_toolchain::{Compilation, LAUNCHER, Launcher};

use crate::context::build_context::BuildContext;
use crate::error::Error;
use crate::observer::Event;

pub(crate) struct Workers {
    pub launcher: Launcher,
    /// How many compiles to run at once. Remote compiles take almost no local memory, so the memory
    /// budget does not count them.
    pub jobs: usize,
    /// Why this build has stopped using the workers.
    problem: OnceLock<String>,
}

impl Workers {
    /// Returns `None` if the user has named no launcher. The launcher is asked for its capacity
    /// only if it can take one of `compilations`.
    pub fn find<'c>(
        context: &BuildContext,
        mut compilations: impl Iterator<Item = &'c Compilation>,
    ) -> Result<Option<Self>, Error> {
        let Some(name) = &context.policy.launcher else { return Ok(None) };
        let launcher = Launcher::named(name, context.tools.env)?;
        let mut this = Self { launcher, jobs: context.budget.jobs, problem: OnceLock::new() };
        if compilations.any(|it| this.launcher.takes(it)) {
            match this.launcher.capacity(&context.tools, context.workspace.scratch()?.path())? {
                Ok(_) if context.policy.max_jobs.is_some() => {}
                Ok(capacity) => this.jobs = this.jobs.max(capacity),
                Err(problem) => this.give_up(&problem, context),
            }
        }
        Ok(Some(this))
    }

    pub fn problem(&self) -> Option<&String> {
        self.problem.get()
    }

    /// Stops using the workers for the rest of the build, and warns the user once.
    pub fn give_up(&self, problem: &str, context: &BuildContext) {
        if self.problem.set(problem.into()).is_ok() {
            (context.emit)(Event::Warning(format!(
                "compiling here instead of through {LAUNCHER}: {problem}"
            )));
        }
    }
}
