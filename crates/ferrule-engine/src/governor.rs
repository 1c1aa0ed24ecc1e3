//! Lets a step start only when there is memory for it, counting the builds of other processes.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferrule_cache::{Attempt, Job, Key, Lock, Store};
use ferrule_toolchain::memory::{self, Census, Usage};
use ferrule_toolchain::{Cancel, Env, Language};
use serde::{Deserialize, Serialize};

use crate::front::Report;
use crate::slots::Slot;
use crate::{Error, Event, refuge, schedule};

const MIB: u64 = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Looking at processes may take one part in this many of a processor's time.
const CENSUS_SHARE: u32 = 100;

/// How much memory a step will need.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// Its peak is remembered under this. It leaves out the source's text, so it outlasts edits.
    key: Key,
    /// For a step that has never run.
    guess: u64,
    /// No other step waits for this one to end.
    is_background: bool,
}

impl Demand {
    pub fn of_compile(subject: Key, language: Language, with_torch: bool) -> Self {
        let guess = match (language, with_torch) {
            (Language::C, _) => 128,
            (Language::Cpp, false) => 512,
            (Language::Cuda | Language::Hip, false) => 1024,
            (Language::Cpp, true) => 2560,
            (Language::Cuda | Language::Hip, true) => 4096,
        };
        Self::new(subject, guess * MIB)
    }

    pub fn of_link(subject: Key) -> Self {
        Self::new(subject, 256 * MIB)
    }

    #[must_use]
    pub fn in_background(self, is_background: bool) -> Self {
        Self { is_background, ..self }
    }

    /// In milliseconds. A step that has never run is taken to last in proportion to its memory.
    pub fn expected_time(&self, store: &Store) -> u64 {
        store.note::<Past>(self.key).map_or(self.guess / MIB * 10, |(_, time)| time)
    }

    fn new(subject: Key, guess: u64) -> Self {
        let key = Key::builder("peak memory").digest("step", subject.digest()).finish();
        Self { key, guess, is_background: false }
    }
}

/// A step's last peak of memory, and its time in milliseconds.
type Past = (u64, u64);

/// What other processes are told of a running step.
#[derive(Serialize, Deserialize)]
struct Claim {
    scratch: OsString,
    bytes: u64,
    is_background: bool,
}

pub(crate) struct Governor<'a> {
    store: &'a Store,
    /// Shared by the user's processes on this machine, whatever their caches.
    register: Option<Store>,
    cancel: &'a Cancel,
    report: Report<'a>,
    /// For the whole process.
    pub jobs: usize,
    /// Without `MAX_JOBS`, a step's own parts may go beyond that, as ninja's jobs do.
    overflow: usize,
    limit: AtomicUsize,
    running: AtomicUsize,
    is_closed: AtomicBool,
    has_backed_off: AtomicBool,
    /// Only the step at the head of the queue looks for room.
    queue: Mutex<()>,
    /// A project's sources tend to be alike, so this is the guess for those that have never run.
    highest_peak: AtomicU64,
    /// With the time at which it is out of date.
    census: Mutex<(Instant, Census)>,
}

/// Leave to run a step.
pub(crate) struct Permit<'a> {
    governor: &'a Governor<'a>,
    demand: Demand,
    bytes: u64,
    limit: usize,
    _job: Option<Job>,
    _slot: Slot,
    started: Instant,
}

impl<'a> Governor<'a> {
    pub fn new(store: &'a Store, env: &Env, cancel: &'a Cancel, report: Report<'a>) -> Self {
        let (running, is_closed, queue, highest_peak) = Default::default();
        Self {
            store,
            register: refuge::stores(env).next(),
            cancel,
            report,
            jobs: schedule::job_limit(env, report),
            overflow: if env.get("MAX_JOBS").is_some() { 0 } else { 1 },
            limit: AtomicUsize::new(1),
            running,
            is_closed,
            has_backed_off: AtomicBool::new(false),
            queue,
            highest_peak,
            census: Mutex::new((Instant::now(), Census::default())),
        }
    }

    pub fn allow(&self, jobs: usize) {
        self.limit.store(jobs.max(1), Relaxed);
    }

    pub fn admit_no_more(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// Waits for room. A step that would be the only one always starts, however large it is.
    pub fn admit(
        &'a self,
        demand: Demand,
        at_least: u64,
        scratch: &Path,
    ) -> Result<Permit<'a>, Error> {
        let _head = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let remembered = self.store.note::<Past>(demand.key).map(|(peak, _)| peak + peak / 8);
        let mut has_told = false;
        loop {
            self.cancel.check()?;
            if self.is_closed.load(Relaxed) {
                return Err(Error::Interrupted);
            }
            let bytes = remembered
                .unwrap_or(demand.guess.max(self.highest_peak.load(Relaxed)))
                .max(at_least);
            let limit = self.limit.load(Relaxed);
            let slot =
                (self.running.load(Relaxed) < limit).then(|| Slot::try_take(self.jobs)).flatten();
            let pause = if slot.is_some() { POLL_INTERVAL } else { POLL_INTERVAL / 20 };
            if let Some(_slot) = slot {
                let _turn = self.take_turn();
                if self.has_room_for(bytes) {
                    let claim = Claim {
                        scratch: scratch.into(),
                        bytes,
                        is_background: demand.is_background,
                    };
                    let key = Key::builder("job").text("scratch", scratch).finish();
                    let _job = self.register.as_ref().map(|it| it.register_job(key, &claim));
                    self.running.fetch_add(1, Relaxed);
                    return Ok(Permit {
                        governor: self,
                        demand,
                        bytes,
                        limit,
                        _job,
                        _slot,
                        started: Instant::now(),
                    });
                }
                if !std::mem::replace(&mut has_told, true) {
                    (self.report)(Event::Waiting {
                        subject: format!("{} MiB of memory", bytes / MIB),
                    });
                }
            }
            std::thread::sleep(pause);
        }
    }

    /// Runs a part of a step as one more job, if there is room now. Tells whether there was.
    pub fn run_if_spare(&self, demand: Demand, scratch: &Path, work: &mut dyn FnMut()) -> bool {
        let Some(_slot) = Slot::try_take(self.jobs + self.overflow)
            .filter(|_| !self.has_backed_off.load(Relaxed))
        else {
            return false;
        };
        let (bytes, turn) = (
            self.store.note::<Past>(demand.key).map_or(demand.guess, |(peak, _)| peak),
            self.take_turn(),
        );
        if !self.has_room_for(bytes) {
            drop(turn);
            std::thread::sleep(POLL_INTERVAL);
            return false;
        }
        // What it takes is counted with the step, so its claim names no folder of its own.
        static PARTS: AtomicU64 = AtomicU64::new(0);
        let part = scratch.join(format!("part-{}", PARTS.fetch_add(1, Relaxed)));
        let key = Key::builder("job").text("scratch", &part).finish();
        let _job = self.register.as_ref().map(|it| {
            it.register_job(key, &Claim { scratch: part.into(), bytes, is_background: false })
        });
        drop(turn);
        work();
        true
    }

    /// Keeps two processes from taking the same room. A stopped holder must not stop the rest.
    fn take_turn(&self) -> Option<Lock> {
        let (register, key) = (self.register.as_ref()?, Key::builder("admission").finish());
        (0..1000).find_map(|_| match register.try_lock(key) {
            Attempt::Acquired(lock) => Some(lock),
            Attempt::HeldBy(_) => {
                std::thread::sleep(Duration::from_millis(2));
                None
            }
        })
    }

    fn has_room_for(&self, bytes: u64) -> bool {
        let claims: Vec<Claim> = self.register.iter().flat_map(Store::running_jobs).collect();
        let available = || memory::available().unwrap_or(u64::MAX);
        let claimed = claims.iter().map(|claim| claim.bytes).fold(bytes, u64::saturating_add);
        if claims.is_empty() || claimed <= available() {
            return true;
        }
        // What a step has taken already is no longer among the available memory.
        let usages = claims.iter().map(|claim| (claim, self.usage(claim.scratch.as_ref())));
        let active: Vec<_> = usages.filter(|(_, usage)| !usage.is_stopped).collect();
        let to_come = active.iter().map(|(claim, usage)| claim.bytes.saturating_sub(usage.now));
        active.iter().all(|(claim, _)| claim.is_background)
            || to_come.fold(bytes, u64::saturating_add) <= available()
    }

    fn usage(&self, scratch: &Path) -> Usage {
        let mut census = self.census.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        if census.0 <= now {
            let fresh = Census::take();
            *census = (now + (now.elapsed() * CENSUS_SHARE).max(POLL_INTERVAL / 2), fresh);
        }
        census.1.usage(scratch)
    }
}

impl Permit<'_> {
    /// Runs `work`, and gives the most memory that its tools were seen to take.
    pub fn watch<T>(&self, scratch: &Path, work: impl FnOnce() -> T) -> (T, u64) {
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let watcher = scope.spawn(move || {
                let mut peak = 0;
                while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    peak = peak.max(self.governor.usage(scratch).peak);
                    self.governor.highest_peak.fetch_max(peak, Relaxed);
                }
                peak
            });
            let result = work();
            drop(running);
            (result, watcher.join().unwrap_or_default())
        })
    }

    /// For a step that ran to its end.
    pub fn remember(&self, peak: u64) {
        if peak > 0 {
            self.governor
                .store
                .set_note(self.demand.key, &(peak, self.started.elapsed().as_millis() as u64));
        }
    }

    /// Halves the build's jobs, and gives the memory to ask for next time.
    pub fn back_off(&self, peak: u64) -> u64 {
        self.governor.has_backed_off.store(true, Relaxed);
        self.governor.limit.fetch_min((self.limit / 2).max(1), Relaxed);
        self.bytes.max(peak).saturating_mul(2)
    }

    pub fn was_alone(&self) -> bool {
        self.limit == 1
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.governor.running.fetch_sub(1, Relaxed);
    }
}
