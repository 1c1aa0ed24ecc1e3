//! Offers libraries to a process. What does not load is built once more, or explained.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Digest, Key, Store};
use ferrule_inspect::{Problem, ProblemKind, Surroundings};
use ferrule_toolchain::Env;

use crate::build::{Request, Suspect, stored_copy};
use crate::torch::NAME_MACRO;
use crate::{Built, Error, Event, Front, Host, Platform, Source, Spec, Style, folder, hint};

/// What the dynamic loader says of a library that a clean build might put right.
const CURABLE: &[&str] = &[
    "undefined symbol",
    "cannot open shared object file",
    "file too short",
    "invalid ELF header",
    "wrong ELF class",
    "not found (required by",
];
/// How often a library may be trimmed away between its check and its load.
const VANISHINGS: usize = 8;

/// The process that is to load the result.
pub trait Process: Front {
    /// Numbers the libraries that have stood for `subject` in this process, from 0.
    fn version(&mut self, subject: &OsStr, library: &Path) -> usize;
}

/// One call to load. The caller tries each offer, until one loads or a refusal is an error.
pub struct Loading {
    spec: Spec,
    offered: Option<Built>,
    suspect: Option<Suspect>,
    vanishings: usize,
    is_renamed: bool,
}

pub struct Offer {
    pub name: String,
    pub library: PathBuf,
    /// The path by which the caller should know it.
    pub shown: PathBuf,
    pub dll_folders: Vec<PathBuf>,
}

impl Loading {
    pub fn new(spec: Spec) -> Self {
        Self { spec, offered: None, suspect: None, vanishings: 0, is_renamed: false }
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn offer(
        &mut self,
        host: &Host,
        env: &Env,
        process: &mut dyn Process,
    ) -> Result<Offer, Error> {
        if let Style::Torch(call) = &mut self.spec.style
            && call.build_folder.as_os_str().is_empty()
        {
            call.build_folder = crate::build_folder(&self.spec.name, host, env)?;
        }
        let spec = &self.spec;
        let built =
            Request { spec, host, env, suspect: self.suspect.as_ref(), has_failed_split: false }
                .build(process)?;
        let Built { path: library, dll_folders, .. } = self.offered.insert(built).clone();
        process.version(spec.name.as_ref(), &library);
        let shown = folder::show_product(&library, spec, env, process);
        Ok(Offer { name: spec.name.clone(), library, shown, dll_folders })
    }

    pub fn refuse(
        &mut self,
        complaint: String,
        host: &Host,
        env: &Env,
        process: &mut dyn Process,
    ) -> Result<(), Error> {
        let Built { path, cached, digest, store, .. } =
            self.offered.take().ok_or_else(|| Error::Invalid("nothing was offered".into()))?;
        let has_vanished = complaint.starts_with(&format!("{}: cannot open", path.display()));
        if has_vanished && self.vanishings < VANISHINGS {
            self.vanishings += 1;
            return Ok(());
        }
        if !has_vanished && CURABLE.iter().any(|symptom| complaint.contains(symptom)) {
            let store = Store::open(store);
            if cached && self.suspect.is_none() && is_worth_rebuilding(&store, digest) {
                self.suspect = Some(Suspect { digest, complaint });
                return Ok(());
            }
            rule_out_rebuilding(&store, digest);
        }
        // torch gives each later version another name, and code that spells its name by the macro
        // relies on that to keep its versions apart.
        let version = process.version(self.spec.name.as_ref(), &path);
        if version > 0
            && !self.is_renamed
            && hint::is_collision(&complaint)
            && follows_its_name(&self.spec, env)
        {
            let name = format!("{}_v{version}", self.spec.name);
            process.event(Event::Warning(format!(
                "'{}' collides with its earlier version, so this one is named '{name}'",
                self.spec.name
            )));
            (self.spec.name, self.is_renamed) = (name, true);
            return Ok(());
        }
        Err(explain(path, complaint, host, env))
    }
}

/// The path to load in place of a library that an earlier call left in a build folder.
pub fn library_for(file: &Path, host: &Host, env: &Env) -> Result<PathBuf, Error> {
    // `dlopen` would answer a path that it has seen before with the old code.
    if let Some(copy) = stored_copy(file, env) {
        return Ok(copy);
    }
    if host.platform != Platform::Linux {
        return Ok(file.into());
    }
    // No digest vouches for this file, and a short one would kill the process.
    match ferrule_inspect::explain(file, "", &surroundings(host, env)) {
        Some(Problem { kind: ProblemKind::Unreadable, message, hint }) => {
            Err(Error::Load { path: file.into(), problem: message, hint: Some(hint) })
        }
        _ => Ok(file.into()),
    }
}

/// Not if this very library came from a build that has just been run, or run again.
pub(crate) fn is_worth_rebuilding(store: &Store, library: Digest) -> bool {
    store.note::<()>(verdict_key(library)).is_none()
}

pub(crate) fn rule_out_rebuilding(store: &Store, library: Digest) {
    store.set_note(verdict_key(library), &());
}

fn verdict_key(library: Digest) -> Key {
    Key::builder("does not load").digest("library", library).finish()
}

pub fn explain(path: PathBuf, complaint: String, host: &Host, env: &Env) -> Error {
    let hint = hint::for_load(&complaint);
    let found = (hint.is_none() && host.platform == Platform::Linux)
        .then(|| ferrule_inspect::explain(&path, &complaint, &surroundings(host, env)));
    match found.flatten() {
        Some(found) => Error::Load { path, problem: found.message, hint: Some(found.hint) },
        None => Error::Load { path, problem: complaint, hint },
    }
}

pub fn surroundings(host: &Host, env: &Env) -> Surroundings {
    Surroundings {
        python_tag: host.python_tag.clone(),
        torch: host
            .torch
            .as_ref()
            .map(|torch| torch.root.clone())
            .or_else(|| host.package("torch").into_iter().next()),
        site_packages: Some(host.site_packages.clone()),
        library_path: env.library_path(),
        assumes_driver: false,
    }
}

/// Whether the sources use the extension's name for more than the module's definition.
fn follows_its_name(spec: &Spec, env: &Env) -> bool {
    let uses_name = |text: &[u8]| {
        text.lines()
            .any(|line| line.contains_str(NAME_MACRO) && !line.contains_str("PYBIND11_MODULE"))
    };
    spec.torch_call().is_some()
        && spec.sources.iter().any(|source| match source {
            Source::Text { text, .. } => uses_name(text),
            Source::File(path) => {
                fs_err::read(env.absolute(path)).is_ok_and(|text| uses_name(&text))
            }
        })
}
