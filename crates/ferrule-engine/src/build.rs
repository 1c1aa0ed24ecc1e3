//! The path of a request: plan, look up, run, and publish.

use std::path::PathBuf;
use std::time::SystemTime;

use ferrule_cache::{Digest, Store};
use ferrule_sys::{Env, argv};
use ferrule_toolchain::OutputFlag;

use crate::context::build_context::BuildContext;
use crate::error::Error;
use crate::exec::miss::Missed;
use crate::fallback_store;
use crate::lookup::imported;
use crate::lookup::local::{self, Stored};
use crate::lookup::suspect::Suspect;
use crate::observer::{Event, Observer, supervise};
use crate::plan::discovery::Discovery;
use crate::plan::steps::Plan;
use crate::report::counts::Counted;
use crate::report::data::Report;
use crate::report::relay::Relay;
use crate::report::replay;
use crate::report::reporter::Reporter;
use crate::request::host::Host;
use crate::request::policy::{NO_BUILD, Policy};
use crate::request::spec::{Source, Spec};
use crate::request::{Request, build_folder};
use crate::retry::{Fault, Retries};

#[derive(Clone, Debug)]
pub struct Built {
    /// The library's path in a store. Different contents never share a path, so `dlopen` cannot
    /// return old code.
    pub path: PathBuf,
    /// Whether nothing had to be compiled or linked.
    pub cached: bool,
    pub report: Report,
    pub(crate) digest: Digest,
    pub(crate) store: PathBuf,
    pub(crate) dll_folders: Vec<PathBuf>,
}

/// Gives a verified library: from a cache if one has it, and otherwise by building it.
pub fn build(
    spec: &Spec,
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Built, Error> {
    build_unless(None, spec, host, env, observer)
}

/// Like [`build`], but a cached library that is `suspect` (it did not load) is built again.
pub(crate) fn build_unless(
    suspect: Option<&Suspect>,
    spec: &Spec,
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Built, Error> {
    let _span = env.span(&spec.name);
    let limited = spec.timeout.map(|seconds| env.with(Env::TIMEOUT, seconds.to_string()));
    let env = limited.as_ref().unwrap_or(env);
    let policy = &Policy { is_forced: spec.is_forced, ..Policy::read(env)? };
    let mut relay = Relay::new(observer, spec, env)?;
    serve(Request { spec, host, env, policy }, suspect, &mut relay).map_err(|it| relay.present(it))
}

fn serve(
    request: Request,
    suspect: Option<&Suspect>,
    observer: &mut dyn Observer,
) -> Result<Built, Error> {
    let Request { spec, env, .. } = request;
    let mut build = Build {
        request,
        suspect,
        observer,
        retries: Retries::default(),
        reporter: Reporter::new(&spec.name),
        lost_files: false,
    };
    let (library, report) = match build.with_retries() {
        Err(obstacle @ (Error::Setup { .. } | Error::NotBuilt(_) | Error::Cache(_))) => {
            build.use_imported(obstacle)?
        }
        Err(Error::Failed(failure)) => {
            if let Ok(root) = env.cache_dir() {
                Counted::Failure.record(&Store::open(root), env);
            }
            let output = failure.transcript.of_failures.trim_end();
            if !output.is_empty() {
                observer.event(Event::Output(output.into()));
            }
            return Err(Error::Failed(failure));
        }
        result => result?,
    };
    let BuiltLibrary { stored: Stored { path, digest, store }, was_cached: cached, dll_folders } =
        library;
    let (miss, counts) =
        ((!cached).then(|| build.reporter.kind_of_miss()), Store::open(store.clone()));
    Counted::of_extension(digest, miss, &report, &counts).record(&counts, env);
    let path = fallback_store::runnable(path, env)?;
    let verb = if cached { "is cached" } else { "is built" };
    observer.event(Event::Detail(format!("extension '{}' {verb}: {}", spec.name, path.display())));
    Ok(Built { path, cached, report, digest, store, dll_folders })
}

/// Plans the build without running it.
pub(crate) fn plan_only(
    spec: &Spec,
    host: &Host,
    env: &Env,
    store: &Store,
    observer: &mut dyn Observer,
) -> Result<Plan, Error> {
    let request = Request { spec, host, env, policy: &Policy::read(env)? };
    Ok(Plan::new(Discovery::run(request, store, observer)?, request.policy))
}

/// What a build gives: a library in a store, with what its loader needs.
struct BuiltLibrary {
    stored: Stored,
    /// Whether nothing had to be compiled or linked.
    was_cached: bool,
    dll_folders: Vec<PathBuf>,
}

struct Build<'a> {
    request: Request<'a>,
    suspect: Option<&'a Suspect>,
    observer: &'a mut dyn Observer,
    retries: Retries,
    reporter: Reporter,
    /// Whether the latest try's workspace files were deleted while it ran.
    lost_files: bool,
}

impl Build<'_> {
    /// Runs the request against the cache, and tries again after each fault that [`Retries`]
    /// allows.
    fn with_retries(&mut self) -> Result<(BuiltLibrary, Report), Error> {
        let env = self.request.env;
        let (mut store, mut why_not_the_cache) = match env.cache_dir() {
            Ok(root) => (Store::open(root), None),
            Err(error) => open_fallback_store(error.into(), env)?,
        };
        loop {
            let result = self.plan_and_get(&store);
            let report = self.reporter.finish(Some(&store));
            let error = match (result, &why_not_the_cache) {
                (Ok(library), Some(cause)) if !library.was_cached => {
                    self.warn_of_fallback_store(cause, &store);
                    return Ok((library, report));
                }
                (Ok(library), _) => return Ok((library, report)),
                (Err(error), _) => error,
            };
            let faults = Fault::of_build(&error, std::mem::take(&mut self.lost_files), env);
            match faults.into_iter().find(|fault| self.retries.allow(*fault)) {
                Some(Fault::CacheDeleted) => {}
                Some(Fault::DiskFull) if self.make_room(&store) => {}
                Some(Fault::CacheUnusable) => {
                    (store, why_not_the_cache) = open_fallback_store(error, env)?
                }
                _ => return Err(error),
            }
        }
    }

    fn plan_and_get(&mut self, store: &Store) -> Result<BuiltLibrary, Error> {
        let (Request { spec, env, policy, .. }, started) = (self.request, SystemTime::now());
        if spec.build_folder.is_some() && spec.validate().is_ok() {
            build_folder::show_sources(spec, env);
        }
        let plan = self.plan(store)?;
        self.tell_of_kept_files(&plan);
        let may_hit = self.suspect.is_none() && plan.reason_to_rerun(policy).is_none();
        let mut replayed = Vec::new();
        let result = match may_hit.then(|| local::look_up(self.request, &plan, store)).flatten() {
            Some((stored, manifest)) => {
                if self.observer.shows_output() {
                    replayed = replay::of_extension(&manifest, &plan.roots());
                }
                Ok((stored, true))
            }
            None if plan.is_outdated(env, store)? && self.retries.allow(Fault::CompilerChanged) => {
                return self.plan_and_get(store);
            }
            None => self.run(&plan, store, started),
        };
        store.save_stamps();
        let (stored, was_cached) = result?;
        if was_cached && spec.conventions.prints_commands_on_hit && self.observer.shows_output() {
            plan.plain_commands()
                .for_each(|command| self.observer.event(Event::Output(argv::quote(&command))));
        }
        replayed.into_iter().for_each(|output| self.observer.event(output));
        Ok(BuiltLibrary { stored, was_cached, dll_folders: plan.dll_folders })
    }

    fn tell_of_kept_files(&mut self, plan: &Plan) {
        let found =
            plan.compiles.iter().find_map(|it| Some((&it.compilation, it.output_flag.as_ref()?)));
        let Some((compilation, flag)) = found else { return };
        if !self.request.policy.may_build {
            self.observer
                .event(Event::Warning(format!("`{flag}` keeps nothing, since {NO_BUILD} is set")));
        } else if matches!(flag, OutputFlag::Unknown(_)) {
            self.observer.event(Event::Notice(format!(
                "`{flag}` is not a flag that Ferrule knows, so its sources are compiled each time"
            )));
        } else if !compilation.mentions("keep-dir") {
            let folder = compilation.roots().workdir.display();
            self.observer.event(Event::Notice(format!("`{flag}` keeps its files in {folder}")));
        }
    }

    fn plan(&mut self, store: &Store) -> Result<Plan, Error> {
        let Request { env, policy, .. } = self.request;
        let _span = env.span("plan");
        let plan = Plan::new(Discovery::run(self.request, store, self.observer)?, policy);
        self.reporter.list_sources(
            plan.compiles.iter().map(|it| it.unit.shown_path().display().to_string()),
        );
        Ok(plan)
    }

    /// Runs the steps on other threads, while this one passes on their events and watches for
    /// Ctrl-C.
    fn run(
        &mut self,
        plan: &Plan,
        store: &Store,
        started: SystemTime,
    ) -> Result<(Stored, bool), Error> {
        let Self { request, suspect, ref mut observer, ref reporter, ref mut lost_files, .. } =
            *self;
        let Request { spec, env, policy, .. } = request;
        local::warn_of_missing_layers(policy, *observer);
        let (artifact, was_cached) = supervise(*observer, |emit, cancel| {
            BuildContext::open(&spec.name, store, (env, policy), emit, cancel, |context| {
                let result = Missed { request, plan, suspect, reporter }.build(context);
                *lost_files = !context.workspace.is_whole();
                policy.size_limit.into_iter().for_each(|limit| store.keep_within(limit, started));
                result
            })
        })?;
        Ok((
            Stored {
                path: store.path(&artifact),
                digest: artifact.digest,
                store: store.root().into(),
            },
            was_cached,
        ))
    }

    /// Falls back to a build imported from a bundle, when `obstacle` keeps this machine from
    /// building.
    fn use_imported(&mut self, obstacle: Error) -> Result<(BuiltLibrary, Report), Error> {
        let Request { spec, env, .. } = self.request;
        let stored = imported::stand_in(obstacle, self.request, self.observer)?;
        let reporter = self.reporter.start_again();
        reporter.list_sources(spec.sources.iter().map(|source| match source {
            Source::File(path) => env.absolute(path).display().to_string(),
            Source::Text { name, .. } => name.clone(),
        }));
        Ok((
            BuiltLibrary { stored, was_cached: true, dll_folders: Vec::new() },
            reporter.finish(None),
        ))
    }

    /// Removes the older half of the store. Returns whether that freed any space.
    fn make_room(&mut self, store: &Store) -> bool {
        let size: u64 = store.inventory().iter().map(|item| item.size).sum();
        self.observer
            .event(Event::Detail("the disk is full, so the older half of the cache goes".into()));
        store.prune(size / 2, None).freed > 0
    }

    fn warn_of_fallback_store(&mut self, cause: &Error, store: &Store) {
        self.observer.event(Event::Warning(format!("{cause}; extension '{}' is kept in `{}` instead. Set FERRULE_CACHE_DIR to a writable folder.", self.request.spec.name, store.root().display())));
    }
}

/// Returns the fallback store, and the `cause` for using it. Fails with `cause` if there is no such
/// store.
fn open_fallback_store(cause: Error, env: &Env) -> Result<(Store, Option<Error>), Error> {
    match fallback_store::stores(env).next() {
        Some(store) => Ok((store, Some(cause))),
        None => Err(cause),
    }
}
