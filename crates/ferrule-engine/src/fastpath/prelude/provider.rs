//! Provides preludes to the compiles of one build, and decides when and where a missing one is made.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ferrule_cache::{Key, Moment};
use ferrule_prelude::{Command, Opening, Prelude, Recipe, Skip};
use ferrule_toolchain::{Language, own_sources};

use crate::context::build_context::BuildContext;
use crate::fastpath::prelude::background::Background;
use crate::fastpath::prelude::maker;
use crate::fastpath::prelude::notes::Notes;
use crate::framework::{FRAMEWORK, LIBRARIES, Tier};
use crate::request::Request;

/// The least cache limits under which a build makes or orders a prelude, for the framework and for other
/// libraries. A smaller cache would soon remove it, and then make it again.
const ROOM_FOR_FRAMEWORK: u64 = 2 << 30;
const ROOM_FOR_OTHERS: u64 = 400 << 20;
/// How often a waiting compile looks whether the prelude's header is ready.
const HEADER_POLL: Duration = Duration::from_millis(500);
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
        recipe: &Recipe,
        command: Command,
        (tier, read_from): (Tier, Moment),
        need: Need,
    ) -> Result<Prelude, Skip> {
        let (context, notes) = (self.context, Notes(recipe, self.context.store));
        // A prelude that has more bodies than the source needs serves too.
        let tiers = Tier::ALL.into_iter().rev().take_while(|it| *it >= tier);
        let mut omissions = Vec::from_iter(tiers.map(|it| it.unused_namespaces(&recipe.header)));
        omissions.dedup();
        let find = |recipe: &Recipe, omitted| {
            recipe.look_up(omitted, command.installed, read_from, context)
        };
        let find_whole = |recipe: &Recipe| omissions.iter().find_map(|it| find(recipe, Some(it)));
        let look_up = || find_whole(recipe);
        let missed = || ferrule_sys::lock(&self.missed);
        let has_failed = || notes.has_lasting_failure();
        if let Some(prelude) = look_up() {
            return Ok(prelude);
        }
        let room = if is_frameworks(recipe) { ROOM_FOR_FRAMEWORK } else { ROOM_FOR_OTHERS };
        if context.policy.size_limit.is_some_and(|limit| limit < room) {
            return Err(Skip::NoRoom(room >> 20));
        }
        if !missed().contains_key(&recipe.key) && !has_failed() {
            // With the prelude for nvcc's other stubs, only a header is missing. That is soon made.
            let of_twin =
                || recipe.is_cuda.then(|| find_whole(&recipe.with_other_stubs()).map(|_| tier))?;
            let to_make =
                self.tier_to_make_now(recipe, command).map(|it| it.max(tier)).or_else(of_twin);
            let limit = match to_make {
                // An ordinary precompiled header saves too little to be worth a wait.
                _ if !recipe.is_cut() && !is_for_generated_code(recipe) => Duration::ZERO,
                Some(_) => Duration::MAX,
                // The wait also leaves the processors to the maker, which later builds depend on.
                None => notes.time_without(),
            };
            let (started, mut polled, mut header) = (Instant::now(), Instant::now(), None);
            let gives_up = || {
                if need == Need::Header && to_make.is_some() && polled.elapsed() >= HEADER_POLL {
                    header = find(recipe, None);
                    polled = Instant::now();
                }
                header.is_some() || started.elapsed() >= limit
            };
            // Compiles that only test the lock take turns, or one would take another for a maker.
            let turn = Key::builder("testing a prelude's lock").finish();
            let turn = limit.is_zero().then(|| context.lock(turn));
            let lock = context.lock_unless(recipe.key, gives_up, ACTIVITY).ok().flatten();
            if let Some(header) = header {
                return Ok(header);
            }
            let is_free = lock.is_some();
            if let Some(tier) = to_make.filter(|_| is_free && !has_failed() && look_up().is_none())
            {
                // A failure is noted in the cache, and is reported below.
                let _ = maker::make(recipe, tier, context, false);
            }
            drop((lock, turn));
            if let Some(prelude) = look_up() {
                return Ok(prelude);
            }
            missed()
                .entry(recipe.key)
                .or_insert_with(|| !is_free || !has_failed() && self.order(recipe, tier));
        }
        let missing = format!(
            "the {} for <{}> and these flags",
            if recipe.is_cut() { "prelude" } else { "precompiled header" },
            recipe.header
        );
        Err(match (missed().get(&recipe.key), notes.last_failure()) {
            (Some(true), _) => Skip::NotReady(missing),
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

    /// Records how long a source took without the prelude.
    pub fn note_time_without(&self, recipe: &Recipe, seconds: f64) {
        Notes(recipe, self.context.store).set_time_without(Duration::from_secs_f64(seconds));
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
    ///
    /// Most preludes wait for a second miss, since some callers have new flags in every build. The
    /// cache's first ones for CUDA start at once, since a harness may kill this build before its end.
    fn order(&self, recipe: &Recipe, tier: Tier) -> bool {
        let (Some(background), store) = (&self.background, self.context.store) else {
            return false;
        };
        if self.has_cuda && recipe.is_cut() {
            let is_due = Notes(recipe, store).is_first() || store.toggle_note(recipe.key);
            return is_due.then(|| background.start(recipe, tier)).is_some();
        }
        (self.is_eager || store.toggle_note(recipe.key))
            .then(|| background.order(recipe, tier))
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
