//! Compiles on other machines. If anything goes wrong there, the source is compiled locally.

use ferrule_prelude::Outcome;
use ferrule_toolchain::LAUNCHER;

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::{self, CompileAttempt, CompileStep};
use crate::report::data::Reason;

pub(crate) struct RemoteWorkers;

impl FastPath<CompileStep<'_>> for RemoteWorkers {
    fn name(&self) -> &'static str {
        "remote_workers"
    }

    fn is_opt_in(&self) -> bool {
        true
    }

    fn attempt(&self, step: &CompileStep) -> Result<CompileAttempt, Reason> {
        let workers =
            step.workers.ok_or_else(|| Reason::irrelevant(format!("{LAUNCHER} is not set")))?;
        if !workers.launcher.takes(&step.compile.compilation) {
            return Err(Reason::because(
                "the launcher cannot send this language, this compiler or one of these flags to another machine",
            ));
        }
        if let Some(problem) = workers.problem() {
            return Err(Reason::because(format!("this build has given them up: {problem}")));
        }
        Ok(CompileAttempt::OnWorkers)
    }

    fn check(
        &self,
        step: &CompileStep,
        Outcome { ran, .. }: &Outcome,
    ) -> Result<Option<Objection>, Error> {
        let Some(workers) = step.workers else {
            return Ok(None);
        };
        if !ran.succeeded() {
            return Ok(Some(Objection::Suspected(steps::first_error(ran))));
        }
        let (context, compilation) = (step.context, &step.compile.compilation);
        let mismatch = workers.launcher.objection_to(
            &ran.product,
            compilation,
            &context.tools,
            context.workspace.scratch()?.path(),
        )?;
        let untracked = ran.facts.as_ref().err().map(|it| Objection::Refused(it.to_string()));
        Ok(mismatch.map(Objection::Suspected).or(untracked))
    }

    fn on_blame(&self, step: &CompileStep, _: &CompileAttempt, reason: &str) {
        step.workers.inspect(|workers| workers.give_up(reason, step.context));
    }
}
