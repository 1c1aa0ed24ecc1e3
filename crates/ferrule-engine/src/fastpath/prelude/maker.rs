//! Makes a prelude's parts as jobs of a build, and stores them.

use std::path::PathBuf;
use std::time::SystemTime;

use bstr::ByteSlice;
use ferrule_cache::{Index, Shelf, State, Uncacheable, Workspace};
use ferrule_prelude::{Build, HeaderLibrary, PartJob, Recipe, Skip};
use ferrule_sys::schedule;
use ferrule_toolchain::{Compilation, Language, Ran, Toolbox};

use crate::context::build_context::BuildContext;
use crate::context::job::Job;
use crate::error::{self, Error};
use crate::fastpath::prelude::notes::Notes;
use crate::framework::{FRAMEWORK, LIBRARIES, Tier};
use crate::observer::Event;
use crate::plan::demand::Demand;
use crate::plan::revision::Revision;

/// The disk quota for precompiled headers. It fits five of the framework's, as gcc makes them.
const QUOTA: u64 = 4 << 30;

impl Build for BuildContext<'_> {
    fn tools(&self) -> &Toolbox<'_> {
        &self.tools
    }

    fn workspace(&self) -> &Workspace<'_> {
        &self.workspace
    }

    fn jobs(&self) -> usize {
        self.budget.jobs
    }

    fn libraries(&self) -> &'static [&'static HeaderLibrary] {
        LIBRARIES
    }

    fn revision(&self) -> &'static str {
        Revision::Cut.text()
    }

    fn make(&self, part: &PartJob) -> Result<PathBuf, String> {
        let made = self.lock(part.key).and_then(|_lock| make_part(part, self, false));
        made.map_err(|error| headline(&error))
    }
}

/// Makes the missing parts for sources of `tier`, and gives the paths of all. Call this while holding
/// the recipe's lock. Nothing is made for a source that could not use it.
pub(crate) fn make(
    recipe: &Recipe,
    tier: Tier,
    context: &BuildContext,
    is_background: bool,
) -> Result<Vec<PathBuf>, Error> {
    if let Err(Skip::OrderMatters { .. }) = recipe.check_order(true, &[], context) {
        return Ok(Vec::new());
    }
    let jobs = recipe.jobs(tier.unused_namespaces(&recipe.header), context)?;
    context.budget.allow(context.budget.jobs);
    let made =
        schedule::run_all(&jobs, context.budget.jobs, |it| make_part(it, context, is_background));
    let made = error::all_or_first_error(made);
    if !matches!(made, Err(Error::Interrupted)) {
        Notes(recipe, context.store).tried(made.as_ref().err().map(headline));
    }
    made
}

fn make_part(
    part: &PartJob,
    context: &BuildContext,
    is_background: bool,
) -> Result<PathBuf, Error> {
    let PartJob { header, key, compilation, .. } = part;
    let (store, started) = (context.store, SystemTime::now());
    if let Ok(hit) = context.look_up(Index::Precompiled, *key, compilation.roots()) {
        return Ok(hit.path);
    }
    (context.emit)(Event::Planned { steps: 1 });
    let is_frameworks = FRAMEWORK.headers.has(header.as_ref());
    let demand =
        Demand::of_compile(*key, Language::Cpp, is_frameworks).in_background(is_background);
    let mut job = Job::new(context, format!("precompiling <{header}>"), demand);
    let ran = job.run(|scratch, earlier| Ok(part.run(&context.tools, scratch, earlier)?))?;
    let command = compilation.plain_command();
    if !ran.succeeded() {
        // The build may go on without the header, so this stays out of its transcript.
        return Err(context.failure(&ran, &command));
    }
    let made = context.keep(refuse_named(ran, compilation), Index::Precompiled, *key, &command)?;
    if made.inputs.is_err() {
        store.discard(&made.artifact);
        let problem = format!("<{header}> cannot be precompiled");
        return Err(Error::setup(problem, "the warning above says why"));
    }
    store.trim(Shelf::Precompiled, QUOTA);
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
