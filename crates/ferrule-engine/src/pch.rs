//! Precompiled headers, shared between extensions that have the same flags.
//!
//! Making one costs more than a plain compile. So it is made only for the second build that could
//! have used it, in the background, and no build waits for it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use bstr::ByteSlice;
use ferrule_cache::{Artifact, Attempt, Doubt, Index, Key, Moment, Shelf, State, Store};
use ferrule_toolchain::{
    Compilation, Compiler, Env, Language, Mode, Overlay, Precompiled, Ran, Shortcuts, first_include,
};
use serde::{Deserialize, Serialize};

use crate::front::supervise;
use crate::governor::Demand;
use crate::lean::Tier;
use crate::plan::Revision;
use crate::recipe::Recipe;
use crate::steps::Workshop;
use crate::tool::Tool;
use crate::torch::NAME_MACRO;
use crate::{Dependency, Error, Event, Front, Host, Spec};

/// Room for five of gcc's headers for torch.
const QUOTA: u64 = 4 << 30;
const TORCH_HEADER: &str = "torch/extension.h";
const PYBIND11_HEADER: &str = "pybind11/pybind11.h";
/// These take seconds to parse, and including one twice is harmless.
const HEAVY_HEADERS: &[&str] = &[
    TORCH_HEADER,
    "torch/torch.h",
    "torch/all.h",
    "torch/python.h",
    "torch/script.h",
    "torch/types.h",
    "ATen/ATen.h",
    PYBIND11_HEADER,
];

/// A header that sources start with, and the command that they are compiled by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Prelude {
    header: String,
    /// What stands for the header, if that is not simply its `#include`.
    lean: Option<Vec<u8>>,
    compiler: Compiler,
    flags: Vec<OsString>,
    workdir: OsString,
}

impl Prelude {
    pub fn header_for(source: &[u8]) -> Option<&'static str> {
        let first = first_include(source)?;
        HEAVY_HEADERS.iter().copied().find(|header| *header == first)
    }

    pub fn new(header: &str, compiler: &Compiler, flags: &[OsString], workdir: &Path) -> Self {
        Self {
            header: header.into(),
            lean: None,
            compiler: compiler.clone(),
            flags: flags.into(),
            workdir: workdir.into(),
        }
    }

    /// The same, for sources that are compiled with `overlay`.
    #[must_use]
    pub fn under(self, overlay: Option<&Overlay>) -> Self {
        let is_umbrella = self.header == TORCH_HEADER
            || self.header == "torch/torch.h"
                && self.flags.iter().any(|flag| flag == "-DTORCH_API_INCLUDE_EXTENSION_H");
        let lean = overlay
            .filter(|_| is_umbrella)
            .map(|it| it.headers.iter().flat_map(|(_, text)| text.clone()).collect());
        Self { lean, ..self }
    }

    pub fn text(&self) -> Vec<u8> {
        match &self.lean {
            Some(text) => text.clone(),
            None => format!("#include <{}>\n", self.header).into(),
        }
    }

    fn compilation(&self, workshop: &Workshop) -> Result<(Compilation, Key), Error> {
        let (store, env) = (workshop.store, workshop.tools.env);
        let text = store.add_text("prelude.h", &self.text())?;
        workshop.workspace.hold(&text);
        let source = store.path(&text);
        let compilation = Compilation::new(
            &self.compiler,
            Language::Cpp,
            self.flags.clone(),
            &source,
            self.workdir.as_ref(),
            env,
        );
        // A precompiled header holds absolute paths, so it cannot move as objects can.
        let key = compilation
            .key(env)
            .text("revision", Revision::First.text())
            .texts("folder", &compilation.roots().anchors)
            .finish();
        Ok((compilation, key))
    }

    /// Call this under the key's lock.
    fn make(
        &self,
        workshop: &Workshop,
        compilation: &Compilation,
        key: Key,
        is_background: bool,
    ) -> Result<PathBuf, Error> {
        let (size_limit, started) = (workshop.tools.env.cache_size_limit()?, SystemTime::now());
        if let Some(hit) = workshop.look_up(Index::Precompiled, key, compilation.roots()) {
            return Ok(hit.path);
        }
        (workshop.report)(Event::Planned { steps: 1 });
        let made = workshop.step(
            format!("precompiling <{}>", self.header),
            Demand::of_compile(key, Language::Cpp, self.header != PYBIND11_HEADER)
                .in_background(is_background),
            |scratch| {
                Ok(compilation.run(
                    &workshop.tools,
                    scratch,
                    Mode::Precompile,
                    Shortcuts::default(),
                )?)
            },
            |ran| {
                let ran = refuse_named(ran, compilation);
                workshop.keep(ran, Index::Precompiled, key, &compilation.plain_command())
            },
        )?;
        if made.inputs.is_err() {
            workshop.store.discard(&made.artifact);
            return Err(Error::setup(
                format!("<{}> cannot be precompiled", self.header),
                "the warning above says why",
            ));
        }
        workshop.store.trim(Shelf::Precompiled, QUOTA);
        workshop.store.save_stamps();
        size_limit.into_iter().for_each(|limit| workshop.store.keep_within(limit, started));
        Ok(workshop.store.path(&made.artifact))
    }
}

/// The header is made without the extension's name. If it asks for the name, it cannot be shared.
fn refuse_named(ran: Ran, compilation: &Compilation) -> Ran {
    let facts = ran.facts.and_then(|facts| {
        for fact in facts.iter().filter(|fact| matches!(fact.state, State::Content(_))) {
            let path = compilation.roots().path(&fact.location);
            if fs_err::read(&path)?.contains_str(NAME_MACRO) {
                return Err(Doubt::new(format!("`{}` uses {NAME_MACRO}", path.display())));
            }
        }
        Ok(facts)
    });
    Ran { facts, ..ran }
}

/// Hands precompiled headers to the compiles of one build, and orders those that are lacking.
pub(crate) struct Supply<'a> {
    workshop: &'a Workshop<'a>,
    background_command: &'a [OsString],
    /// The caller asked for one, so the first miss is enough.
    is_eager: bool,
    /// If not, orders wait until the build's own compiles are over.
    has_spare_job: bool,
    /// A build counts as one miss, however many sources it has.
    missed: Mutex<HashSet<Key>>,
    deferred: Mutex<Vec<Prelude>>,
}

impl<'a> Supply<'a> {
    pub fn new(
        workshop: &'a Workshop,
        background_command: &'a [OsString],
        is_eager: bool,
        has_spare_job: bool,
    ) -> Self {
        Self {
            workshop,
            background_command,
            is_eager,
            has_spare_job,
            missed: Mutex::default(),
            deferred: Mutex::default(),
        }
    }

    pub fn get(&self, prelude: &Prelude) -> Option<(Precompiled, Artifact)> {
        let workshop = self.workshop;
        let (compilation, key) = prelude.compilation(workshop).ok()?;
        let checked_from = Moment::mark();
        let Some(hit) = workshop.look_up(Index::Precompiled, key, compilation.roots()) else {
            self.note_miss(prelude, key);
            return None;
        };
        let headers =
            workshop.store.files_read(hit.manifest.inputs.first()?, compilation.roots())?;
        Some((
            Precompiled { file: hit.path, headers, prelude: compilation.source(), checked_from },
            hit.manifest.artifact,
        ))
    }

    /// For a build with so many sources that it pays at once. If it fails, they go without.
    pub fn make_now(&self, prelude: &Prelude) -> Result<(), Error> {
        let (compilation, key) = prelude.compilation(self.workshop)?;
        self.missed.lock().unwrap_or_else(PoisonError::into_inner).insert(key);
        let Attempt::Acquired(_lock) = self.workshop.store.try_lock(key) else { return Ok(()) };
        match prelude.make(self.workshop, &compilation, key, false) {
            Err(Error::Interrupted) => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }

    fn note_miss(&self, prelude: &Prelude, key: Key) {
        if self.background_command.is_empty() {
            return;
        }
        let is_first_in_build =
            self.missed.lock().unwrap_or_else(PoisonError::into_inner).insert(key);
        if !is_first_in_build || !(self.is_eager || self.workshop.store.toggle_note(key)) {
            return;
        }
        if self.has_spare_job {
            self.order(prelude);
        } else {
            self.deferred.lock().unwrap_or_else(PoisonError::into_inner).push(prelude.clone());
        }
    }

    pub fn start_deferred(&self) {
        let deferred = self.deferred.lock().unwrap_or_else(PoisonError::into_inner);
        if self.workshop.tools.cancel.check().is_ok() {
            deferred.iter().for_each(|prelude| self.order(prelude));
        }
    }

    /// The build does not depend on this, so a failure is only mentioned.
    fn order(&self, prelude: &Prelude) {
        let Workshop { store, workspace, tools, report, .. } = self.workshop;
        let launch = || -> Result<(), Error> {
            let job = postcard::to_stdvec(&(store.root().as_os_str(), prelude))
                .map_err(std::io::Error::other)?;
            let scratch = workspace.scratch()?;
            Ok(tools
                .runner(scratch.path(), scratch.path())
                .launch(self.background_command, &job)?)
        };
        report(Event::Detail(match launch() {
            Ok(()) => format!("precompiling <{}> in the background", prelude.header),
            Err(error) => {
                format!("cannot precompile <{}> in the background: {error}", prelude.header)
            }
        }));
    }
}

/// Has nobody to tell, and gives up if the cache is deleted under it.
struct Background(PathBuf);

impl Front for Background {
    fn event(&mut self, _: Event) {}

    fn is_interrupted(&mut self) -> bool {
        !self.0.exists()
    }
}

/// The other end of [`Host::background_command`].
pub fn run_background_job(job: &[u8], env: &Env) -> Result<(), Error> {
    let (root, prelude): (OsString, Prelude) =
        postcard::from_bytes(job).map_err(std::io::Error::other)?;
    let mut front = Background(root.clone().into());
    if front.is_interrupted() {
        return Err(Error::Interrupted);
    }
    let store = Store::open(root.into());
    supervise(&mut front, |report, cancel| {
        Workshop::open("prelude", &store, env, report, cancel, |workshop| {
            let (compilation, key) = prelude.compilation(workshop)?;
            match store.try_lock(key) {
                Attempt::Acquired(_lock) => {
                    prelude.make(workshop, &compilation, key, true).map(drop)
                }
                Attempt::HeldBy(_) => Ok(()),
            }
        })
    })
}

/// Makes the precompiled headers that builds with this spec's dependencies and flags would use.
pub fn warm(
    spec: &Spec,
    host: &Host,
    env: &Env,
    front: &mut dyn Front,
) -> Result<Vec<PathBuf>, Error> {
    let header = match (spec.uses(Dependency::Torch), spec.uses(Dependency::Pybind11)) {
        (true, _) => TORCH_HEADER,
        (false, true) => PYBIND11_HEADER,
        (false, false) => {
            return Err(Error::Invalid(
                "only torch and pybind11 have headers to precompile".into(),
            ));
        }
    };
    let store = Store::open(env.cache_dir()?);
    let recipe = Recipe::new(spec, host, env)?;
    let tool = Tool::host(Language::Cpp, &recipe, &store)?;
    let prelude = Prelude::new(header, &tool.compiler, &tool.flags, &recipe.workdir);
    // One for inline code, and one for bindings.
    let overlay = |tier: Tier| {
        tier.overlay(host.torch.as_ref().filter(|_| header == TORCH_HEADER)?, &spec.include_dirs)
    };
    let preludes =
        [Tier::Bindings, Tier::Tensors].map(|tier| prelude.clone().under(overlay(tier).as_ref()));
    supervise(front, |report, cancel| {
        Workshop::open(&spec.name, &store, env, report, cancel, |workshop| {
            workshop.governor.allow(preludes.len());
            let mut paths = crate::schedule::run_all(
                &preludes,
                workshop.governor.jobs,
                |prelude| {
                    let (compilation, key) = prelude.compilation(workshop)?;
                    if !compilation.can_use_precompiled() {
                        return Err(Error::Invalid(
                        "precompiled headers need gcc or clang, and flags without -include, -imacros or -x".into(),
                    ));
                    }
                    let _lock = workshop.lock(key)?;
                    prelude.make(workshop, &compilation, key, false)
                },
            )?;
            paths.dedup();
            Ok(paths)
        })
    })
}
