//! Links the product, and before that any relocatable device code.

use std::cell::Cell;
use std::path::Path;

use ferrule_cache::{Index, Key, Roots};
use ferrule_toolchain::{DeviceLink, Language, Linking, Prepared, Symptom};

use crate::context::build_context::Made;
use crate::context::job::Job;
use crate::error::Error;
use crate::exec::execution::{self, Execution, Object};
use crate::fastpath::paths;
use crate::fastpath::runner::Runner;
use crate::fastpath::steps::LinkStep;
use crate::plan::demand::Demand;
use crate::plan::revision::Revision;
use crate::plan::steps::Plan;
use crate::report::data::{StepOutcome, StepReport};
use crate::report::reasons;

pub(crate) fn runner<'a>(execution: &Execution<'a>, plan: &'a Plan) -> Runner<'a, LinkStep<'a>> {
    let step = LinkStep { request: execution.request, plan };
    Runner::new(step, paths::for_links(), execution.switch(), execution.context.store)
}

pub(crate) fn prepare(
    Execution { context, .. }: &Execution,
    link: &Linking,
) -> Result<Prepared, Error> {
    Ok(link.prepare(&context.tools, context.workspace.scratch()?.path())?)
}

/// Links the product, and returns it with whether it was a hit. `prepared` is the linker probe for
/// the runner's first attempt.
pub(crate) fn link(
    execution: &Execution,
    runner: &Runner<LinkStep>,
    prepared: Option<Prepared>,
    objects: &[Object],
    were_cached: bool,
) -> Result<(Made, bool), Error> {
    let (context, LinkStep { plan, .. }) = (execution.context, &runner.step);
    let key = plan
        .link_key
        .clone()
        .digests("object", objects.iter().map(|it| it.made.artifact.digest))
        .finish();
    let paths: Vec<_> = objects.iter().map(|it| context.store.path(&it.made.artifact)).collect();
    // Use `prepared` for the first run only. A later run probes again, so that a change from before
    // that run does not count as a change during it.
    let prepared = Cell::new(prepared);
    let run_once = |link: &Linking, scratch: &Path, earlier: &[Symptom]| {
        let prepared = prepared.take().map_or_else(|| prepare(execution, link), Ok)?;
        Ok(link.run(&context.tools, &prepared, scratch, &paths, earlier)?)
    };
    let file = plan.link.product_name();
    hit_or_run(execution, plan, (file, key, plan.link.roots()), were_cached, |report| {
        let mut job =
            Job::new(context, format!("linking {file}"), Demand::of_link(plan.link_key.finish()));
        let finished = runner.run(|attempt| {
            job.run(|scratch, earlier| {
                run_once(attempt.as_ref().unwrap_or(&plan.link), scratch, earlier)
            })
        })?;
        (report.seconds, report.fast_paths) = (job.seconds(), finished.fast_paths);
        context.keep(finished.outcome, Index::Links, key, &plan.link.plain_command(&paths))
    })
}

/// Links the device code into one more object for the product's link. Also returns whether it was a
/// hit.
pub(crate) fn link_device_code(
    execution: &Execution,
    plan: &Plan,
    link: &DeviceLink,
    objects: &[Object],
    were_cached: bool,
) -> Result<(Object, bool), Error> {
    let context = execution.context;
    let kernels = plan
        .compiles
        .iter()
        .zip(objects)
        .filter(|(it, _)| it.compilation.language() == Language::Cuda);
    let kernels: Vec<_> = kernels.map(|(_, object)| &object.made.artifact).collect();
    let subject = link.key(context.tools.env).text("revision", Revision::Corrected.text());
    let key = subject.clone().digests("object", kernels.iter().map(|it| it.digest)).finish();
    let paths: Vec<_> = kernels.iter().map(|object| context.store.path(object)).collect();
    let file = link.object_name().display().to_string();
    let (made, is_hit) =
        hit_or_run(execution, plan, (&file, key, link.roots()), were_cached, |report| {
            let mut job =
                Job::new(context, "linking device code".into(), Demand::of_link(subject.finish()));
            let ran = job.run(|scratch, _| Ok(link.run(&context.tools, scratch, &paths)?))?;
            report.seconds = job.seconds();
            context.keep(ran, Index::Links, key, &link.plain_command(&paths))
        })?;
    Ok((made.into(), is_hit))
}

/// Looks a link up in the cache, and calls `run` on a miss. Either way, adds the link to the
/// report.
fn hit_or_run(
    execution: &Execution,
    plan: &Plan,
    (file, key, roots): (&str, Key, &Roots),
    were_cached: bool,
    run: impl FnOnce(&mut StepReport) -> Result<Made, Error>,
) -> Result<(Made, bool), Error> {
    let mut report = StepReport { file: file.into(), ..StepReport::default() };
    let may_reuse = execution.may_reuse && !execution.request.policy.is_forced;
    let reason = match may_reuse.then(|| execution.context.look_up(Index::Links, key, roots)) {
        Some(Ok(hit)) => {
            execution.reporter.add_link(StepReport { outcome: StepOutcome::Hit, ..report });
            return Ok((hit.into(), true));
        }
        Some(Err(miss)) => reasons::for_link(&miss, !were_cached, plan, execution.previous_build()),
        None => {
            plan.compiles.iter().find_map(|it| execution.reason_to_rerun(it)).unwrap_or_default()
        }
    };
    let made = run(&mut report);
    execution.reporter.add_link(StepReport {
        outcome: execution::outcome_of(&made),
        reason: Some(reason),
        ..report
    });
    Ok((made?, false))
}
