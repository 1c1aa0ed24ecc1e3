//! Compiles the sources that missed the cache, in parallel, in the order that suits them.

use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_sys::schedule;
use ferrule_toolchain::{Compilation, Language};

use crate::error::{self, Error};
use crate::exec::execution::{Execution, Object};
use crate::exec::progress::Progress;
use crate::exec::source::Compiles;
use crate::fastpath::prelude::provider::PreludeProvider;
use crate::fastpath::workers::Workers;
use crate::observer::Event;

/// Compiles the sources whose indices in the plan are in `missing`. Returns each object with its
/// index.
pub(crate) fn compile_all(
    execution: &Execution,
    missing: &[usize],
) -> Result<Vec<(usize, Object)>, Error> {
    let Execution { request, compiles, links, context, .. } = *execution;
    (context.emit)(Event::Planned { steps: missing.len() + links });
    let mut missing = missing.to_vec();
    missing.sort_by_cached_key(|&index| {
        std::cmp::Reverse(compiles[index].demand.expected_time(context.store))
    });
    // Host code is the most likely to fail on another version of the framework, and should not do so after hours.
    let first_for_host =
        missing.iter().position(|&index| !compiles[index].unit.language.is_for_gpus());
    if let Some(place) = first_for_host.filter(|it| *it > 2 * context.budget.jobs) {
        missing[..=place].rotate_right(1);
    }
    let compilations = || missing.iter().map(|&index| &compiles[index].compilation);
    if let Some(compilation) = compilations().find(|it| it.language().is_for_gpus()) {
        compilation.check_toolchain(&context.tools, context.workspace.scratch()?.path())?;
    }
    let workers = Workers::find(context, compilations())?;
    let limit = context.budget.jobs;
    context.budget.allow(limit.min(missing.len()));
    let sources = match &request.spec.package {
        Some(call) => call.all_sources.iter().map(|it| request.env.absolute(it)).collect(),
        // Another build system is taken to be running a compile like this one on every processor.
        None if request.spec.conventions.is_launcher => {
            compilations().flat_map(|it| vec![it.source(); limit]).collect()
        }
        None => compilations().map(Compilation::source).collect(),
    };
    let has_cuda = compilations().any(|it| it.language() == Language::Cuda);
    let provider =
        &PreludeProvider::new(context, request, sources, &Vec::from_iter(compilations()));
    let threads = workers.as_ref().map_or(limit, |workers| workers.jobs);
    let (workers, progress) = (workers.as_ref(), Progress::start(execution, &missing, threads));
    let all = Compiles { execution, provider, workers, progress, has_warned: Once::new() };
    // nvcc's steps are the critical path, and run one job more than there are processors. So if
    // every thread is busy, the other compiles run at low priority.
    let is_contended = missing.len() == threads && has_cuda;
    context.budget.unfinished.store(missing.len(), Relaxed);
    let made = schedule::run_all(&missing, threads, |&index| {
        let is_cuda = compiles[index].compilation.language() == Language::Cuda;
        let object = all.run(index, is_contended && !is_cuda);
        context.budget.unfinished.fetch_sub(1, Relaxed);
        provider.leave_spare_jobs();
        object.map(|it| (index, it)).map_err(|error| {
            context.budget.admit_no_more();
            error.in_source(index)
        })
    });
    error::all_or_first_error(made)
}
