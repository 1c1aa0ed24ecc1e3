//! Provides preludes to the compiles of one build, and decides when and where a missing one is made.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ferrule_cache::{Attempt, Key, Moment};
use ferrule_prelude::{Command, Opening, Prelude, Recipe, Skip, Support};
use ferrule_toolchain::{Compilation, Language, own_sources};

use crate::context::build_context::BuildContext;
use crate::fastpath::prelude::background::{Background, Order};
use crate::fastpath::prelude::maker::{self, Wanted};
use crate::fastpath::prelude::notes::Notes;
use crate::framework::{FRAMEWORK, LIBRARIES, Tier};
use crate::request::Request;

/// The least cache limits under which a build makes or orders a prelude, for the framework and for other
/// libraries. A smaller cache would soon remove it, and then make it again.
const ROOM_FOR_FRAMEWORK: u64 = 2 << 30;
const ROOM_FOR_OTHERS: u64 = 400 << 20;
/// How often a waiting compile looks whether the prelude's header is ready.
const HEADER_POLL: Duration = Duration::from_millis(500);
/// The miss at which a prelude is ordered, since some callers have new flags in every build. With the support
/// object a miss costs little, so more must come to repay the header.
const MISSES_WITHOUT_SUPPORT: u32 = 2;
const MISSES_WITH_SUPPORT: u32 = 4;
const ACTIVITY: &str = "precompiling headers for this build";

/// How much of a prelude its user needs now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// Enough to compile C++. The support object may be missing if this build is sure to get it.
    Header,
    Whole,
}

pub(crate) struct PreludeProvider<'a> {
    context: &'a BuildContext<'a>,
    background: Option<Background<'a>>,
    /// Whether the caller asked for a precompiled header. If so, it is ordered at the first miss.
    is_eager: bool,
    /// The sources that are compiled in this build, or by the whole `setup.py` that asked for it.
    sources: Vec<PathBuf>,
    /// Whether this build compiles a CUDA source. One that is a hit does not count.
    has_cuda: bool,
    /// Whether any of its compiles is optimised.
    optimises: bool,
    /// Each prelude that this build has missed, and whether it is being made. A build counts as one
    /// miss, however many sources it has.
    missed: Mutex<HashMap<Key, bool>>,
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
            has_cuda,
            optimises,
            missed: Mutex::default(),
            has_told: false.into(),
        }
    }

    /// Finds the prelude, or makes it if that pays. Failing that, it may be ordered for later builds.
    pub fn get(
        &self,
        recipe: &Recipe,
        command: Command,
        (tier, read_from): (Tier, Moment),
        need: Need,
    ) -> Result<Prelude, Skip> {
        let (context, notes) = (self.context, Notes(recipe, self.context.store));
        let look_up =
            |omissions: &[_]| recipe.look_up(omissions, command.installed, read_from, context);
        let omissions = &tier.omissions(&recipe.header);
        let mut found = look_up(omissions);
        if found.is_none() {
            self.check_room(recipe)?;
            found =
                self.wait_for_maker(recipe, command, tier).then(|| look_up(omissions)).flatten();
        }
        let is_due = || {
            found.is_none()
                && !self.missed().contains_key(&recipe.key)
                && !notes.has_lasting_failure()
        };
        let to_make = is_due().then(|| self.tier_to_make_now(recipe, command)).flatten();
        if found.is_some() || to_make.is_some() {
            let confirmed = recipe.confirm(command.installed, context)?;
            if confirmed.key != recipe.key {
                return self.get(&confirmed, command, (tier, read_from), need);
            }
        }
        if let Some(tier) = to_make.map(|it| it.max(tier)) {
            let (mut polled, mut header) = (Instant::now(), None);
            let left = notes.seconds_left();
            let has_header = || {
                // An ordinary precompiled header saves too little to be worth a wait.
                if !recipe.is_cut() && !is_for_generated_code(recipe) {
                    return true;
                }
                left.into_iter().for_each(|it| self.tell_of_wait(recipe, it));
                if need == Need::Header && polled.elapsed() >= HEADER_POLL {
                    (header, polled) = (look_up(&[]), Instant::now());
                }
                header.is_some()
            };
            let lock = context.lock_unless(recipe.key, has_header, ACTIVITY).ok().flatten();
            if lock.is_some() && !notes.has_lasting_failure() && look_up(omissions).is_none() {
                self.has_told.store(true, Relaxed);
                // A failure is noted in the cache, and is reported below.
                let _ =
                    maker::make(recipe, Wanted { tier, optimises: self.optimises }, context, false);
            }
            if let Some(prelude) = header.or_else(|| look_up(omissions)) {
                return Ok(prelude);
            }
        }
        if let Some(prelude) = found {
            return Ok(prelude);
        }
        let is_coming = self.miss(recipe, command, tier);
        let missing = format!(
            "the {} for <{}> and these flags",
            if recipe.is_cut() { "prelude" } else { "precompiled header" },
            recipe.header
        );
        Err(match (is_coming, notes.last_failure()) {
            (true, _) => Skip::NotReady(missing),
            (_, Some(error)) => Skip::CouldNotBeMade { prelude: missing, error },
            _ if self.background.is_some() => Skip::NotMade(missing),
            _ => {
                let side_by_side =
                    self.sources_behind(recipe, command).len().min(context.budget.jobs);
                notes.add_rounds_without(1.0 / side_by_side.max(1) as f32);
                Skip::NotWorthMaking(missing)
            }
        })
    }

    /// The support object for a source that gets the header cut. With `may_order`, a miss counts towards one.
    pub fn support(&self, command: Command, tier: Tier, may_order: bool) -> Option<Support> {
        let recipe = Recipe::for_support(&FRAMEWORK.headers, command, self.context)?;
        // The cut keeps any body that the object leaves out.
        let found = recipe.look_up_support(
            &Tier::Tensors.omissions(&recipe.header),
            command.installed,
            self.context,
        );
        if found.is_none() && may_order && self.check_room(&recipe).is_ok() {
            self.miss(&recipe, command, tier);
        }
        found
    }

    /// Records how long a source took without the prelude.
    pub fn note_time_without(&self, recipe: &Recipe, seconds: f64) {
        Notes(recipe, self.context.store).set_time_without(Duration::from_secs_f64(seconds));
    }

    /// Waits for the prelude's maker, at most as long as a compile takes without it, and gives whether there is none now.
    /// That also leaves it the processors. With the support object, a compile is too quick for a wait that may be in vain.
    fn wait_for_maker(&self, recipe: &Recipe, command: Command, tier: Tier) -> bool {
        let (notes, started) = (Notes(recipe, self.context.store), Instant::now());
        let (limit, left) = (notes.time_without(), notes.seconds_left());
        let is_worth_it = |seconds: &u64| {
            recipe.is_cut()
                && !self.missed().contains_key(&recipe.key)
                && (*seconds < limit.as_secs() || !self.has_support(recipe, command, tier))
        };
        let Some(seconds) = left.filter(is_worth_it) else { return false };
        let gives_up = || {
            self.tell_of_wait(recipe, seconds.min(limit.as_secs()));
            started.elapsed() >= limit
        };
        matches!(self.context.lock_unless(recipe.key, gives_up, ACTIVITY), Ok(Some(_)))
    }

    fn has_support(&self, recipe: &Recipe, command: Command, tier: Tier) -> bool {
        recipe
            .look_up_support(&tier.omissions(&recipe.header), command.installed, self.context)
            .is_some()
    }

    fn tell_of_wait(&self, recipe: &Recipe, seconds: u64) {
        if !self.has_told.swap(true, Relaxed) {
            let activity =
                format!("is waiting for another process to precompile <{}>", recipe.header);
            maker::tell_of_wait(&activity, seconds, self.context);
        }
    }

    fn check_room(&self, recipe: &Recipe) -> Result<(), Skip> {
        let room = if is_frameworks(recipe) { ROOM_FOR_FRAMEWORK } else { ROOM_FOR_OTHERS };
        let is_small = self.context.policy.size_limit.is_some_and(|limit| limit < room);
        if is_small { Err(Skip::NoRoom(room >> 20)) } else { Ok(()) }
    }

    fn missed(&self) -> MutexGuard<'_, HashMap<Key, bool>> {
        ferrule_sys::lock(&self.missed)
    }

    /// Counts this build's miss of the prelude, and gives whether it is being made.
    fn miss(&self, recipe: &Recipe, command: Command, tier: Tier) -> bool {
        let context = self.context;
        *self.missed().entry(recipe.key).or_insert_with(|| {
            // Builds take turns at testing the lock, or one would take another for a maker.
            let turn = context.lock(Key::builder("testing a prelude's lock").finish());
            let is_free = [recipe.key, Order::key_for(recipe)]
                .into_iter()
                .all(|it| matches!(context.store.try_lock(it), Attempt::Acquired(_)));
            drop(turn);
            !is_free
                || !Notes(recipe, context.store).has_lasting_failure()
                    && self.order(recipe, command, tier)
        })
    }

    /// The tier that this build's sources need, if it pays to make the prelude first. That takes as
    /// long as three rounds of compiles, or six where the header cut shortens those. It pays if this
    /// build has more, or if earlier builds have already spent as much without it.
    fn tier_to_make_now(&self, recipe: &Recipe, command: Command) -> Option<Tier> {
        if is_for_generated_code(recipe) {
            return Some(Tier::Whole);
        }
        let cost: u8 = if is_frameworks(recipe) { 6 } else { 3 };
        let folders = command.folders();
        let tier_of =
            |it: &PathBuf| Tier::needed_by_all(&own_sources(it, &folders, command.installed));
        let sources = self.sources_behind(recipe, command);
        let pays = |count: usize| {
            count > usize::from(cost) * self.context.budget.jobs
                || Notes(recipe, self.context.store).rounds_without() >= f32::from(cost)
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

    /// Has the prelude made in the background if that is due, and returns whether it was.
    fn order(&self, recipe: &Recipe, command: Command, tier: Tier) -> bool {
        let (Some(background), context) = (&self.background, self.context) else { return false };
        let notes = Notes(recipe, context.store);
        let is_due = self.is_eager || self.has_cuda && recipe.is_cut() && notes.is_first() || {
            let misses = notes.add_miss();
            misses >= MISSES_WITH_SUPPORT
                || misses >= MISSES_WITHOUT_SUPPORT && !self.has_support(recipe, command, tier)
        };
        is_due
            .then(|| background.order(recipe, Wanted { tier, optimises: self.optimises }))
            .is_some()
    }
}

/// The framework's own builder precompiles this header before its first kernel, and so does Ferrule.
fn is_for_generated_code(recipe: &Recipe) -> bool {
    recipe.header == FRAMEWORK.generated_code_header
}

fn is_frameworks(recipe: &Recipe) -> bool {
    FRAMEWORK.headers.has(recipe.header.as_ref())
}
