//! Provides precompiled headers to the compiles of one build, and has the missing ones made.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ferrule_cache::{Artifact, Attempt, Index, Key, Moment};
use ferrule_toolchain::{Mode, Precompiled, Prelude};
use serde::{Deserialize, Serialize};

use crate::context::build_context::BuildContext;
use crate::error::Error;
use crate::fastpath::pch::pch_spec::PchSpec;
use crate::fastpath::pch::prelude_spec::PreludeSpec;
use crate::observer::Event;
use crate::report::data::Skip;
use crate::request::Request;

/// How long a build waits for a prelude that another process is making. A build without it would
/// slow its maker down, and so delay every later build too. Two cores need up to two minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(180);

/// What the background process is given: the cache's folder, and what to make.
pub(crate) type BackgroundJob = (OsString, Order);

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Pch(PchSpec),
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
    deferred: Mutex<Vec<PchSpec>>,
}

impl<'a> PchProvider<'a> {
    pub fn new(
        context: &'a BuildContext,
        Request { spec, host, .. }: Request<'a>,
        has_spare_job: bool,
    ) -> Self {
        // Precompile nothing in the background for a wheel. Its folders are gone by the next build,
        // and a precompiled header holds their paths.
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

    pub fn get(&self, spec: &PchSpec) -> Result<Pch, Skip> {
        let context = self.context;
        let (compilation, key) =
            spec.compilation(context).map_err(|error| Skip::because(error.to_string()))?;
        let checked_from = Moment::mark();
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

    /// Finds the prelude, or waits for the process that is making it. Failing that, it is ordered at
    /// once, since a harness may kill this build before its end.
    pub fn get_prelude(&self, spec: &PreludeSpec, installed: &[PathBuf]) -> Result<Prelude, Skip> {
        let context = self.context;
        let missed = || self.missed.lock().unwrap_or_else(PoisonError::into_inner);
        let missing = format!("the prelude for <{}> and these flags", spec.header);
        if let Some(prelude) = spec.look_up(context, installed) {
            return Ok(prelude);
        }
        if !missed().contains_key(&spec.key) {
            let is_free = context
                .lock_within(spec.key, LONGEST_WAIT, "precompiling headers for this build")
                .is_ok_and(|lock| lock.is_some());
            if let Some(prelude) = spec.look_up(context, installed) {
                return Ok(prelude);
            }
            missed().entry(spec.key).or_insert_with(|| {
                let is_due =
                    is_free && !self.background_command.is_empty() && spec.is_due(context.store);
                if is_due {
                    self.launch(&spec.header, Order::Prelude(spec.clone()));
                }
                is_due || !is_free
            });
        }
        Err(match (missed().get(&spec.key), spec.last_failure(context.store)) {
            (Some(true), _) => Skip::because(format!(
                "{missing} is not ready yet; it is being made for later compiles"
            )),
            (_, Some(error)) => Skip::because(format!(
                "{missing} could not be made: {}",
                error.lines().next().unwrap_or_default()
            ))
            .advise("run `ferrule warm --dep cuda` with the same flags to try again"),
            _ => Skip::because(format!("{missing} has not been made")).advise("the next build makes it in the background, or run `ferrule warm --dep cuda` with the same flags"),
        })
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

    pub fn start_deferred(&self) {
        let deferred = self.deferred.lock().unwrap_or_else(PoisonError::into_inner);
        if self.context.tools.cancel.check().is_ok() {
            deferred.iter().for_each(|spec| self.launch(&spec.header, Order::Pch(spec.clone())));
        }
    }

    fn note_miss(&self, spec: &PchSpec, key: Key) -> Skip {
        let is_ordered = *self
            .missed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key)
            .or_insert_with(|| self.order_if_due(spec, key));
        let missing = format!("<{}> has not been precompiled for these flags", spec.header);
        if is_ordered {
            return Skip::because(format!("{missing} yet; it is being made for later compiles"));
        }
        let skip = Skip::because(missing);
        if self.background_command.is_empty() {
            skip
        } else {
            skip.advise("the next build makes it in the background, or run `ferrule warm` with the same flags")
        }
    }

    /// Starts or queues a background job for the header, if one is due. Returns whether it did.
    fn order_if_due(&self, spec: &PchSpec, key: Key) -> bool {
        let is_due = !self.background_command.is_empty()
            && (self.is_eager || self.context.store.toggle_note(key));
        if is_due && self.has_spare_job {
            self.launch(&spec.header, Order::Pch(spec.clone()));
        } else if is_due {
            self.deferred.lock().unwrap_or_else(PoisonError::into_inner).push(spec.clone());
        }
        is_due
    }

    /// Starts the background job. The build does not depend on it, so a failure shows only in
    /// verbose output.
    fn launch(&self, header: &str, order: Order) {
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
