//! What the steps of one build work with, and how a step's product is stored or its failure
//! explained.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use ferrule_cache::{
    Artifact, Attempt, Checker, Hit, Index, Inputs, Key, Lock, Manifest, Miss, Roots,
    SUPPORT_OBJECT, Shelf, Store, Uncacheable, Workspace,
};
use ferrule_sys::{Cancel, Env, argv};
use ferrule_toolchain::{Diagnostic, Ran, Symptom, Toolbox};

use crate::context::memory_budget::MemoryBudget;
use crate::error::{Cause, Error, Failure, Transcript};
use crate::hints;
use crate::observer::{Emit, Event};
use crate::request::policy::Policy;

/// The words by which the warning about an uncacheable result is recognised.
pub(crate) const NOT_CACHED: &str = "is not cached";
const LOCK_RETRY: Duration = Duration::from_millis(20);

pub(crate) struct BuildContext<'a> {
    pub name: &'a str,
    pub store: &'a Store,
    /// The read-only caches behind it.
    pub layers: Vec<Store>,
    pub workspace: Workspace<'a>,
    pub budget: MemoryBudget<'a>,
    pub tools: Toolbox<'a>,
    pub policy: &'a Policy,
    pub emit: Emit<'a>,
    transcript: Mutex<Transcript>,
}

/// A step's product, in the store.
pub(crate) struct Made {
    pub artifact: Artifact,
    /// What the product depends on, or why it must not be cached.
    pub inputs: Result<Inputs, Uncacheable>,
    pub attachment: Vec<u8>,
}

impl Made {
    /// `None` if the product must not be cached.
    pub fn manifest(&self) -> Option<Manifest> {
        let (artifact, attachment) = (self.artifact.clone(), self.attachment.clone());
        Some(Manifest { inputs: vec![self.inputs.clone().ok()?], artifact, attachment })
    }
}

impl From<Hit> for Made {
    fn from(hit: Hit) -> Self {
        hit.manifest.into()
    }
}

impl From<Manifest> for Made {
    fn from(Manifest { mut inputs, artifact, attachment }: Manifest) -> Self {
        Self { inputs: Ok(inputs.pop().unwrap_or_default()), artifact, attachment }
    }
}

impl BuildContext<'_> {
    /// Runs `work` with a context that reports each command.
    pub fn open<T>(
        name: &str,
        store: &Store,
        (env, policy): (&Env, &Policy),
        emit: Emit,
        cancel: &Cancel,
        work: impl FnOnce(&BuildContext) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let announce = |argv: &[OsString]| emit(Event::Output(argv::quote(argv)));
        let mut tools = Toolbox::new(env, cancel, store, policy.has_fast_paths, &announce);
        tools.is_forced = policy.is_forced;
        work(&BuildContext {
            name,
            store,
            layers: policy.layers_behind(store, env).collect(),
            workspace: store.workspace()?,
            budget: MemoryBudget::new(store, env, policy, cancel, emit),
            tools,
            policy,
            emit,
            transcript: Mutex::default(),
        })
    }

    pub fn look_up(&self, index: Index, key: Key, roots: &Roots) -> Result<Hit, Miss> {
        self.hold(Checker::repairing(self.store).look_up(index, key, &[roots])?)
    }

    /// Keeps a hit from being trimmed while this build lasts.
    pub fn hold(&self, hit: Hit) -> Result<Hit, Miss> {
        self.workspace.hold(&hit.manifest.artifact).then_some(hit).ok_or(Miss::Removed)
    }

    /// Waits for the key's lock. There is no time-out, since real builds can take hours.
    pub fn lock(&self, key: Key) -> Result<Lock, Error> {
        loop {
            if let Some(lock) = self.lock_unless(key, || false, "building the same")? {
                return Ok(lock);
            }
        }
    }

    /// Waits for the key's lock until `gives_up`. `activity` is what its holder is doing.
    pub fn lock_unless(
        &self,
        key: Key,
        mut gives_up: impl FnMut() -> bool,
        activity: &str,
    ) -> Result<Option<Lock>, Error> {
        let _span = self.tools.env.span("lock");
        let mut last_holder = String::new();
        loop {
            match self.store.try_lock(key) {
                Attempt::Acquired(lock) => return Ok(Some(lock)),
                Attempt::HeldBy(_) if gives_up() => return Ok(None),
                Attempt::HeldBy(holder) if holder != last_holder => {
                    (self.emit)(Event::Waiting {
                        subject: format!("{holder}, which is {activity}"),
                    });
                    last_holder = holder;
                }
                Attempt::HeldBy(_) => {}
            }
            self.tools.cancel.check()?;
            std::thread::sleep(LOCK_RETRY);
        }
    }

    /// Stores a run's product, and then its manifest. If the tool failed, returns an error that
    /// shows `command`.
    pub fn keep(
        &self,
        ran: Ran,
        index: Index,
        key: Key,
        command: &[OsString],
    ) -> Result<Made, Error> {
        self.keep_with(ran, (index, key), command, Vec::new())
    }

    /// Like [`Self::keep`], with an attachment for the manifest.
    pub fn keep_with(
        &self,
        ran: Ran,
        (index, key): (Index, Key),
        command: &[OsString],
        attachment: Vec<u8>,
    ) -> Result<Made, Error> {
        let _span = self.tools.env.span("store");
        let output = String::from_utf8_lossy(&ran.outcome.output);
        self.transcript().all += &output;
        if !ran.succeeded() {
            self.transcript().of_failures += &output;
            return Err(self.failure(&ran, command));
        }
        if !output.is_empty() {
            (self.emit)(Event::Output(output.trim_end().into()));
        }
        let is_local = index == Index::Precompiled && !ran.product.ends_with(SUPPORT_OBJECT);
        let shelf = if is_local { Shelf::Precompiled } else { Shelf::Main };
        let artifact = self.workspace.add_file(shelf, &ran.product)?;
        let inputs = match ran.facts {
            Ok(facts) => Ok(self.store.save_inputs(facts)?),
            Err(uncacheable) => {
                (self.emit)(Event::Warning(format!(
                    "{} of extension '{}' {NOT_CACHED}: {uncacheable}",
                    artifact.name.display(),
                    self.name
                )));
                Err(uncacheable)
            }
        };
        let made = Made { artifact, inputs, attachment };
        made.manifest().map(|it| self.store.publish(index, key, &it)).transpose()?;
        Ok(made)
    }

    pub fn transcript(&self) -> MutexGuard<'_, Transcript> {
        ferrule_sys::lock(&self.transcript)
    }

    pub fn failure(&self, ran: &Ran, command: &[OsString]) -> Error {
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
            format!("$ {}\n", argv::quote(&ran.argv)).as_bytes(),
            output,
            format!("[{status}]\n").as_bytes(),
        ]
        .concat();
        Error::Failed(Box::new(Failure {
            hint: hints::for_failure(diagnostic.headline(), ran.symptom()),
            cause: if ran.symptom() == Some(Symptom::DiskFull) {
                Cause::DiskFull
            } else {
                Cause::Tool
            },
            diagnostic,
            command: argv::quote(command),
            output: String::from_utf8_lossy(output).into(),
            ending: status.code().filter(|code| *code != 0).map(|code| (code, output.clone())),
            transcript: Transcript::default(),
            log: self.store.save_log(self.name, &log).ok(),
            source: None,
            inputs: ran.facts.clone().ok().and_then(|facts| self.store.save_inputs(facts).ok()),
        }))
    }
}
