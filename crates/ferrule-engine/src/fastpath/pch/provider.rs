//! Provides preludes to the compiles of one build, and decides when and where a missing one is made.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferrule_cache::{Key, Moment};
use ferrule_toolchain::{Language, Prelude, own_sources};

use crate::context::build_context::BuildContext;
use crate::fastpath::pch::background::Background;
use crate::fastpath::pch::opening::Opening;
use crate::fastpath::pch::prelude_spec::{PreludeSpec, Users};
use crate::framework::{FRAMEWORK, Tier};
use crate::report::data::Skip;
use crate::request::Request;

/// How long a build that compiles CUDA waits for a prelude that another process is making. Without
/// it, the build would slow its maker down, and so delay every later build too. Two cores need two
/// or three minutes.
const WAIT_WITH_CUDA: Duration = Duration::from_secs(180);
/// The same for any other build. It is about what the build loses by going on without the prelude.
const WAIT_WITHOUT_CUDA: Duration = Duration::from_secs(15);
/// How often a waiting compile looks whether the prelude's header is ready.
const HEADER_POLL: Duration = Duration::from_millis(500);
const ACTIVITY: &str = "precompiling headers for this build";

/// How much of a prelude its user needs now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// Enough to compile C++. The support object may be missing if this build is sure to get it.
    Header,
    Whole,
    /// The whole, but only if it is ready. The caller holds a job, which making it would wait for.
    Ready,
}

pub(crate) struct PreludeProvider<'a> {
    context: &'a BuildContext<'a>,
    pub background: Option<Background<'a>>,
    /// Whether the caller asked for a precompiled header. If so, it is ordered at the first miss.
    is_eager: bool,
    /// The sources that are compiled in this build, or by the whole `setup.py` that asked for it.
    sources: Vec<PathBuf>,
    /// Whether this build compiles a CUDA source. One that is a hit does not count.
    has_cuda: bool,
    /// Each prelude that this build has missed, and whether it is being made. A build counts as one
    /// miss, however many sources it has.
    missed: Mutex<HashMap<Key, bool>>,
}

impl<'a> PreludeProvider<'a> {
    pub fn new(
        context: &'a BuildContext,
        request: Request<'a>,
        has_spare_job: bool,
        (sources, has_cuda): (Vec<PathBuf>, bool),
    ) -> Self {
        let background = Background::new(context, request, has_spare_job);
        let is_eager = request.spec.wants_pch;
        Self { context, background, is_eager, sources, has_cuda, missed: Mutex::default() }
    }

    /// Finds the prelude, makes it, or waits for the process that is making it. Failing that, it may
    /// be ordered for later builds.
    pub fn get(
        &self,
        spec: &PreludeSpec,
        users: Users,
        (tier, read_from): (Tier, Moment),
        need: Need,
    ) -> Result<Prelude, Skip> {
        let context = self.context;
        let look_up = || spec.look_up(context, users.installed, (tier, read_from));
        let missed = || self.missed.lock().unwrap_or_else(PoisonError::into_inner);
        let has_failed = || spec.last_failure(context.store).is_some();
        if let Some(prelude) = look_up() {
            return Ok(prelude);
        }
        if !missed().contains_key(&spec.key) && !has_failed() {
            let of_twin =
                || spec.has_twin(context, users.installed, (tier, read_from)).then_some(tier);
            let to_make =
                self.tier_to_make_now(spec, users).map(|it| it.max(tier)).or_else(of_twin);
            let to_make = to_make.filter(|_| need != Need::Ready);
            let limit = match (to_make.is_some(), self.has_cuda) {
                (true, _) => Duration::MAX,
                (false, _) if !spec.is_cut() => Duration::ZERO,
                (false, true) => WAIT_WITH_CUDA,
                (false, false) => WAIT_WITHOUT_CUDA,
            };
            let (started, mut polled, mut header) = (Instant::now(), Instant::now(), None);
            let gives_up = || {
                if need == Need::Header && to_make.is_some() && polled.elapsed() >= HEADER_POLL {
                    header = spec.look_up_header(context, users.installed, read_from);
                    polled = Instant::now();
                }
                header.is_some() || started.elapsed() >= limit
            };
            let lock = context.lock_unless(spec.key, gives_up, ACTIVITY).ok().flatten();
            if let Some(header) = header {
                return Ok(header);
            }
            let is_free = lock.is_some();
            if let Some(tier) = to_make.filter(|_| is_free && !has_failed() && look_up().is_none())
            {
                // A failure is noted in the cache, and is reported below.
                let _ = spec.make(context, tier, false);
            }
            drop(lock);
            if let Some(prelude) = look_up() {
                return Ok(prelude);
            }
            missed()
                .entry(spec.key)
                .or_insert_with(|| !is_free || !has_failed() && self.order(spec));
        }
        let missing = format!(
            "the {} for <{}> and these flags",
            if spec.is_cut() { "prelude" } else { "precompiled header" },
            spec.header
        );
        let skip = |state: &str| Skip::because(format!("{missing} {state}"));
        Err(match (missed().get(&spec.key), spec.last_failure(context.store)) {
            (Some(true), _) => skip("is not ready yet; it is being made for later compiles"),
            (_, Some(error)) => skip(&format!("could not be made: {error}"))
                .advise("run `ferrule warm` with the same options to try again"),
            _ if self.background.is_some() => {
                skip("has not been made").advise("the next build makes it in the background, or run `ferrule warm` with the same options")
            }
            _ => {
                let side_by_side = self.sources_behind(spec, users).len().min(context.budget.jobs);
                spec.add_rounds_without(context.store, 1.0 / side_by_side.max(1) as f32);
                skip("has not been made, and too few sources have needed it to repay that")
            }
        })
    }

    /// The tier that this build's sources need, if it pays to make the prelude first. That takes as
    /// long as three rounds of C++ compiles, or one of CUDA. It pays if this build has more, or if
    /// earlier builds have already spent as much without it.
    fn tier_to_make_now(&self, spec: &PreludeSpec, users: Users) -> Option<Tier> {
        // The framework's own builder precompiles this header before its first kernel.
        if spec.header == FRAMEWORK.generated_code_header {
            return Some(Tier::Whole);
        }
        let cost: u8 = if users.language == Language::Cuda { 1 } else { 3 };
        let (sources, folders) = (self.sources_behind(spec, users), users.folders());
        let pays = sources.len() > usize::from(cost) * self.context.budget.jobs
            || spec.rounds_without(self.context.store) >= f32::from(cost);
        let tiers = sources
            .iter()
            .map(|it| Tier::needed_by_all(&own_sources(it, &folders, users.installed)));
        pays.then(|| tiers.max())?
    }

    /// The sources that would use the prelude.
    fn sources_behind(&self, spec: &PreludeSpec, users: Users) -> Vec<&PathBuf> {
        let is_user = |source: &&PathBuf| {
            let opening = || Opening::read(source, users.tool, users.workdir, users.installed);
            Language::of(source).is_ok_and(|it| it == users.language)
                && opening().candidates().next().is_some_and(|it| it.header == spec.header)
        };
        self.sources.iter().filter(is_user).collect()
    }

    /// Has the prelude made in the background if that is due, and returns whether it was.
    ///
    /// Most preludes wait for a second miss, since some callers have new flags in every build. The
    /// cache's first ones for CUDA start at once, since a harness may kill this build before its end.
    fn order(&self, spec: &PreludeSpec) -> bool {
        let (Some(background), store) = (&self.background, self.context.store) else {
            return false;
        };
        if self.has_cuda && spec.is_cut() {
            let is_due = spec.is_first(store) || store.toggle_note(spec.key);
            return is_due.then(|| background.start(spec)).is_some();
        }
        (self.is_eager || store.toggle_note(spec.key)).then(|| background.order(spec)).is_some()
    }
}
