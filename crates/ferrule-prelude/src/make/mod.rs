//! Finds a recipe's prelude in the cache, or lists the jobs that make its parts.
//!
//! | Part | Holds | Read by |
//! |---|---|---|
//! | Header | Every declaration and macro, precompiled, without the library's inline bodies | gcc, and the host's preprocessor |
//! | Support | Those bodies, compiled once | The merge |
//! | Macros | An architecture's macros, precompiled | That architecture's preprocessor |
//! | Text | A pass's preprocessed headers, in pieces | The cut for nvcc's front ends |
//! | Whole | The header, precompiled with no cut. Such a prelude has no other part. | gcc or clang |
//!
//! Names and Order only answer the recipe's questions, and are not sought here.
//!
//! Each part has its own key and its own list of headers, like any object.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use ferrule_cache::{Artifact, Checker, Index, Moment};
use ferrule_toolchain::Precompiled;

use crate::build::Build;
use crate::header_library::HeaderLibrary;
use crate::merge::Support;
use crate::part::job::PartJob;
use crate::part::{Contents, Part};
use crate::recipe::Recipe;
use crate::recipe::passes::Pass;

/// The namespaces whose bodies a support object leaves out, so that it is made sooner.
type Omitted = &'static [&'static str];

/// A prelude's files in the store.
pub struct Prelude {
    pub header: Precompiled,
    /// The precompiled header, as the store knows it.
    pub artifact: Artifact,
    /// The folders in which an error is not the user's own.
    pub installed: Vec<PathBuf>,
    /// Whether the support object is still being made. A C++ source can be compiled meanwhile.
    pub lacks_support: bool,
    /// `None` also for a prelude with no cut.
    pub(crate) support: Option<Support>,
    /// Only CUDA has any.
    pub(crate) passes: Vec<PassFiles>,
}

pub(crate) struct PassFiles {
    /// `None` for the host's pass.
    pub architecture: Option<OsString>,
    /// A precompiled header that has the pass's macros.
    pub macros: PathBuf,
    pub text: PathBuf,
}

impl Recipe {
    /// The prelude, if all its parts are in the cache and up to date. If `omitted` is `None`, its
    /// support object is not sought. `checked_from` is a moment from before anything was read to choose it.
    pub fn look_up(
        &self,
        omitted: Option<Omitted>,
        installed: &[PathBuf],
        checked_from: Moment,
        build: &dyn Build,
    ) -> Option<Prelude> {
        let _span = build.tools().env.span("look up the prelude");
        let (workspace, store) = (build.workspace(), build.workspace().store);
        let mut checker = Checker::with_snapshots(store, installed);
        let (mut headers, mut passes, mut header, mut support) =
            (Vec::new(), Vec::new(), None, None);
        for pass in &self.passes {
            let mut jobs = self.jobs_of(pass, omitted.unwrap_or_default(), build).ok()?;
            jobs.retain(|it| it.contents.part != Part::Support || omitted.is_some());
            let mut macros = None;
            for (index, PartJob { key, compilation, contents, .. }) in jobs.into_iter().enumerate()
            {
                let hit = checker.look_up(Index::Precompiled, key, &[compilation.roots()]).ok();
                let hit = hit.filter(|it| workspace.hold(&it.manifest.artifact))?;
                // A pass's parts have all read the same headers.
                if index == 0 {
                    headers.extend(
                        store.files_read(hit.manifest.inputs.first()?, compilation.roots())?,
                    );
                }
                match contents.part {
                    Part::Header | Part::Whole => {
                        header = Some((hit.manifest.artifact, compilation.source()));
                        macros = Some(hit.path);
                    }
                    Part::Macros => macros = Some(hit.path),
                    Part::Support => {
                        support = Some(Support { object: hit.path, omitted: contents.omitted })
                    }
                    Part::Text => {
                        let architecture = pass.architecture.clone();
                        passes.push(PassFiles {
                            architecture,
                            macros: macros.take()?,
                            text: hit.path,
                        });
                    }
                    Part::Names | Part::Order => {}
                }
            }
        }
        let (artifact, source) = header?;
        Some(Prelude {
            header: Precompiled { file: store.path(&artifact), headers, source, checked_from },
            artifact,
            installed: installed.into(),
            lacks_support: self.is_cut() && support.is_none(),
            support,
            passes,
        })
    }

    /// The parts to make, the slowest first.
    pub fn jobs(&self, omitted: Omitted, build: &dyn Build) -> io::Result<Vec<PartJob>> {
        let mut jobs = Vec::new();
        for pass in &self.passes {
            jobs.extend(self.jobs_of(pass, omitted, build)?);
        }
        jobs.sort_by_key(|it| it.contents.part);
        Ok(jobs)
    }

    /// The recipe under the other value of nvcc's `-static-global-template-stub`. A *stub* is the host
    /// function that launches a kernel, and only the Header part has any. The result keeps this recipe's
    /// `key`, so it serves only for a look-up.
    pub fn with_other_stubs(&self) -> Self {
        let mut other = self.clone();
        other.passes.iter_mut().for_each(|it| it.shares_stubs ^= it.architecture.is_none());
        other
    }

    fn jobs_of(
        &self,
        pass: &Pass,
        omitted: Omitted,
        build: &dyn Build,
    ) -> io::Result<Vec<PartJob>> {
        let (library, compile) =
            (HeaderLibrary::of(build.libraries(), &self.header), pass.compilation(build)?);
        let in_folder = |name: &&str| Path::new(&self.folder).join(name);
        let cut = library.iter().flat_map(|it| it.header_prefixes.iter().chain(it.bundled));
        // Only an optimised build would inline a body.
        let inlined =
            library.iter().filter(|_| compile.0.is_optimised()).flat_map(|it| it.inlined_headers);
        let contents = |part| Contents {
            part,
            is_cuda: self.is_cuda,
            shares_stubs: pass.shares_stubs,
            libraries: Vec::new(),
            cut: cut.clone().map(in_folder).collect(),
            inlined: inlined.clone().map(in_folder).collect(),
            omitted,
        };
        Ok(pass
            .parts
            .iter()
            .map(|it| PartJob::new(&self.header, compile.clone(), contents(*it)))
            .collect())
    }
}
