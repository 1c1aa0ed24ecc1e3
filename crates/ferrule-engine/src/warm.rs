//! Makes precompiled headers outside a build: on request, or in the background.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ferrule_cache::{Attempt, Store};
use ferrule_sys::{Env, schedule};
use ferrule_toolchain::{Language, Mode};

use crate::context::build_context::BuildContext;
use crate::error::{self, Error};
use crate::fastpath::pch::pch_spec::{self, PchSpec};
use crate::fastpath::pch::prelude_spec::{PreludeSpec, Users};
use crate::fastpath::pch::provider::{BackgroundJob, Order};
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
    let whole = PchSpec::new(header, &tool.compiler, &tool.flags, &recipe.workdir);
    let framework = host.framework.as_ref().filter(|_| header == FRAMEWORK.main_header);
    // Make two headers: one for bindings, and one for inline code.
    let specs = [Tier::Bindings, Tier::Tensors].map(|tier| {
        whole.clone().under(framework.and_then(|it| tier.overlay(it, &spec.include_dirs)).as_ref())
    });
    let installed = recipe.installed_folders();
    supervise(observer, |emit, cancel| {
        BuildContext::open(&spec.name, &store, (env, &policy), emit, cancel, |context| {
            let tools = nvcc.iter().map(|it| (Language::Cuda, it)).chain([(Language::Cpp, &tool)]);
            let (mut paths, mut needs_pch) = (Vec::new(), true);
            for (language, tool) in tools {
                let users = Users {
                    language,
                    tool,
                    workdir: &recipe.workdir,
                    is_for_wheel: false,
                    python_folders: &host.include_dirs,
                    installed: &installed,
                };
                match PreludeSpec::new(header, users, false, context) {
                    Ok((prelude, _)) => {
                        let _lock = context.lock(prelude.key)?;
                        paths.extend(prelude.make(context, Tier::Whole, false)?);
                        needs_pch &= language != Language::Cpp;
                    }
                    // An ordinary precompiled header takes the prelude's place.
                    Err(_) if language == Language::Cpp => {}
                    Err(skip) => {
                        emit(Event::Warning(format!("a prelude cannot be made: {}", skip.reason)))
                    }
                }
            }
            if !needs_pch {
                return Ok(paths);
            }
            context.budget.allow(specs.len());
            let made = schedule::run_all(&specs, context.budget.jobs, |spec| {
                make_under_lock(spec, context)
            });
            paths.extend(error::all_or_first_error(made)?);
            paths.dedup();
            Ok(paths)
        })
    })
}

fn make_under_lock(spec: &PchSpec, context: &BuildContext) -> Result<PathBuf, Error> {
    let (compilation, key) = spec.compilation(context)?;
    pch_spec::check_usable(&compilation).map_err(|_| {
        Error::Invalid(
            "precompiled headers need gcc or clang, and flags without -include, -imacros or -x"
                .into(),
        )
    })?;
    let _lock = context.lock(key)?;
    spec.make(context, &compilation, (key, Mode::Precompile), false)
}

/// Makes a precompiled header, in the process that [`Host::background_command`] started.
pub fn run_background_job(job: &[u8], env: &Env) -> Result<(), Error> {
    let (root, order): BackgroundJob = postcard::from_bytes(job).map_err(io::Error::other)?;
    let mut observer = Background(root.clone().into());
    if observer.is_interrupted() {
        return Err(Error::Interrupted);
    }
    let (store, policy) = (Store::open(root.into()), Policy::read(env)?);
    supervise(&mut observer, |emit, cancel| {
        BuildContext::open("prelude", &store, (env, &policy), emit, cancel, |context| {
            match &order {
                Order::Pch(spec) => {
                    let (compilation, key) = spec.compilation(context)?;
                    let Attempt::Acquired(_lock) = store.try_lock(key) else { return Ok(()) };
                    spec.make(context, &compilation, (key, Mode::Precompile), true).map(drop)
                }
                Order::Prelude(spec) => {
                    // A build holds the lock for a moment, to learn whether anyone else does.
                    let end = Instant::now() + Duration::from_secs(1);
                    let Some(_lock) = context.lock_unless(spec.key, || Instant::now() > end, "")?
                    else {
                        return Ok(());
                    };
                    spec.make(context, Tier::Whole, true).map(drop)
                }
            }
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
