//! Builds and publishes a library after a cache miss.

use std::path::Path;

use ferrule_cache::{Artifact, Checker, Index, Manifest};
use ferrule_sys::schedule;
use ferrule_toolchain::{Language, Prepared, SYSTEM_FOLDERS};

use crate::context::build_context::{BuildContext, Made};
use crate::error::Error;
use crate::exec::execution::Execution;
use crate::exec::single_flight::SingleFlight;
use crate::exec::{hint, link, objects};
use crate::lookup::portable::Portable;
use crate::lookup::sharing::Sharing;
use crate::lookup::suspect::{self, Suspect};
use crate::observer::Event;
use crate::plan::steps::{Compile, Plan};
use crate::report::history::{LastBuild, Outcome};
use crate::report::replay::{self, Replay};
use crate::report::reporter::Reporter;
use crate::report::{kernels, reasons};
use crate::request::Request;
use crate::request::spec::Source;

/// One try at a request that missed.
pub(crate) struct Missed<'a> {
    pub request: Request<'a>,
    pub plan: &'a Plan,
    pub suspect: Option<&'a Suspect>,
    pub reporter: &'a Reporter,
}

struct Linked {
    artifact: Artifact,
    was_cached: bool,
    outcome: Outcome,
}

impl Missed<'_> {
    /// Returns the library, and whether no step had to run for it.
    pub fn build(&self, context: &BuildContext) -> Result<(Artifact, bool), Error> {
        let Self { request, plan, suspect, reporter } = *self;
        let (store, emit, sharing) = (context.store, context.emit, &Sharing::open(context)?);
        let flight = SingleFlight::join(plan, store);
        let _lock = context.lock(plan.key)?;
        for source in &request.spec.sources {
            if let Source::Text { name, text } = source {
                context.workspace.pin(&Artifact::of_text(name, text));
                store.add_text(name, text)?;
            }
        }
        let reason = match (self.look_up_again(context, sharing), suspect) {
            (Err(reason), _) => reason,
            (Ok(hit), Some(it))
                if hit.artifact.digest == it.digest
                    && suspect::is_worth_rebuilding(store, it.digest) =>
            {
                let reason = format!("the cached library did not load ({})", it.complaint);
                emit(Event::Warning(format!(
                    "building '{}' again, because {reason}",
                    context.name
                )));
                suspect::rule_out_rebuilding(store, it.digest);
                reason
            }
            (Ok(hit), _) => {
                replay::of_extension(&hit, &plan.roots()).into_iter().for_each(emit);
                return Ok((hit.artifact, true));
            }
        };
        if !request.policy.may_build {
            return Err(Error::NotBuilt(reason));
        }
        if let Some(failure) = flight.failure_while_waiting() {
            return Err(Error::Failed(failure.into()));
        }
        emit(Event::Detail(format!("building '{}' because {reason}", context.name)));
        plan.warnings.iter().for_each(|warning| emit(Event::Warning(warning.clone())));
        store.sweep();

        reporter.begin(LastBuild::of_plan(plan, reason), store);
        let mut result = run_steps(
            plan,
            &Execution {
                request,
                compiles: &plan.compiles,
                installed: &plan.installed,
                links: plan.device_link.iter().len() + 1,
                context,
                sharing,
                reporter,
                may_reuse: suspect.is_none(),
            },
        );
        if let Err(Error::Failed(failure)) = &mut result {
            failure.transcript = context.transcript().clone();
            failure.hint = hint::for_request(failure, request, plan).or(failure.hint.take());
            let is_own = |file: &Path| is_users_file(file, request, plan);
            failure.diagnostic.lead_with_own_line(&failure.output, is_own);
            if context.workspace.is_whole() {
                flight.tell(failure);
            }
        }
        let outcome = match &result {
            Ok(linked) => linked.outcome.clone(),
            Err(Error::Interrupted) => Outcome::Unfinished,
            Err(_) => Outcome::Failed,
        };
        reporter.end(outcome, store);
        result.map(|linked| (linked.artifact, linked.was_cached))
    }

    /// Looks in the cache again, and then in the shared cache. Another process, here or on another
    /// machine, may have built the extension while this one waited for the lock.
    /// A miss gives its reason.
    fn look_up_again(&self, context: &BuildContext, sharing: &Sharing) -> Result<Manifest, String> {
        let (plan, reporter, store) = (self.plan, self.reporter, context.store);
        let (previous, roots) = (reporter.previous(store), plan.roots());
        if let Some(reason) = plan.reason_to_rerun(self.request.policy) {
            reporter.was_asked_to_rerun();
            return Err(reason);
        }
        let reason = match Checker::repairing(store).look_up(Index::Extensions, plan.key, &roots) {
            Ok(hit) => return Ok(hit.manifest),
            Err(miss) => {
                reporter.missed(&miss);
                reasons::for_extension(&miss, plan, previous)
            }
        };
        match sharing.fetch(Index::Extensions, plan.key, &roots) {
            Ok(manifest) => {
                reporter.fetched(reason, plan, store);
                Ok(manifest)
            }
            Err(miss) => match reasons::for_shared_cache(&miss, plan, || sharing.last_build()) {
                Some(remote) => Err(format!("{reason}; {remote}")),
                None => Err(reason),
            },
        }
    }
}

fn is_users_file(file: &Path, request: Request, plan: &Plan) -> bool {
    let installed =
        plan.installed.iter().chain(&plan.toolkit_folders).chain(&request.host.include_dirs);
    let system = SYSTEM_FOLDERS.iter().map(Path::new).chain([&*request.host.site_packages]);
    let compilers = plan.compiles.iter().filter_map(|it| it.compilation.roots().compiler.as_ref());
    !installed.chain(compilers).map(|it| &**it).chain(system).any(|it| file.starts_with(it))
}

fn run_steps(plan: &Plan, execution: &Execution) -> Result<Linked, Error> {
    let linker = link::runner(execution, plan);
    let first_choice = linker.preview().unwrap_or_else(|| plan.link.clone());
    let (objects, prepared) = schedule::beside(
        || objects::get_all(execution),
        || link::prepare(execution, &first_choice),
    );
    let (mut objects, mut was_cached) = objects?;
    if let Some(device_link) = &plan.device_link {
        let (object, is_hit) =
            link::link_device_code(execution, plan, device_link, &objects, was_cached)?;
        objects.push(object);
        was_cached &= is_hit;
    }
    // Drop a failed linker probe, so that the link repeats it. It ran beside the compiles, and may
    // have been killed for lack of memory.
    let prepared = prepared.ok().filter(Prepared::knows_linker);
    let (Made { artifact, inputs, .. }, is_hit) =
        link::link(execution, &linker, prepared, &objects, was_cached)?;
    let Execution { request: Request { spec, .. }, context, .. } = *execution;
    let is_cuda = |it: &Compile| it.compilation.language() == Language::Cuda;
    if spec.package.is_none() && plan.compiles.iter().any(is_cuda) {
        let files = Vec::from_iter(objects.iter().map(|it| context.store.path(&it.made.artifact)));
        kernels::tell(&spec.name, plan.key, &files, context.store, context.emit);
    }
    let outputs = objects.iter().map(|it| Replay::decode(&it.made.attachment).into_marked_output());
    let outputs = Vec::from_iter(outputs);
    let inputs: Result<Vec<_>, _> =
        objects.into_iter().map(|object| object.made.inputs).chain([inputs]).collect();
    let outcome = match inputs {
        Ok(inputs) => {
            publish(plan, execution, Manifest::new(inputs, artifact.clone()), &outputs)?;
            Outcome::Built
        }
        Err(uncacheable) => Outcome::NotCached(uncacheable.to_string()),
    };
    Ok(Linked { artifact, was_cached: was_cached && is_hit, outcome })
}

fn publish(
    plan: &Plan,
    execution: &Execution,
    manifest: Manifest,
    outputs: &[Vec<u8>],
) -> Result<(), Error> {
    let Execution { request: Request { spec, host, env, .. }, context, sharing, .. } = *execution;
    // A package's extension needs no portable manifest, since it ships in a wheel and not in a
    // bundle.
    let portable = spec.package.is_none().then(|| Portable::of(spec, host, env).ok()).flatten();
    let portable = portable.and_then(|it| it.manifest(plan, &manifest.inputs, host, context.store));
    let manifest = manifest.with_portable(portable).with_outputs(outputs);
    context.store.publish(Index::Extensions, plan.key, &manifest)?;
    sharing.share(Index::Extensions, plan.key, &manifest);
    sharing.share_last_build(|| LastBuild::of_plan(plan, String::new()));
    Ok(())
}
