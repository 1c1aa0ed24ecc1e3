//! The path from a spec to a verified library, and the ways round a cache that fails.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ferrule_cache::{Checker, Digest, Index, Store};
use ferrule_toolchain::{Env, words};

use crate::front::supervise;
use crate::make::Maker;
use crate::plan::{Compile, Plan};
use crate::sharing::Sharing;
use crate::steps::Workshop;
use crate::{Error, Event, Front, Host, Spec, folder, imported, refuge};

/// How often a build starts again when its files are removed under it.
const RESTARTS: usize = 3;

#[derive(Clone, Debug)]
pub struct Built {
    /// In a store. Different contents never share a path, so `dlopen` cannot give old code.
    pub path: PathBuf,
    /// Nothing was compiled or linked.
    pub cached: bool,
    pub(crate) digest: Digest,
    pub(crate) store: PathBuf,
    pub(crate) dll_folders: Vec<PathBuf>,
}

impl Built {
    fn new(path: PathBuf, digest: Digest, cached: bool, plan: &Plan, store: &Store) -> Self {
        Self {
            path,
            cached,
            digest,
            store: store.root().into(),
            dll_folders: plan.dll_folders.clone(),
        }
    }
}

/// A cached library that does not load, and is to be built again from nothing.
pub(crate) struct Suspect {
    pub digest: Digest,
    pub complaint: String,
}

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub spec: &'a Spec,
    pub host: &'a Host,
    pub env: &'a Env,
    pub suspect: Option<&'a Suspect>,
    pub has_failed_split: bool,
}

pub fn build(spec: &Spec, host: &Host, env: &Env, front: &mut dyn Front) -> Result<Built, Error> {
    Request { spec, host, env, suspect: None, has_failed_split: false }.build(front)
}

impl Request<'_> {
    pub fn build(&self, front: &mut dyn Front) -> Result<Built, Error> {
        let Self { spec, host, env, .. } = *self;
        let _span = env.span(&spec.name);
        let built = match env.cache_dir() {
            Ok(root) => match self.build_in(&Store::open(root), front) {
                Err(error) if refuge::helps_with(&error, env) => self.build_in_refuge(error, front),
                result => result,
            },
            Err(homeless) => self.build_in_refuge(homeless.into(), front),
        };
        let built = match built {
            Err(obstacle @ (Error::Setup { .. } | Error::NotBuilt(_) | Error::Cache(_))) => {
                imported::stand_in(obstacle, spec, host, env, front)?
            }
            Err(Error::Failed(failure)) => {
                let output = failure.transcript.of_failures.trim_end();
                if !output.is_empty() {
                    front.event(Event::Output(output.into()));
                }
                return Err(Error::Failed(failure));
            }
            result => result?,
        };
        let path = refuge::runnable(built.path, env)?;
        let verb = if built.cached { "is cached" } else { "is built" };
        front.event(Event::Detail(format!("extension '{}' {verb}: {}", spec.name, path.display())));
        Ok(Built { path, ..built })
    }

    fn build_in_refuge(&self, cause: Error, front: &mut dyn Front) -> Result<Built, Error> {
        let Some(store) = refuge::stores(self.env).next() else { return Err(cause) };
        let built = self.build_in(&store, front)?;
        if !built.cached {
            front.event(Event::Warning(format!(
                "{cause}; extension '{}' is kept in `{}` instead. Set FERRULE_CACHE_DIR to a writable folder.",
                self.spec.name,
                store.root().display()
            )));
        }
        Ok(built)
    }

    fn build_in(&self, store: &Store, front: &mut dyn Front) -> Result<Built, Error> {
        let (mut restarts, mut has_made_room) = (0, false);
        loop {
            let mut was_disturbed = false;
            let result = self.attempt(store, front, &mut was_disturbed);
            match &result {
                Ok(_) | Err(Error::Interrupted) => return result,
                Err(error) if error.is_for_lack_of_space() => {
                    if std::mem::replace(&mut has_made_room, true) || !make_room(store, front) {
                        return result;
                    }
                }
                Err(_) if was_disturbed && restarts < RESTARTS => restarts += 1,
                Err(_) => return result,
            }
        }
    }

    fn attempt(
        &self,
        store: &Store,
        front: &mut dyn Front,
        was_disturbed: &mut bool,
    ) -> Result<Built, Error> {
        let Self { spec, host, env, suspect, .. } = *self;
        let (size_limit, started) = (env.cache_size_limit()?, SystemTime::now());
        if spec.torch_call().is_some() && spec.validate().is_ok() {
            folder::show_sources(spec, env);
        }
        let mut plan = Plan::new(spec, host, env, store, front)
            .inspect_err(|error| *was_disturbed = error.is_for_a_vanished_file())?;
        if self.has_failed_split {
            plan.compiles.iter_mut().take(1).for_each(|compile| compile.is_plain = true);
        }
        let result = match suspect.is_none().then(|| self.look_up(&plan, store)).flatten() {
            Some(built) => Ok(built),
            _ if plan.is_outdated(env, store)? && !std::mem::replace(was_disturbed, true) => {
                return self.attempt(store, front, was_disturbed);
            }
            _ => {
                imported::warn_of_missing_layers(env, front);
                let made = supervise(front, |report, cancel| {
                    Workshop::open(&spec.name, store, env, report, cancel, |workshop| {
                        let sharing = &Sharing::open(workshop)?;
                        let result =
                            Maker { request: *self, plan: &plan, workshop, sharing }.make();
                        *was_disturbed = !workshop.workspace.is_whole();
                        size_limit.into_iter().for_each(|limit| store.keep_within(limit, started));
                        result
                    })
                });
                made.map(|(it, cached)| {
                    Built::new(store.path(&it), it.digest, cached, &plan, store)
                })
            }
        };
        store.save_stamps();
        if spec.torch_call().is_some() && result.as_ref().is_ok_and(|built| built.cached) {
            // Programs that read torch's output look for the commands, and would find none on a hit.
            plan.plain_commands().for_each(|argv| front.event(Event::Output(words::quote(&argv))));
        }
        if let (Err(Error::Failed(failure)), Some(note)) = (&result, plan.split)
            && failure.source.is_none_or(|index| index < 2)
            && !self.has_failed_split
        {
            // The user is owed the verdict on the source as it was given.
            let whole = Spec { bindings: None, ..spec.clone() };
            let result = Request { spec: &whole, has_failed_split: true, ..*self }.attempt(
                store,
                front,
                was_disturbed,
            );
            return result.inspect(|_| store.set_note(note, &()));
        }
        *was_disturbed |= result.as_ref().is_err_and(Error::is_for_a_vanished_file);
        result
    }

    /// In the store, and then in the layers.
    fn look_up(&self, plan: &Plan, store: &Store) -> Option<Built> {
        let (_span, roots) = (self.env.span("look up"), plan.roots());
        let look_in = |layer: &Store| {
            let mut checker = Checker::with_snapshots(store, &plan.installed).in_layer(layer);
            let hit = checker.look_up(Index::Extensions, plan.key, &roots).ok()?;
            Some(Built::new(hit.path, hit.manifest.artifact.digest, true, plan, store))
        };
        let mut layers = imported::layers(self.env).filter(|layer| layer.root() != store.root());
        look_in(store).or_else(|| layers.find_map(|layer| look_in(&layer)))
    }
}

/// Removes the older half of the store, and tells whether that was anything.
fn make_room(store: &Store, front: &mut dyn Front) -> bool {
    let size: u64 = store.inventory().iter().map(|item| item.size).sum();
    front.event(Event::Detail("the disk is full, so the older half of the cache goes".into()));
    store.prune(size / 2, None).freed > 0
}

/// A JSON compilation database, for editors and analysers.
pub fn compile_commands(
    spec: &Spec,
    host: &Host,
    env: &Env,
    front: &mut dyn Front,
) -> Result<String, Error> {
    let plan = Plan::new(spec, host, env, &Store::open(env.cache_dir()?), front)?;
    let entries = plan.compiles.iter().map(|Compile { compilation, .. }| {
        let command = compilation.plain_command();
        serde_json::json!({
            "directory": compilation.roots().workdir.to_string_lossy(),
            "file": compilation.source().to_string_lossy(),
            "arguments": command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
        })
    });
    Ok(format!("{:#}\n", serde_json::Value::from_iter(entries)))
}

/// Puts a library that something else built under a path that its content decides.
pub fn keep_copy(library: &Path, env: &Env) -> Result<PathBuf, Error> {
    let mut failure = None;
    for store in refuge::all_stores(env) {
        match store.add_copy(library) {
            Ok(copy) => return refuge::runnable(copy, env),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.unwrap_or_else(|| std::io::ErrorKind::NotFound.into()).into())
}

/// Where a store keeps the same content as `library`. That path is never loaded with other code.
pub(crate) fn stored_copy(library: &Path, env: &Env) -> Option<PathBuf> {
    let copy = refuge::all_stores(env).find_map(|store| store.find_copy(library))?;
    refuge::runnable(copy, env).ok()
}
