//! Lets a step start only when there is memory for it, counting the builds of other processes.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use ferrule_cache::{Attempt, Job, Key, Lock, Store};
use ferrule_sys::memory::{self, ProcessScan};
use ferrule_sys::{Cancel, Env, Usage};
use serde::{Deserialize, Serialize};

use crate::context::job_slots::Slot;
use crate::error::Error;
use crate::fallback_store;
use crate::observer::{Emit, Event};
use crate::plan::demand::{Demand, LastUsage, MIB};
use crate::request::policy::Policy;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Scanning the process list may take at most `1 / SCAN_TIME_DIVISOR` of one processor's time.
const SCAN_TIME_DIVISOR: u32 = 100;

/// A running step's memory reservation, which other processes can read.
#[derive(Serialize, Deserialize)]
struct Claim {
    scratch: OsString,
    bytes: u64,
    is_background: bool,
}

pub(crate) struct MemoryBudget<'a> {
    store: &'a Store,
    /// The store that holds the claims. All the user's processes on this machine share it, whatever
    /// their caches.
    register: Option<Store>,
    cancel: &'a Cancel,
    emit: Emit<'a>,
    /// The job limit for the whole process.
    pub jobs: usize,
    /// How far the parts of a step may exceed `jobs`. Without `MAX_JOBS` they may do so, as ninja's
    /// jobs do.
    overflow: usize,
    limit: AtomicUsize,
    running: AtomicUsize,
    /// How many parts of steps are running as extra jobs.
    extra: AtomicUsize,
    /// How many of the build's compiles have not ended.
    pub unfinished: AtomicUsize,
    /// The scratch folders of the steps that have had extra jobs.
    divided: Mutex<HashSet<PathBuf>>,
    is_closed: AtomicBool,
    has_backed_off: AtomicBool,
    /// Held by the one waiting step that is checking for free memory. The others queue behind it.
    queue: Mutex<()>,
    /// The highest peak of any step in this build. A project's sources tend to be alike, so this
    /// raises the guess for those that have never run.
    highest_peak: AtomicU64,
    /// The time at which the latest scan of processes expires, and that scan.
    process_scan: Mutex<(Instant, ProcessScan)>,
}

/// The right to run a step.
pub(crate) struct Permit<'a> {
    budget: &'a MemoryBudget<'a>,
    demand: Demand,
    bytes: u64,
    limit: usize,
    _job: Option<Job>,
    _slot: Slot,
    started: Instant,
}

impl<'a> MemoryBudget<'a> {
    pub fn new(
        store: &'a Store,
        env: &Env,
        policy: &Policy,
        cancel: &'a Cancel,
        emit: Emit<'a>,
    ) -> Self {
        let (running, extra, is_closed, queue, highest_peak) = Default::default();
        Self {
            store,
            register: fallback_store::stores(env).next(),
            cancel,
            emit,
            jobs: policy.job_limit(emit),
            overflow: if policy.max_jobs.is_some() { 0 } else { 1 },
            limit: AtomicUsize::new(1),
            running,
            extra,
            unfinished: AtomicUsize::new(0),
            divided: Mutex::default(),
            is_closed,
            has_backed_off: AtomicBool::new(false),
            queue,
            highest_peak,
            process_scan: Mutex::new((Instant::now(), ProcessScan::default())),
        }
    }

    pub fn allow(&self, jobs: usize) {
        self.limit.store(jobs.max(1), Relaxed);
    }

    /// How many steps are running now.
    pub fn running(&self) -> usize {
        self.running.load(Relaxed)
    }

    pub fn admit_no_more(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// Waits for a job slot and for memory. A step that would be the only one running always
    /// starts, however large it is.
    pub fn admit(
        &'a self,
        demand: Demand,
        at_least: u64,
        scratch: &Path,
    ) -> Result<Permit<'a>, Error> {
        let _head = ferrule_sys::lock(&self.queue);
        let remembered = self.remembered(demand);
        let mut has_told = false;
        loop {
            self.cancel.check()?;
            if self.is_closed.load(Relaxed) {
                return Err(Error::Interrupted);
            }
            let bytes = remembered.unwrap_or_else(|| self.guess(demand)).max(at_least);
            let limit = self.limit.load(Relaxed);
            // An extra job that took its slot first must not keep a step from starting.
            let slots = self.jobs + self.overflow.min(self.extra.load(Relaxed));
            let slot =
                (self.running.load(Relaxed) < limit).then(|| Slot::try_take(slots)).flatten();
            let pause = if slot.is_some() { POLL_INTERVAL } else { POLL_INTERVAL / 20 };
            if let Some(_slot) = slot {
                let _guard = self.lock_admission();
                if self.has_memory_for(bytes) {
                    let _job = self.claim(scratch, bytes, demand.is_background);
                    self.running.fetch_add(1, Relaxed);
                    return Ok(Permit {
                        budget: self,
                        demand,
                        bytes,
                        limit,
                        _job,
                        _slot,
                        started: Instant::now(),
                    });
                }
                if !std::mem::replace(&mut has_told, true) {
                    (self.emit)(Event::Waiting {
                        subject: format!("{} MiB of memory", bytes / MIB),
                    });
                }
            }
            std::thread::sleep(pause);
        }
    }

    /// Runs a part of a step as an extra job, if a slot and memory are free now. Returns whether it
    /// ran.
    pub fn try_run_extra_job(
        &self,
        demand: Demand,
        scratch: &Path,
        work: &mut dyn FnMut(),
    ) -> bool {
        // A compile that has yet to start comes first. A step's own job is idle while it waits for an extra one.
        let wanted = self.unfinished.load(Relaxed).min(self.jobs) + self.extra.load(Relaxed);
        if wanted >= self.jobs + self.overflow {
            return false;
        }
        let Some(_slot) = Slot::try_take(self.jobs + self.overflow)
            .filter(|_| !self.has_backed_off.load(Relaxed))
        else {
            return false;
        };
        let (bytes, turn) =
            (self.remembered(demand).unwrap_or_else(|| self.guess(demand)), self.lock_admission());
        if !self.has_memory_for(bytes) {
            drop(turn);
            std::thread::sleep(POLL_INTERVAL);
            return false;
        }
        // The part's usage is measured with its step's, so its claim names a folder that nothing
        // uses.
        static PARTS: AtomicU64 = AtomicU64::new(0);
        let part = scratch.join(format!("part-{}", PARTS.fetch_add(1, Relaxed)));
        let _job = self.claim(&part, bytes, false);
        drop(turn);
        ferrule_sys::lock(&self.divided).insert(scratch.into());
        self.extra.fetch_add(1, Relaxed);
        work();
        self.extra.fetch_sub(1, Relaxed);
        true
    }

    /// The memory for one of a step's jobs, by the step's last run.
    fn remembered(&self, demand: Demand) -> Option<u64> {
        self.store.note::<LastUsage>(demand.key).map(|(peak, _)| peak + peak / 8)
    }

    fn guess(&self, demand: Demand) -> u64 {
        demand.guess.max(self.highest_peak.load(Relaxed))
    }

    fn claim(&self, scratch: &Path, bytes: u64, is_background: bool) -> Option<Job> {
        let key = Key::builder("job").text("scratch", scratch).finish();
        let claim = Claim { scratch: scratch.into(), bytes, is_background };
        self.register.as_ref().map(|it| it.register_job(key, &claim))
    }

    /// Takes the lock that keeps two processes from claiming the same memory. It gives up after
    /// about two seconds, so that a suspended holder cannot block the others.
    fn lock_admission(&self) -> Option<Lock> {
        let (register, key) = (self.register.as_ref()?, Key::builder("admission").finish());
        (0..1000).find_map(|_| match register.try_lock(key) {
            Attempt::Acquired(lock) => Some(lock),
            Attempt::HeldBy(_) => {
                std::thread::sleep(Duration::from_millis(2));
                None
            }
        })
    }

    fn has_memory_for(&self, bytes: u64) -> bool {
        let claims: Vec<Claim> = self.register.iter().flat_map(Store::running_jobs).collect();
        let available = || memory::available().unwrap_or(u64::MAX);
        let claimed = claims.iter().map(|claim| claim.bytes).fold(bytes, u64::saturating_add);
        if claims.is_empty() || claimed <= available() {
            return true;
        }
        // The memory that a step already uses is not in `available`, so count only the rest of its
        // claim.
        let usages = claims.iter().map(|claim| (claim, self.usage(claim.scratch.as_ref())));
        let active: Vec<_> = usages.filter(|(_, usage)| !usage.is_stopped).collect();
        let to_come = active.iter().map(|(claim, usage)| claim.bytes.saturating_sub(usage.now));
        active.iter().all(|(claim, _)| claim.is_background)
            || to_come.fold(bytes, u64::saturating_add) <= available()
    }

    fn usage(&self, scratch: &Path) -> Usage {
        let mut process_scan = ferrule_sys::lock(&self.process_scan);
        let now = Instant::now();
        if process_scan.0 <= now {
            let fresh = ProcessScan::take();
            *process_scan =
                (now + (now.elapsed() * SCAN_TIME_DIVISOR).max(POLL_INTERVAL / 2), fresh);
        }
        process_scan.1.usage(scratch, ferrule_sys::lock(&self.divided).contains(scratch))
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
                    peak = peak.max(self.budget.usage(scratch).peak);
                    self.budget.highest_peak.fetch_max(peak, Relaxed);
                }
                peak
            });
            let result = work();
            drop(running);
            (result, watcher.join().unwrap_or_default())
        })
    }

    /// Records the peak memory and the time of a step that ran to its end.
    pub fn remember(&self, peak: u64) {
        if peak > 0 {
            self.budget
                .store
                .set_note(self.demand.key, &(peak, self.started.elapsed().as_millis() as u64));
        }
    }

    /// Halves the build's jobs, and gives the memory to ask for next time.
    pub fn back_off(&self, peak: u64) -> u64 {
        self.budget.has_backed_off.store(true, Relaxed);
        self.budget.limit.fetch_min((self.limit / 2).max(1), Relaxed);
        self.bytes.max(peak).saturating_mul(2)
    }

    pub fn was_alone(&self) -> bool {
        self.limit == 1
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.budget.running.fetch_sub(1, Relaxed);
    }
}
