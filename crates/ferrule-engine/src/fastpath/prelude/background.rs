//! Has preludes made by a process that outlives the build.

use std::ffi::OsString;
use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ferrule_cache::{Key, Lock};
use ferrule_prelude::Recipe;
use ferrule_sys::{lock, schedule};
use serde::{Deserialize, Serialize};

use crate::context::build_context::BuildContext;
use crate::error::Error;
use crate::fastpath::prelude::maker::{self, Wanted};
use crate::observer::Event;
use crate::request::Request;

/// How long the process leaves the processors to the build that started it.
const LONGEST_HEAD_START: Duration = Duration::from_secs(60);

/// What the background process is given.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub cache: OsString,
    recipe: Recipe,
    wanted: Wanted,
    /// A lock that the build holds while its compiles need every processor.
    after: Option<Key>,
}

impl Order {
    /// The lock that the process holds from its start. It takes the recipe's own only once its turn has come.
    pub fn key_for(recipe: &Recipe) -> Key {
        Key::builder("ordered prelude").digest("prelude", recipe.key.digest()).finish()
    }

    /// Does the background process's work.
    pub fn fill(&self, context: &BuildContext) -> Result<(), Error> {
        self.make(context)?;
        context.workspace.remember_large_files();
        Ok(())
    }

    fn make(&self, context: &BuildContext) -> Result<(), Error> {
        let wait = |key, limit| {
            let end = Instant::now() + limit;
            context.lock_unless(key, || Instant::now() > end, "")
        };
        // A build holds the lock for a moment, to learn whether anyone else does.
        let Some(_ordered) = wait(Self::key_for(&self.recipe), Duration::from_secs(1))? else {
            return Ok(());
        };
        drop(self.after.map(|it| wait(it, LONGEST_HEAD_START)).transpose()?);
        // The makers of each kind take turns, so that a stream of new flags cannot fill the machine.
        let turn = Key::builder("a maker's turn")
            .texts("cuda", self.recipe.is_cuda.then_some(""))
            .texts("cut header", self.recipe.is_for_cut_header().then_some(""))
            .texts("header", self.recipe.has_header().then_some(""))
            .finish();
        let first = wait(turn, Duration::ZERO)?;
        if first.is_none() {
            // Builds find another maker's support object through this list, which they would have to wait for.
            schedule::yielding_if(true, || self.recipe.list_bodies(self.wanted.optimises, context));
        }
        let _turn = first.map_or_else(|| context.lock(turn), Ok)?;
        let _lock = context.lock(self.recipe.key)?;
        // An optimised support object takes twice as long, and so would slow more builds down.
        let steps = if self.wanted.optimises && !self.recipe.has_header() { 4 } else { 0 };
        schedule::nicer_by(steps, || {
            maker::make(&self.recipe, self.wanted, context, true).map(drop)
        })
    }
}

/// The processes wait until the build leaves a job free.
enum Busy {
    /// They wait for this lock, which the first order takes.
    Yes(Option<(Key, Lock)>),
    No,
}

pub(crate) struct Background<'a> {
    context: &'a BuildContext<'a>,
    command: &'a [OsString],
    busy: Mutex<Busy>,
}

impl<'a> Background<'a> {
    /// `None` for a wheel's build, whose environment may be a temporary one.
    pub fn new(
        context: &'a BuildContext,
        Request { spec, host, .. }: Request<'a>,
        has_spare_job: bool,
    ) -> Option<Self> {
        let command = &host.background_command;
        let busy = if has_spare_job { Busy::No } else { Busy::Yes(None) };
        let this = Self { context, command, busy: busy.into() };
        (!spec.is_for_a_wheel() && !command.is_empty()).then_some(this)
    }

    pub fn leave_a_job(&self) {
        *lock(&self.busy) = Busy::No;
    }

    /// The process starts at once, since a harness may kill the build before its end. The build does not depend
    /// on it, so a failure shows only in verbose output.
    pub fn order(&self, recipe: &Recipe, wanted: Wanted) {
        let BuildContext { store, workspace, tools, emit, .. } = self.context;
        let launch = || -> Result<(), Error> {
            let scratch = workspace.scratch()?;
            let key = Key::builder("busy build").text("folder", scratch.path()).finish();
            let after = match &mut *lock(&self.busy) {
                Busy::Yes(Some((key, _))) => Some(*key),
                Busy::Yes(held) => Some(held.insert((key, self.context.lock(key)?)).0),
                Busy::No => None,
            };
            // An optimised support object serves all, so once one is ordered no other is, even before it is ready.
            let optimised =
                Key::builder("optimised support is wanted").text("folder", &recipe.folder).finish();
            let wanted = Wanted {
                optimises: wanted.optimises || store.note(optimised) == Some(true),
                ..wanted
            };
            store.set_note(optimised, &wanted.optimises);
            let order = Order { cache: store.root().into(), recipe: recipe.clone(), wanted, after };
            let order = postcard::to_stdvec(&order).map_err(io::Error::other)?;
            Ok(tools.runner(scratch.path(), scratch.path()).launch(self.command, &order)?)
        };
        let header = &recipe.header;
        emit(Event::Detail(match launch() {
            Ok(()) => format!("precompiling <{header}> in the background"),
            Err(error) => format!("cannot precompile <{header}> in the background: {error}"),
        }));
    }
}
