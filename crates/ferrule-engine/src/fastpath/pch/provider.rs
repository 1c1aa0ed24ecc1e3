//! Provides precompiled headers to the compiles of one build, and has the missing ones made.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use ferrule_cache::{Artifact, Attempt, Index, Key, Moment};
use ferrule_toolchain::{Mode, Precompiled};
use serde::{Deserialize, Serialize};

use crate::context::build_context::BuildContext;
use crate::error::Error;
use crate::fastpath::pch::pch_spec::PchSpec;
use crate::fastpath::pch::prelude_spec::{PAUSE_AFTER_FAILURE, PreludeSpec};
use crate::observer::Event;
use crate::report::data::Skip;
use crate::request::Request;

pub(crate) const NEXT_BUILD_MAKES_IT: &str =
    "the next build makes it in the background, or run `ferrule warm` with the same options";

/// What the background process is given: the cache's folder, and what to make.
pub(crate) type BackgroundJob = (OsString, Order);

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Pch(Box<PchSpec>),
    Prelude(PreludeSpec),
}

/// A precompiled header in the store.
pub(crate) struct Pch {
    pub header: Precompiled,
    pub artifact: Artifact,
}

pub(crate) struct PchProvider<'a> {
    context: &'a BuildContext<'a>,
    /// The command that starts a background job. Empty if nothing is to be made in the background.
    background_command: &'a [OsString],
    /// Whether the caller asked for a precompiled header. If so, it is made after the first miss,
    /// and not the second.
    is_eager: bool,
    /// Whether the build leaves a job free. If not, background jobs start only after its own
    /// compiles.
    has_spare_job: bool,
    /// Each header that this build has missed, and whether it is being made. A build counts as one
    /// miss, however many sources it has.
    missed: Mutex<HashMap<Key, bool>>,
    deferred: Mutex<Vec<Order>>,
}

impl<'a> PchProvider<'a> {
    pub fn new(
        context: &'a BuildContext,
        Request { spec, host, .. }: Request<'a>,
        has_spare_job: bool,
    ) -> Self {
        // Leave nothing running after a wheel's build, since its environment may be a temporary one.
        let background_command =
            if spec.is_for_a_wheel() { &[][..] } else { &host.background_command };
        Self {
            context,
            background_command,
            is_eager: spec.wants_pch,
            has_spare_job,
            missed: Mutex::default(),
            deferred: Mutex::default(),
        }
    }

    /// `checked_from` is a moment from before anything was read to choose the header.
    pub fn get(&self, spec: &PchSpec, checked_from: Moment) -> Result<Pch, Skip> {
        let context = self.context;
        let (compilation, key) =
            spec.compilation(context).map_err(|error| Skip::because(error.to_string()))?;
        let hit = context
            .look_up(Index::Precompiled, key, compilation.roots())
            .map_err(|_| self.note_miss(spec, key))?;
        let headers = hit
            .manifest
            .inputs
            .first()
            .and_then(|inputs| context.store.files_read(inputs, compilation.roots()));
        let headers = headers.ok_or_else(|| {
            Skip::because("the list of its headers has been removed from the cache")
        })?;
        let header =
            Precompiled { file: hit.path, headers, prelude: compilation.source(), checked_from };
        Ok(Pch { header, artifact: hit.manifest.artifact })
    }

    /// Makes the header within this build, which has enough sources to repay that. If this fails,
    /// they are compiled without it.
    pub fn make_now(&self, spec: &PchSpec) -> Result<(), Error> {
        let (compilation, key) = spec.compilation(self.context)?;
        self.missed.lock().unwrap_or_else(PoisonError::into_inner).insert(key, true);
        let Attempt::Acquired(_lock) = self.context.store.try_lock(key) else { return Ok(()) };
        match spec.make(self.context, &compilation, (key, Mode::Precompile), false) {
            Err(Error::Interrupted) => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }

    /// Makes the header, or waits for the process that does, before any source needs it. The caller
    /// must hold no job.
    pub fn make_first(&self, spec: &PchSpec) -> Result<(), Error> {
        let (context, (compilation, key)) = (self.context, spec.compilation(self.context)?);
        let failure = Key::builder("precompiling failed").digest("header", key.digest()).finish();
        let _lock = context.lock(key)?;
        let failed = context.store.note::<SystemTime>(failure).and_then(|it| it.elapsed().ok());
        if failed.is_some_and(|age| age < PAUSE_AFTER_FAILURE) {
            return Ok(());
        }
        match spec.make(context, &compilation, (key, Mode::Precompile), false) {
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(_) => context.store.set_note(failure, &SystemTime::now()),
            Ok(_) => {}
        }
        Ok(())
    }

    pub fn start_deferred(&self) {
        let mut deferred = self.deferred.lock().unwrap_or_else(PoisonError::into_inner);
        if self.context.tools.cancel.check().is_ok() {
            deferred.drain(..).for_each(|order| self.launch(order));
        }
    }

    pub fn has_background(&self) -> bool {
        !self.background_command.is_empty()
    }

    fn note_miss(&self, spec: &PchSpec, key: Key) -> Skip {
        let is_ordered = *self
            .missed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key)
            .or_insert_with(|| self.order_if_due(key, || Order::Pch(spec.clone().into())));
        let missing = format!("<{}> has not been precompiled for these flags", spec.header);
        if is_ordered {
            return Skip::because(format!("{missing} yet; it is being made for later compiles"));
        }
        let skip = Skip::because(missing);
        if self.has_background() { skip.advise(NEXT_BUILD_MAKES_IT) } else { skip }
    }

    /// Notes a miss under `key`. At the second, it starts or queues a background job. Returns whether
    /// it did.
    pub fn order_if_due(&self, key: Key, order: impl FnOnce() -> Order) -> bool {
        let is_due =
            self.has_background() && (self.is_eager || self.context.store.toggle_note(key));
        if is_due && self.has_spare_job {
            self.launch(order());
        } else if is_due {
            self.deferred.lock().unwrap_or_else(PoisonError::into_inner).push(order());
        }
        is_due
    }

    /// Starts the background job. The build does not depend on it, so a failure shows only in
    /// verbose output.
    pub fn launch(&self, order: Order) {
        let header = match &order {
            Order::Pch(spec) => spec.header.clone(),
            Order::Prelude(spec) => spec.header.clone(),
        };
        let BuildContext { store, workspace, tools, emit, .. } = self.context;
        let launch = || -> Result<(), Error> {
            let job: BackgroundJob = (store.root().into(), order);
            let (job, scratch) =
                (postcard::to_stdvec(&job).map_err(io::Error::other)?, workspace.scratch()?);
            Ok(tools
                .runner(scratch.path(), scratch.path())
                .launch(self.background_command, &job)?)
        };
        emit(Event::Detail(match launch() {
            Ok(()) => format!("precompiling <{header}> in the background"),
            Err(error) => format!("cannot precompile <{header}> in the background: {error}"),
        }));
    }
}
