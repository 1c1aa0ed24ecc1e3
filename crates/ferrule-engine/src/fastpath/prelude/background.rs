//! Has preludes made by a process that outlives the build.

use std::ffi::OsString;
use std::io;
use std::sync::Mutex;

use ferrule_prelude::Recipe;
use ferrule_sys::lock;

use crate::context::build_context::BuildContext;
use crate::error::Error;
use crate::framework::Tier;
use crate::observer::Event;
use crate::request::Request;

/// What the background process is given: the cache's folder, and what to make.
pub(crate) type BackgroundJob = (OsString, Recipe, Tier);

pub(crate) struct Background<'a> {
    context: &'a BuildContext<'a>,
    command: &'a [OsString],
    /// Whether the build leaves a job free. If not, the process starts only after its compiles.
    has_spare_job: bool,
    deferred: Mutex<Vec<(Recipe, Tier)>>,
}

impl<'a> Background<'a> {
    /// `None` for a wheel's build, whose environment may be a temporary one.
    pub fn new(
        context: &'a BuildContext,
        Request { spec, host, .. }: Request<'a>,
        has_spare_job: bool,
    ) -> Option<Self> {
        let command = &host.background_command;
        let this = Self { context, command, has_spare_job, deferred: Mutex::default() };
        (!spec.is_for_a_wheel() && !command.is_empty()).then_some(this)
    }

    pub fn order(&self, recipe: &Recipe, tier: Tier) {
        match self.has_spare_job {
            true => self.start(recipe, tier),
            false => lock(&self.deferred).push((recipe.clone(), tier)),
        }
    }

    pub fn start_deferred(&self) {
        if self.context.tools.cancel.check().is_ok() {
            lock(&self.deferred).iter().for_each(|(recipe, tier)| self.start(recipe, *tier));
        }
    }

    /// The build does not depend on the process, so a failure shows only in verbose output.
    pub fn start(&self, recipe: &Recipe, tier: Tier) {
        let BuildContext { store, workspace, tools, emit, .. } = self.context;
        let launch = || -> Result<(), Error> {
            let job: BackgroundJob = (store.root().into(), recipe.clone(), tier);
            let (job, scratch) =
                (postcard::to_stdvec(&job).map_err(io::Error::other)?, workspace.scratch()?);
            Ok(tools.runner(scratch.path(), scratch.path()).launch(self.command, &job)?)
        };
        let header = &recipe.header;
        emit(Event::Detail(match launch() {
            Ok(()) => format!("precompiling <{header}> in the background"),
            Err(error) => format!("cannot precompile <{header}> in the background: {error}"),
        }));
    }
}
