//! Offers libraries to a process. A library that does not load is rebuilt once, or its failure is
//! explained.

use std::path::PathBuf;

use ferrule_cache::Store;
use ferrule_sys::Env;

use crate::build::{self, Built};
use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::framework::default_build_folder;
use crate::load::process::Process;
use crate::load::{diagnosis, shown_product};
use crate::lookup::suspect::{self, Suspect};
use crate::observer::Event;
use crate::request::host::Host;
use crate::request::spec::{Source, Spec};
use crate::retry::{Fault, Retries};

/// The state of one load. The caller tries each offered library, until one loads or `refuse`
/// returns an error.
pub struct Loading {
    spec: Spec,
    offered: Option<Built>,
    suspect: Option<Suspect>,
    retries: Retries,
}

pub struct Offer {
    pub name: String,
    pub library: PathBuf,
    /// The library's path as the caller should see it.
    pub shown: PathBuf,
    pub dll_folders: Vec<PathBuf>,
}

impl Loading {
    pub fn new(spec: Spec) -> Self {
        Self { spec, offered: None, suspect: None, retries: Retries::default() }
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
        if self.spec.build_folder.as_ref().is_some_and(|it| it.as_os_str().is_empty()) {
            self.spec.build_folder = Some(default_build_folder(&self.spec.name, host, env)?);
        }
        let spec = &self.spec;
        let built = build::build_unless(self.suspect.as_ref(), spec, host, env, process)?;
        let (library, dll_folders) = (built.path.clone(), built.dll_folders.clone());
        self.offered = Some(built);
        process.version(spec.name.as_ref(), &library);
        let shown = shown_product::show_product(&library, spec, env, process);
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
        let fault = Fault::of_load(&complaint, &path);
        if fault == Some(Fault::LibraryVanished) && self.retries.allow(Fault::LibraryVanished) {
            return Ok(());
        }
        if fault == Some(Fault::Unloadable) {
            let store = Store::open(store);
            if cached
                && suspect::is_worth_rebuilding(&store, digest)
                && self.retries.allow(Fault::Unloadable)
            {
                self.suspect = Some(Suspect { digest, complaint });
                return Ok(());
            }
            suspect::rule_out_rebuilding(&store, digest);
        }
        let version = process.version(self.spec.name.as_ref(), &path);
        if fault == Some(Fault::NameCollision)
            && version > 0
            && rename_avoids_collision(&self.spec, env)
            && self.retries.allow(Fault::NameCollision)
        {
            let name = format!("{}_v{version}", self.spec.name);
            process.event(Event::Warning(format!(
                "'{}' collides with its earlier version, so this one is named '{name}'",
                self.spec.name
            )));
            self.spec.name = name;
            return Ok(());
        }
        Err(diagnosis::explain(path, complaint, host, env))
    }
}

/// Whether a new name would stop this version from colliding with the earlier one. The framework's
/// own builder renames every later version, and code that uses the name macro relies on that.
fn rename_avoids_collision(spec: &Spec, env: &Env) -> bool {
    let uses_name = |text: &[u8]| {
        ferrule_cxx::mentions::outside_first_argument(text, FRAMEWORK.name_macro, "PYBIND11_MODULE")
    };
    spec.conventions.renames_on_collision
        && spec.sources.iter().any(|source| match source {
            Source::Text { text, .. } => uses_name(text),
            Source::File(path) => {
                fs_err::read(env.absolute(path)).is_ok_and(|text| uses_name(&text))
            }
        })
}
