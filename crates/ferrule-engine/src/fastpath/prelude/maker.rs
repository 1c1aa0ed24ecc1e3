//! Makes a prelude's parts as jobs of a build, and stores them.

use std::path::PathBuf;
use std::time::SystemTime;

use bstr::ByteSlice;
use ferrule_cache::{Index, Shelf, State, Store, Uncacheable, Workspace};
use ferrule_prelude::{Build, HeaderLibrary, PartJob, Recipe, Skip};
use ferrule_sys::schedule;
use ferrule_toolchain::{Compilation, Language, Ran, Toolbox};
use serde::{Deserialize, Serialize};

use crate::context::build_context::BuildContext;
use crate::context::job::Job;
use crate::error::{self, Error};
use crate::fastpath::prelude::notes::Notes;
use crate::framework::{FRAMEWORK, LIBRARIES, Tier};
use crate::lookup::sharing::Sharing;
use crate::observer::Event;
use crate::plan::demand::Demand;
use crate::plan::revision::Revision;

/// A person is told of a wait that is expected to take this many seconds.
const NOTABLE_WAIT: u64 = 5;

/// What a new support object is for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Wanted {
    pub tier: Tier,
    /// Whether it must serve optimised code too, whatever the recipe's own level.
    pub optimises: bool,
}

impl Build for BuildContext<'_> {
    fn tools(&self) -> &Toolbox<'_> {
        &self.tools
    }

    fn workspace(&self) -> &Workspace<'_> {
        &self.workspace
    }

    fn layers(&self) -> &[Store] {
        &self.layers
    }

    fn jobs(&self) -> usize {
        self.budget.jobs
    }

    fn libraries(&self) -> &'static [&'static HeaderLibrary] {
        LIBRARIES
    }

    fn name_macro(&self) -> &'static str {
        FRAMEWORK.name_macro
    }

    fn revision(&self) -> &'static str {
        Revision::Cut.text()
    }

    fn make(&self, part: &PartJob) -> Result<PathBuf, String> {
        make_part(part, self, false).map_err(|error| headline(&error))
    }
}

/// Makes the missing parts, and gives the recipe that they belong to. Call this while holding the recipe's
/// lock.
pub(crate) fn make(
    likely: &Recipe,
    wanted: Wanted,
    context: &BuildContext,
    is_background: bool,
) -> Result<Recipe, Error> {
    let make_all = || {
        let failed = |skip: Skip| match context.tools.cancel.check() {
            Ok(()) => Error::setup(
                format!("<{}> cannot be precompiled: {skip}", likely.header),
                "check that a source which includes it compiles with these options",
            ),
            Err(interrupted) => interrupted.into(),
        };
        let recipe = likely.confirm(&[], context).map_err(failed)?;
        let extents = wanted.tier.extents(&recipe.header);
        let jobs = recipe.jobs(&extents, wanted.optimises, context).map_err(failed)?;
        let seconds = expected_seconds(&jobs, context);
        Notes(likely, context.store).set_expected_end(seconds);
        tell_of_wait(
            &format!("is precompiling <{}>, which later builds share", recipe.header),
            seconds,
            context,
        );
        context.budget.allow(context.budget.jobs);
        let made = schedule::run_all(&jobs, context.budget.jobs, |it| {
            make_part(it, context, is_background)
        });
        error::all_or_first_error(made)?;
        // The cache keeps the answer, which the first build behind the prelude would have to wait for.
        let check_order = || drop(recipe.check_order(true, &[], context));
        schedule::yielding_if(is_background, check_order);
        Ok(recipe)
    };
    let made = make_all();
    if !matches!(made, Err(Error::Interrupted)) {
        Notes(likely, context.store).tried(made.as_ref().err().map(headline));
    }
    made
}

pub(super) fn tell_of_wait(activity: &str, seconds: u64, context: &BuildContext) {
    if seconds >= NOTABLE_WAIT {
        (context.emit)(Event::Delay(format!(
            "{activity}: about {} s",
            seconds.next_multiple_of(5)
        )));
    }
}

/// Each job counts with the time of the last one of its kind, if there has been one.
fn expected_seconds(jobs: &[PartJob], context: &BuildContext) -> u64 {
    let each = jobs.iter().map(|it| {
        let usual = it.usual_seconds() / if is_frameworks(&it.header) { 1 } else { 8 };
        demand_of(it).last_time(context.store).map_or(usual, |milliseconds| milliseconds / 1000)
    });
    let each = Vec::from_iter(each);
    (each.iter().sum::<u64>() / context.budget.jobs as u64).max(each.into_iter().max().unwrap_or(0))
}

pub(crate) fn is_frameworks(header: &str) -> bool {
    FRAMEWORK.headers.has(header.as_ref())
}

fn demand_of(part: &PartJob) -> Demand {
    Demand::of_compile(part.subject(), Language::Cpp, is_frameworks(&part.header))
}

fn make_part(
    part: &PartJob,
    context: &BuildContext,
    is_background: bool,
) -> Result<PathBuf, Error> {
    let PartJob { header, key, compilation, .. } = part;
    let (store, started, _lock) = (context.store, SystemTime::now(), context.lock(*key)?);
    if let Ok(hit) = context.look_up(Index::Precompiled, *key, compilation.roots()) {
        return Ok(hit.path);
    }
    let sharing = part.is_portable().then(|| Sharing::open(context)).transpose()?;
    if let Some(Ok(manifest)) =
        sharing.as_ref().map(|it| it.fetch(Index::Precompiled, *key, &[compilation.roots()]))
    {
        return Ok(store.path(&manifest.artifact));
    }
    (context.emit)(Event::Planned { steps: 1 });
    let demand = demand_of(part).in_background(is_background);
    let mut job = Job::new(context, format!("precompiling <{header}>"), demand);
    let ran = job.run(|scratch, earlier| Ok(part.run(&context.tools, scratch, earlier)?))?;
    let command = compilation.plain_command();
    if !ran.succeeded() {
        // The build may go on without the header, so this stays out of its transcript.
        return Err(context.failure(&ran, &command));
    }
    let made = context.keep(
        part.without_headers(refuse_named(ran, compilation)),
        Index::Precompiled,
        *key,
        &command,
    )?;
    if made.inputs.is_err() {
        store.discard(&made.artifact);
        let problem = format!("<{header}> cannot be precompiled");
        return Err(Error::setup(problem, "the warning above says why"));
    }
    if let Some((sharing, manifest)) = sharing.zip(made.manifest()) {
        sharing.share(Index::Precompiled, *key, &manifest);
    }
    // Precompiled headers are huge, and must leave room for the extensions.
    context
        .policy
        .size_limit
        .into_iter()
        .for_each(|limit| store.trim(Shelf::Precompiled, limit / 4 * 3));
    store.save_stamps();
    context.policy.size_limit.into_iter().for_each(|limit| store.keep_within(limit, started));
    Ok(store.path(&made.artifact))
}

fn headline(error: &Error) -> String {
    match error {
        Error::Failed(failure) => failure.diagnostic.headline().into(),
        error => error.to_string().lines().next().unwrap_or_default().into(),
    }
}

/// Marks the result uncacheable if any header in it mentions the extension's name macro. It is
/// compiled without that macro, so that extensions can share it.
fn refuse_named(mut ran: Ran, compilation: &Compilation) -> Ran {
    ran.facts = ran.facts.and_then(|facts| {
        for fact in facts.iter().filter(|fact| matches!(fact.state, State::Content(_))) {
            let path = compilation.roots().path(&fact.location);
            if fs_err::read(&path)?.contains_str(FRAMEWORK.name_macro) {
                return Err(Uncacheable::new(format!(
                    "`{}` uses {}",
                    path.display(),
                    FRAMEWORK.name_macro
                )));
            }
        }
        Ok(facts)
    });
    ran
}
