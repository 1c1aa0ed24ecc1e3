//! Gets each source's object: from the cache, from the shared cache, or by compiling it.

use std::time::Instant;

use ferrule_cache::{Checker, Index, Key, Manifest, Miss};
use ferrule_sys::schedule;

use crate::context::build_context::Made;
use crate::error::{self, Error};
use crate::exec::compile;
use crate::exec::execution::{Execution, Object};
use crate::lookup::sharing::TRANSFERS_AT_ONCE;
use crate::report::data::StepOutcome;
use crate::report::reasons;
use crate::report::replay::Replay;

/// The objects in the order of their sources, and whether none had to be compiled.
pub(crate) fn get_all(execution: &Execution) -> Result<(Vec<Object>, bool), Error> {
    let mut objects = look_up_all(execution)?;
    let missing = |objects: &[Option<Object>]| {
        Vec::from_iter((0..objects.len()).filter(|&index| objects[index].is_none()))
    };
    if execution.sharing.can_fetch() {
        let mut wanted = missing(&objects);
        wanted.retain(|&index| execution.reason_to_rerun(&execution.compiles[index]).is_none());
        let fetched = schedule::run_all(&wanted, TRANSFERS_AT_ONCE, |&index| {
            let roots = execution.compiles[index].compilation.roots();
            let fetch = |key| execution.sharing.fetch(Index::Objects, key, &[roots]);
            Ok((index, find(execution, index, StepOutcome::RemoteHit, fetch).ok()))
        });
        for (index, object) in error::all_or_first_error(fetched)? {
            objects[index] = object;
        }
    }
    let compiled = compile::compile_all(execution, &missing(&objects))?;
    if execution.sharing.can_share() {
        let shared = schedule::run_all(&compiled, TRANSFERS_AT_ONCE, |(index, object)| {
            if let Some(manifest) = object.made.manifest() {
                execution.sharing.share(
                    Index::Objects,
                    execution.compiles[*index].key.finish(),
                    &manifest,
                );
            }
            Ok(execution.context.tools.cancel.check()?)
        });
        error::all_or_first_error(shared)?;
    }
    let were_cached = compiled.is_empty();
    compiled.into_iter().for_each(|(index, object)| objects[index] = Some(object));
    Ok((objects.into_iter().flatten().collect(), were_cached))
}

fn look_up_all(execution: &Execution) -> Result<Vec<Option<Object>>, Error> {
    let Execution { compiles, context, reporter, .. } = *execution;
    let (mut checker, mut objects) = (Checker::repairing(context.store), Vec::new());
    for (index, compile) in compiles.iter().enumerate() {
        context.tools.cancel.check()?;
        let look_up = |key| {
            Ok(context
                .hold(checker.look_up(Index::Objects, key, &[compile.compilation.roots()])?)?
                .manifest)
        };
        let found = match execution.reason_to_rerun(compile) {
            None => find(execution, index, StepOutcome::Hit, look_up)
                .map_err(|miss| reasons::for_source(&miss, compile, execution.previous_build())),
            Some(reason) => Err(reason),
        };
        reporter.update_source(index, |report| report.reason = found.as_ref().err().cloned());
        objects.push(found.ok());
    }
    Ok(objects)
}

/// Looks for a source's object. A hit is reported as `outcome`.
fn find(
    execution: &Execution,
    index: usize,
    outcome: StepOutcome,
    look_up: impl FnOnce(Key) -> Result<Manifest, Miss>,
) -> Result<Object, Miss> {
    let (compile, started) = (&execution.compiles[index], Instant::now());
    let manifest = look_up(compile.key.finish())?;
    execution.reporter.update_source(index, |report| {
        (report.outcome, report.seconds) = (outcome, started.elapsed().as_secs_f64());
    });
    let printed = Replay::decode(&manifest.attachment).into_event(compile.compilation.roots());
    printed.into_iter().for_each(execution.context.emit);
    Ok(Made::from(manifest).into())
}
