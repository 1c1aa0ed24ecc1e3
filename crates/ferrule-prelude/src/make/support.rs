//! Finds the support object: the bodies of a library's inline functions, compiled once.
//!
//! It is plain C++ from the library's main header, and its key is its preprocessed text. So one serves C++ and
//! CUDA, every architecture and header, and any folder or machine. A source loses a body only if its own
//! text of that function is the same.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrule_cache::{Digest, Key};
use ferrule_toolchain::{Setting, settings};

use crate::build::Build;
use crate::cut::inline_bodies::Bodies;
use crate::finder::Finder;
use crate::header_library::HeaderLibrary;
use crate::merge::Supply;
use crate::part::extent::{self, Extent};
use crate::part::job::PartJob;
use crate::part::{BodyList, Contents, KeptListing, Part};
use crate::recipe::Recipe;
use crate::recipe::passes::Pass;
use crate::skip::Skip;

/// The flags that the compiler's own macros show, so that the text covers them.
const SHOWN_BY_MACROS: &[&str] = &["-std=", "-m64", "-fPIC", "-pthread"];

pub struct Support {
    pub(crate) object: PathBuf,
    pub extent: Extent,
    /// The recipe that it was found for.
    pub(crate) recipe: Recipe,
    /// All the library's bodies. The object lists those that it has.
    all_bodies: Arc<Bodies>,
}

impl Support {
    pub(crate) fn supply(&self, are_lacking: bool) -> Supply<'_> {
        Supply {
            object: &self.object,
            omitted: self.extent.omitted_namespaces(),
            are_lacking,
            has_disabled_bodies: self.extent == Extent::Common,
        }
    }

    pub(crate) fn bodies(&self) -> io::Result<Bodies> {
        extent::listed_in(&self.object, Bodies::clone(&self.all_bodies))
    }
}

/// A support object's pass, once its bodies are listed.
pub(crate) struct Listed {
    pass: Pass,
    /// The file with the list.
    pub list: PathBuf,
    /// Covers the bodies in the list.
    pub bodies: Digest,
    all_bodies: Arc<Bodies>,
    pub is_large: bool,
    text: Digest,
    listing: KeptListing,
}

impl Recipe {
    /// The support object with the first of these `extents` that there is, for a source that has no prelude. With
    /// `may_run`, it makes a missing list of bodies.
    pub fn look_up_support(
        &self,
        extents: &[Extent],
        may_run: bool,
        installed: &[PathBuf],
        build: &dyn Build,
    ) -> Option<Support> {
        let _span = build.tools().env.span("look up the support object");
        let finder = &mut Finder::new(build, installed);
        // New flags cost a run of the preprocessor, which is in vain while there is no object at all.
        let mut tries = [false]
            .into_iter()
            .chain(may_run.then_some(true))
            .flat_map(|may_run| self.support_passes().rev().map(move |it| (it, may_run)));
        tries.find_map(|(pass, may_run)| {
            (!may_run || finder.has_any_support()).then_some(())?;
            self.find_support(&self.list(pass, may_run, finder).ok()??, extents, finder)
        })
    }

    /// Makes the list of bodies for the support object that this recipe would get. A failure shows once that is made.
    pub fn list_bodies(&self, optimises: bool, build: &dyn Build) {
        let pass = self.pass_for_new_support(optimises).filter(|_| !self.has_header());
        drop(pass.map(|it| self.list(it, true, &mut Finder::new(build, &[]))));
    }

    /// With `optimises`, its object serves every level.
    pub(crate) fn pass_for_new_support(&self, optimises: bool) -> Option<Pass> {
        if optimises { self.support_passes().last() } else { self.support_passes().next() }
    }

    /// The passes whose object would serve, the quickest to make first. Optimised code serves any level, unless
    /// an optimiser could round its numbers otherwise.
    pub(crate) fn support_passes(&self) -> impl DoubleEndedIterator<Item = Pass> {
        let unoptimised = self.support.iter().filter(|it| !it.is_optimised());
        unoptimised.cloned().chain(
            self.support
                .iter()
                .filter(|it| it.is_optimised() || it.rounds_alike())
                .map(Pass::optimised),
        )
    }

    /// `None` if the list is missing, and may not be made.
    pub(crate) fn list(
        &self,
        pass: Pass,
        may_run: bool,
        finder: &mut Finder,
    ) -> Result<Option<Listed>, Skip> {
        let library = HeaderLibrary::of(finder.build.libraries(), &self.header);
        let in_folder =
            |names: &[&str]| names.iter().map(|it| Path::new(&self.folder).join(it)).collect();
        let contents = Contents {
            cut: self.own_folders(finder.build),
            // Only an optimised build would inline a body.
            inlined: in_folder(
                library.filter(|_| pass.is_optimised()).map_or(&[], |it| it.inlined_headers),
            ),
            keeps_floats: pass.is_optimised() && !pass.rounds_alike(),
            varying: in_folder(library.map_or(&[], |it| it.varying_headers)),
            ..Contents::of(Part::Bodies)
        };
        let job = PartJob::new(&self.header, pass.compilation(finder.build)?, contents);
        let Some(list) = finder.quick_part(&job, may_run)? else { return Ok(None) };
        let BodyList { text, bodies, is_large } = BodyList::read(&list)?;
        let (bodies, all_bodies) = (bodies.digest(), bodies.into());
        let listing = job.contents.listing;
        Ok(Some(Listed { pass, list, bodies, all_bodies, is_large, text, listing }))
    }

    pub(crate) fn find_support(
        &self,
        listed: &Listed,
        extents: &[Extent],
        finder: &mut Finder,
    ) -> Option<Support> {
        extents.iter().find_map(|&extent| {
            let (hit, _) = finder.find(&self.support_job(listed, extent, finder.build).ok()?)?;
            Some(Support {
                object: hit.path,
                extent,
                recipe: self.clone(),
                all_bodies: listed.all_bodies.clone(),
            })
        })
    }

    pub(crate) fn support_job(
        &self,
        listed: &Listed,
        extent: Extent,
        build: &dyn Build,
    ) -> io::Result<PartJob> {
        let (compilation, _) = listed.pass.compilation(build)?;
        let compiler = compilation.compiler();
        let is_shown = |flag: &OsString| {
            SHOWN_BY_MACROS.iter().any(|it| ferrule_sys::argv::starts_with(flag, it))
        };
        let flags = settings(&listed.pass.flags).filter(|(setting, words)| {
            matches!(setting, Setting::Optimisation | Setting::Other) && !is_shown(&words[0])
        });
        // `gcc` and `c++` are one compiler, but only its own key covers what a wrapper adds.
        let key = match compiler.is_bare() && compiler.other_options().next().is_none() {
            true => Key::builder("support"),
            false => compiler.key("support", build.tools().env),
        };
        let key =
            key.text("revision", build.revision()).digests("text", [listed.text, listed.bodies]);
        let key = key.texts("word", flags.flat_map(|it| it.1));
        let library = HeaderLibrary::of(build.libraries(), &self.header);
        let library = library.map(|it| (it, (&self.folder).into()));
        let contents = Contents {
            extent,
            library,
            bodies: listed.list.clone(),
            listing: listed.listing.clone(),
            ..Contents::of(Part::Support)
        };
        Ok(PartJob::new(&self.header, (compilation, key), contents))
    }
}
