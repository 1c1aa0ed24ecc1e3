//! Makes precompiled headers outside a build: on request, or in the background.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ferrule_cache::Store;
use ferrule_sys::{Env, schedule};
use ferrule_toolchain::Language;

use crate::context::build_context::BuildContext;
use crate::error::{self, Error};
use crate::fastpath::pch::background::BackgroundJob;
use crate::fastpath::pch::pch_spec;
use crate::fastpath::pch::prelude_spec::{PreludeSpec, Users};
use crate::framework::header_library::HeaderLibrary;
use crate::framework::{FRAMEWORK, Tier};
use crate::observer::{Event, Observer, supervise};
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::recipe::Recipe;
use crate::plan::tool::Tool;
use crate::request::host::Host;
use crate::request::policy::Policy;
use crate::request::spec::Spec;

/// Makes the precompiled headers that builds with this spec's dependencies and flags would use.
pub fn warm(
    spec: &Spec,
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Vec<PathBuf>, Error> {
    let library = HeaderLibrary::asked_for(spec).ok_or_else(|| {
        Error::Invalid(format!(
            "only {}, pybind11 and nanobind have headers to precompile",
            FRAMEWORK.name
        ))
    })?;
    let header = library.main_header();
    let (store, policy) = (Store::open(env.cache_dir()?), Policy::read(env)?);
    let recipe = Recipe::new(spec, host, env)?;
    let tool = Tool::host(Language::Cpp, &recipe, &store)?;
    let nvcc = match &recipe.gpu {
        Some(Gpu::Cuda(_)) => Some(Tool::new(Language::Cuda, &recipe, &store, observer)?),
        _ => None,
    };
    let framework = host.framework.as_ref().filter(|_| header == FRAMEWORK.main_header);
    let installed = recipe.installed_folders();
    supervise(observer, |emit, cancel| {
        BuildContext::open(&spec.name, &store, (env, &policy), emit, cancel, |context| {
            let users = |language, tool| Users {
                language,
                tool,
                workdir: &recipe.workdir,
                is_for_wheel: false,
                python_folders: &host.include_dirs,
                installed: &installed,
            };
            let make = |prelude: &PreludeSpec| {
                let _lock = context.lock(prelude.key)?;
                prelude.make(context, Tier::Whole, false)
            };
            let cut = |users| PreludeSpec::new(header, users, false, context).map(|it| it.0);
            let mut paths = Vec::new();
            match nvcc.as_ref().map(|it| cut(users(Language::Cuda, it))) {
                Some(Ok(prelude)) => paths = make(&prelude)?,
                Some(Err(skip)) => {
                    emit(Event::Warning(format!("a prelude cannot be made: {}", skip.reason)))
                }
                None => {}
            }
            let users = users(Language::Cpp, &tool);
            if let Ok(prelude) = cut(users) {
                return Ok([paths, make(&prelude)?].concat());
            }
            // One ordinary precompiled header is for bindings, and one for inline code.
            let tiers = [Tier::Bindings, Tier::Tensors];
            let made = schedule::run_all(&tiers, context.budget.jobs, |tier| {
                let overlay = framework.and_then(|it| tier.overlay(it, &spec.include_dirs));
                let prelude = PreludeSpec::uncut(header, users, overlay.as_ref(), context)?;
                pch_spec::check_usable(&prelude.passes[0].0.compilation(context)?.0).map_err(|_| {
                    Error::Invalid(
                        "precompiled headers need gcc or clang, and flags without -include, -imacros or -x".into(),
                    )
                })?;
                make(&prelude)
            });
            paths.extend(error::all_or_first_error(made)?.concat());
            paths.dedup();
            Ok(paths)
        })
    })
}

/// Makes a precompiled header, in the process that [`Host::background_command`] started.
pub fn run_background_job(job: &[u8], env: &Env) -> Result<(), Error> {
    let (root, spec): BackgroundJob = postcard::from_bytes(job).map_err(io::Error::other)?;
    let mut observer = Background(root.clone().into());
    if observer.is_interrupted() {
        return Err(Error::Interrupted);
    }
    let (store, policy) = (Store::open(root.into()), Policy::read(env)?);
    supervise(&mut observer, |emit, cancel| {
        BuildContext::open("prelude", &store, (env, &policy), emit, cancel, |context| {
            // A build holds the lock for a moment, to learn whether anyone else does.
            let end = Instant::now() + Duration::from_secs(1);
            let Some(_lock) = context.lock_unless(spec.key, || Instant::now() > end, "")? else {
                return Ok(());
            };
            spec.make(context, Tier::Whole, true).map(drop)
        })
    })
}

/// The observer of the background process. It discards events, and interrupts the job if the cache
/// folder is deleted.
struct Background(PathBuf);

impl Observer for Background {
    fn event(&mut self, _: Event) {}

    fn is_interrupted(&mut self) -> bool {
        !self.0.exists()
    }
}
