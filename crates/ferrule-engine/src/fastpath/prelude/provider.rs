//! Provides preludes to the compiles of one build, and decides when and where a missing one is made.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ferrule_cache::{Attempt, Key, Moment};
use ferrule_prelude::{Command, CutOutcome, Opening, Prelude, Recipe, Skip};
use ferrule_toolchain::{Compilation, Language, own_sources};

use crate::context::build_context::BuildContext;
use crate::fastpath::prelude::background::{Background, Order};
use crate::fastpath::prelude::maker::{self, Wanted, is_frameworks};
use crate::fastpath::prelude::notes::Notes;
use crate::framework::{FRAMEWORK, LIBRARIES, Tier};
use crate::plan::demand::Demand;
use crate::request::Request;

/// The least cache limits under which a build makes or orders a prelude, for the framework and for other
/// libraries. A smaller cache would soon remove it, and then make it again.
const ROOM_FOR_FRAMEWORK: u64 = 2 << 30;
const ROOM_FOR_OTHERS: u64 = 400 << 20;
/// How often a waiting compile looks whether the prelude is ready.
const POLL: Duration = Duration::from_millis(250);
/// The miss at which a prelude is ordered, unless two come in a row. It costs about as much as that many builds
/// lose without it.
pub(super) const MISSES: u32 = 8;
/// A prelude whose sources can have cut headers is ordered once they have run this many slow steps instead. It
/// costs about as much.
const SLOW_STEPS: u32 = 48;
const ACTIVITY: &str = "precompiling headers for this build";

/// How much of a prelude its user needs now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// Enough to compile C++. The support object may be missing if this build is sure to get it.
    Header,
    AllParts,
}

pub(crate) struct PreludeProvider<'a> {
    pub(super) context: &'a BuildContext<'a>,
    pub(super) background: Option<Background<'a>>,
    /// Whether the caller asked for a precompiled header. If so, it is ordered at the first miss.
    is_eager: bool,
    /// The sources that are compiled in this build, or by the whole `setup.py` that asked for it.
    sources: Vec<PathBuf>,
    /// Whether any of its compiles is optimised.
    optimises: bool,
    /// Each prelude that this build has missed, and whether it is being made. A build counts as one
    /// miss, however many sources it has.
    missed: Mutex<HashMap<Key, bool>>,
    /// Those of them that the build before it has missed too.
    pub(super) repeated: Mutex<HashSet<Key>>,
    /// Whether the caller has been told of a wait.
    has_told: AtomicBool,
}

impl<'a> PreludeProvider<'a> {
    pub fn new(
        context: &'a BuildContext,
        request: Request<'a>,
        sources: Vec<PathBuf>,
        compilations: &[&Compilation],
    ) -> Self {
        let has_cuda = compilations.iter().any(|it| it.language() == Language::Cuda);
        let optimises = compilations.iter().any(|it| it.is_optimised());
        // nvcc runs two steps at once.
        let has_spare_job = compilations.len() + usize::from(has_cuda) < context.budget.jobs;
        let background = Background::new(context, request, has_spare_job);
        let is_eager = request.spec.wants_pch;
        Self {
            context,
            background,
            is_eager,
            sources,
            optimises,
            missed: Mutex::default(),
            repeated: Mutex::default(),
            has_told: false.into(),
        }
    }

    /// Finds the prelude, or makes it if that pays. Failing that, it may be ordered for later builds.
    /// `demand` is that of the compile which asks.
    pub fn get(
        &self,
        recipe: &Recipe,
        command: Command,
        (tier, read_from, demand): (Tier, Moment, Demand),
        need: Need,
    ) -> Result<Prelude, Skip> {
        let look_up =
            |extents: &[_]| recipe.look_up(extents, command.installed, read_from, self.context);
        let extents = &tier.extents(&recipe.header);
        let mut found = look_up(extents);
        if found.is_none() {
            self.check_room(recipe)?;
            found = self.wait_for_maker(recipe, demand).then(|| look_up(extents)).flatten();
        }
        let to_make = found.is_none().then(|| self.tier_to_make_now(recipe, command)).flatten();
        if found.is_some() || to_make.is_some() {
            let confirmed = recipe.confirm(command.installed, self.context)?;
            if confirmed.key != recipe.key {
                return self.get(&confirmed, command, (tier, read_from, demand), need);
            }
        }
        if let Some(wanted) = to_make.map(|it| it.max(tier)) {
            let header = || (need == Need::Header).then(|| look_up(&[])).flatten();
            found = self.make_now(recipe, wanted, header, || look_up(extents));
        }
        found.ok_or_else(|| self.reason_for_miss(recipe, command, tier))
    }

    /// Makes the prelude, or waits for whoever does until there is a `header` or the `whole`.
    fn make_now(
        &self,
        recipe: &Recipe,
        tier: Tier,
        header: impl Fn() -> Option<Prelude>,
        whole: impl Fn() -> Option<Prelude>,
    ) -> Option<Prelude> {
        let notes = self.notes(recipe);
        let (left, mut polled, mut found) = (notes.seconds_left(), Instant::now(), None);
        let gives_up = || {
            // An ordinary precompiled header saves too little to be worth a wait.
            if !recipe.is_cut() && !is_for_generated_code(recipe) {
                return true;
            }
            left.into_iter().for_each(|it| self.tell_of_wait(recipe, it));
            if polled.elapsed() >= POLL {
                (found, polled) = (header(), Instant::now());
            }
            found.is_some()
        };
        let lock = self.context.lock_unless(recipe.key, gives_up, ACTIVITY).ok().flatten();
        if lock.is_some() && !notes.has_lasting_failure() && whole().is_none() {
            self.has_told.store(true, Relaxed);
            // A failure is noted in the cache, and the miss reports it.
            let _ = maker::make(
                recipe,
                Wanted { tier, optimises: self.optimises },
                self.context,
                false,
            );
        }
        found.or_else(whole)
    }

    /// Counts the miss, and says why there is no prelude.
    fn reason_for_miss(&self, recipe: &Recipe, command: Command, tier: Tier) -> Skip {
        let kind = if recipe.is_cut() { "prelude" } else { "precompiled header" };
        let (notes, missing) =
            (self.notes(recipe), format!("the {kind} for <{}> and these flags", recipe.header));
        let is_coming = self.miss(recipe, tier, || {
            let (count, is_repeated) = (notes.add_miss(), notes.set_missed_last());
            ferrule_sys::lock(&self.repeated).extend(is_repeated.then_some(recipe.key));
            self.is_eager
                || notes.slow_steps().map_or(is_repeated || count >= MISSES, |it| it >= SLOW_STEPS)
        });
        match (is_coming, notes.last_failure()) {
            (true, _) => Skip::NotReady(missing),
            (_, Some(error)) => Skip::CouldNotBeMade { prelude: missing, error },
            _ if self.background.is_some() => Skip::NotMade(missing),
            _ => {
                let side_by_side =
                    self.sources_behind(recipe, command).len().min(self.context.budget.jobs);
                notes.add_rounds_without(1.0 / side_by_side.max(1) as f32);
                Skip::NotWorthMaking(missing)
            }
        }
    }

    /// Records how a source has fared without the prelude.
    pub fn note_compile_without(&self, recipe: &Recipe, seconds: f64, cut: CutOutcome) {
        self.notes(recipe).set_time_without(Duration::from_secs_f64(seconds));
        self.notes(recipe).add_slow_steps(cut);
    }

    /// Waits for the prelude's maker, at most as long as a compile takes without it, and gives whether it has ended.
    /// That also leaves it the processors. C++ gains less by a prelude, and waits only for one that is due in that time.
    fn wait_for_maker(&self, recipe: &Recipe, demand: Demand) -> bool {
        let (notes, started) = (self.notes(recipe), Instant::now());
        let limit = self.time_without(Some(recipe), demand);
        let left = notes.seconds_left().filter(|it| *it < limit.as_secs());
        if !recipe.is_cut()
            || self.missed().contains_key(&recipe.key)
            || left.is_none() && !recipe.is_cuda
        {
            return false;
        }
        while self.is_being_made(recipe) {
            self.tell_of_wait(recipe, left.unwrap_or(limit.as_secs()));
            if started.elapsed() >= limit || self.context.tools.cancel.check().is_err() {
                return false;
            }
            std::thread::sleep(POLL);
        }
        started.elapsed() >= POLL
    }

    /// How long the source's last compile took, or else the last one that lacked the same `prelude`.
    pub(super) fn time_without(&self, prelude: Option<&Recipe>, demand: Demand) -> Duration {
        let own = demand.last_time(self.context.store).map(Duration::from_millis);
        own.or_else(|| Some(self.notes(prelude?).time_without())).unwrap_or_default()
    }

    /// Lets the makers start, if fewer sources are unfinished than there are jobs.
    pub fn leave_spare_jobs(&self) {
        let budget = &self.context.budget;
        let has_spare = budget.unfinished.load(Relaxed) < budget.jobs;
        self.background.iter().filter(|_| has_spare).for_each(Background::leave_a_job);
    }

    /// Builds take turns at testing the locks, or one would take another for a maker.
    pub(super) fn is_being_made(&self, recipe: &Recipe) -> bool {
        let _turn = self.context.lock(Key::builder("testing a prelude's lock").finish());
        let is_free = |key| matches!(self.context.store.try_lock(key), Attempt::Acquired(_));
        !is_free(recipe.key) || !is_free(Order::key_for(recipe))
    }

    pub(super) fn notes<'r>(&'r self, recipe: &'r Recipe) -> Notes<'r> {
        Notes(recipe, self.context.store)
    }

    fn tell_of_wait(&self, recipe: &Recipe, seconds: u64) {
        if !self.has_told.swap(true, Relaxed) {
            let activity =
                format!("is waiting for another process to precompile <{}>", recipe.header);
            maker::tell_of_wait(&activity, seconds, self.context);
        }
    }

    pub(super) fn check_room(&self, recipe: &Recipe) -> Result<(), Skip> {
        let room = if is_frameworks(&recipe.header) { ROOM_FOR_FRAMEWORK } else { ROOM_FOR_OTHERS };
        let is_small = self.context.policy.size_limit.is_some_and(|limit| limit < room);
        if is_small { Err(Skip::NoRoom(room >> 20)) } else { Ok(()) }
    }

    fn missed(&self) -> MutexGuard<'_, HashMap<Key, bool>> {
        ferrule_sys::lock(&self.missed)
    }

    /// Notes this build's miss of the prelude, and orders it in the background if that `is_due`. Gives whether it is
    /// being made.
    pub(super) fn miss(&self, recipe: &Recipe, tier: Tier, is_due: impl FnOnce() -> bool) -> bool {
        let order = || {
            let background = self
                .background
                .as_ref()
                .filter(|_| !self.notes(recipe).has_lasting_failure() && is_due());
            background
                .map(|it| it.order(recipe, Wanted { tier, optimises: self.optimises }))
                .is_some()
        };
        *self.missed().entry(recipe.key).or_insert_with(|| self.is_being_made(recipe) || order())
    }

    /// The tier that this build's sources need, if it pays to make the prelude first. That takes as
    /// long as three rounds of compiles, or six where the header cut shortens those. It pays if this
    /// build has more, or if earlier builds have already spent as much without it.
    fn tier_to_make_now(&self, recipe: &Recipe, command: Command) -> Option<Tier> {
        if self.missed().contains_key(&recipe.key) || self.notes(recipe).has_lasting_failure() {
            return None;
        }
        if is_for_generated_code(recipe) {
            return Some(Tier::Whole);
        }
        let cost: u8 = if is_frameworks(&recipe.header) { 6 } else { 3 };
        let folders = command.folders();
        let tier_of =
            |it: &PathBuf| Tier::needed_by_all(&own_sources(it, &folders, command.installed));
        let sources = self.sources_behind(recipe, command);
        let pays = |count: usize| {
            count > usize::from(cost) * self.context.budget.jobs
                || self.notes(recipe).rounds_without() >= f32::from(cost)
        };
        pays(sources.len()).then(|| sources.into_iter().map(tier_of).max())?
    }

    /// The sources that would use the prelude.
    fn sources_behind(&self, recipe: &Recipe, command: Command) -> Vec<&PathBuf> {
        let is_behind = |source: &&PathBuf| {
            let opening = || Opening::read(source, command, LIBRARIES);
            Language::of(source).is_ok_and(|it| it == command.language)
                && opening().candidates().next().is_some_and(|it| it.header == recipe.header)
        };
        self.sources.iter().filter(is_behind).collect()
    }
}

/// The framework's own builder precompiles this header before its first kernel, and so does Ferrule.
fn is_for_generated_code(recipe: &Recipe) -> bool {
    recipe.header == FRAMEWORK.generated_code_header
}
