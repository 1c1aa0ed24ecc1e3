//! Makes precompiled headers outside a build: on request, or in the background.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use ferrule_cache::{Moment, Store};
use ferrule_prelude::{Extent, Recipe};
use ferrule_sys::{Env, argv};
use ferrule_toolchain::Language;

use crate::context::build_context::BuildContext;
use crate::error::Error;
use crate::fastpath::prelude::background::Order;
use crate::fastpath::prelude::maker::{self, Wanted};
use crate::framework::{FRAMEWORK, Tier, library_among};
use crate::observer::{Event, Observer, supervise};
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::recipe;
use crate::plan::tool::Tool;
use crate::request::dependency::Dependency;
use crate::request::host::Host;
use crate::request::policy::Policy;
use crate::request::spec::Spec;

/// The flag that most of the framework's callers give, if they give any.
const USUAL_FLAG: &str = "-O3";

/// Makes the precompiled headers that builds with this spec's dependencies and flags would use. With
/// `adds_usual_flags`, it also makes those for the framework's usual flags, and the support object for wheels.
pub fn warm(
    spec: &Spec,
    adds_usual_flags: bool,
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Vec<PathBuf>, Error> {
    let mut paths = make_for(spec, true, host, env, observer)?;
    if adds_usual_flags && spec.uses(Dependency::Framework) {
        let optimised = Spec {
            cflags: vec![USUAL_FLAG.into()],
            cuda_flags: vec![USUAL_FLAG.into()],
            ..spec.clone()
        };
        paths.extend(make_for(&optimised, true, host, env, observer)?);
        // A precompiled header would serve only this folder, and pip builds with a copy of the framework.
        let cflags = argv::split(host.package_flags.as_deref().unwrap_or_default())?;
        paths.extend(make_for(&Spec { cflags, ..spec.clone() }, false, host, env, observer)?);
    }
    let mut seen = HashSet::new();
    paths.retain(|it| seen.insert(it.clone()));
    Ok(paths)
}

/// Without `has_header` it makes only the support object, if the compiler takes one.
fn make_for(
    spec: &Spec,
    has_header: bool,
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Vec<PathBuf>, Error> {
    let library = library_among(spec).ok_or_else(|| {
        Error::Invalid(format!(
            "only {}, pybind11 and nanobind have headers to precompile",
            FRAMEWORK.name
        ))
    })?;
    let header = library.main_header();
    let (store, policy) = (Store::open(env.cache_dir()?), Policy::read(env)?);
    let recipe = recipe::Recipe::new(spec, host, env)?;
    let tool = Tool::host(Language::Cpp, &recipe, &store)?;
    let nvcc = match &recipe.gpu {
        Some(Gpu::Cuda(_)) => Some(Tool::new(Language::Cuda, &recipe, &store, observer)?),
        _ => None,
    };
    let installed = recipe.installed_folders();
    supervise(observer, |emit, cancel| {
        BuildContext::open(&spec.name, &store, (env, &policy), emit, cancel, |context| {
            let make = |prelude: &Recipe| {
                let _lock = context.lock(prelude.key)?;
                let wanted = Wanted { tier: Tier::Whole, optimises: true };
                let made = maker::make(prelude, wanted, context, false)?;
                let found = made.look_up(&[Extent::WHOLE], &installed, Moment::mark(), context);
                Ok::<_, Error>(found.map(|it| it.files()).unwrap_or_default())
            };
            let command = tool.command(Language::Cpp, &recipe.workdir, host, &installed);
            if !has_header {
                let has_cut = Recipe::for_header(library, header, command, context).is_ok();
                let support = Recipe::for_support(library, command, context).filter(|_| has_cut);
                return support.as_ref().map_or(Ok(Vec::new()), make);
            }
            let cut = |command| Recipe::for_header(library, header, command, context);
            let mut paths = Vec::new();
            match nvcc
                .as_ref()
                .map(|it| cut(it.command(Language::Cuda, &recipe.workdir, host, &installed)))
            {
                Some(Ok(prelude)) => paths = make(&prelude)?,
                Some(Err(skip)) => {
                    emit(Event::Warning(format!("a prelude cannot be made: {skip}")))
                }
                None => {}
            }
            let prelude = cut(command).or_else(|_| Recipe::uncut(header, command, context));
            let invalid =
                |skip| Error::Invalid(format!("<{header}> cannot be precompiled: {skip}"));
            Ok([paths, make(&prelude.map_err(invalid)?)?].concat())
        })
    })
}

/// Makes a precompiled header, in the process that [`Host::background_command`] started.
pub fn run_background_job(job: &[u8], env: &Env) -> Result<(), Error> {
    let order: Order = postcard::from_bytes(job).map_err(io::Error::other)?;
    let mut observer = Background(order.cache.clone().into());
    if observer.is_interrupted() {
        return Err(Error::Interrupted);
    }
    let (store, policy) = (Store::open(observer.0.clone()), Policy::read(env)?);
    supervise(&mut observer, |emit, cancel| {
        BuildContext::open("prelude", &store, (env, &policy), emit, cancel, |it| order.fill(it))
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
