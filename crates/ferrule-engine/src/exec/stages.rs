//! Gives the stages of one of nvcc's compiles their jobs and the shared cache, and reports their times.

use std::path::Path;

use ferrule_cache::{Index, Key, Manifest};
use ferrule_toolchain::Stages;

use crate::exec::execution::Execution;
use crate::framework::FRAMEWORK;
use crate::plan::steps::Compile;

pub(super) struct SourceStages<'a> {
    pub execution: &'a Execution<'a>,
    pub compile: &'a Compile,
    pub scratch: &'a Path,
}

impl Stages for SourceStages<'_> {
    fn try_extra_job(&self, work: &mut dyn FnMut()) -> bool {
        self.execution.context.budget.try_run_extra_job(self.compile.demand, self.scratch, work)
    }

    fn start(&self, stage: String) -> Box<dyn FnOnce(bool) + '_> {
        let Execution { reporter, context, .. } = *self.execution;
        let file = self.compile.unit.shown_path().display().to_string();
        let index = reporter.start_stage(file, stage, context.store);
        Box::new(move |was_cached| reporter.end_stage(index, was_cached, context.store))
    }

    fn name_macro(&self) -> &str {
        FRAMEWORK.name_macro
    }

    fn fetch(&self, key: Key) -> bool {
        self.execution.sharing.fetch(Index::Steps, key, &[]).is_ok()
    }

    fn share(&self, key: Key, manifest: &Manifest) {
        self.execution.sharing.share(Index::Steps, key, manifest);
    }
}
