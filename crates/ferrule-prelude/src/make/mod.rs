//! Finds a recipe's prelude in the cache, or lists the jobs that make its parts.
//!
//! | Part | Holds | Read by |
//! |---|---|---|
//! | Header | Every declaration and macro, precompiled, without the library's inline bodies | gcc, and the host's preprocessor |
//! | Support | Those bodies, compiled once for all preludes | The merge |
//! | Macros | An architecture's macros, precompiled | That architecture's preprocessor |
//! | Text | A pass's preprocessed headers, in pieces | The cut for nvcc's front ends |
//! | Whole | The header, precompiled with no cut. Such a prelude has no other part. | gcc or clang |
//! | CutHeader | The start of a header cut, precompiled. It too stands alone. | gcc or clang |
//!
//! Bodies lists what Support has. Names and Order only answer the recipe's questions, and are not sought here.
//!
//! Each part has its own key and its own list of headers, like any object.

pub mod support;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use ferrule_cache::{Artifact, Digest, Moment};
use ferrule_toolchain::Precompiled;

use crate::build::Build;
use crate::finder::Finder;
use crate::make::support::{Listed, Support};
use crate::part::extent::Extent;
use crate::part::job::PartJob;
use crate::part::{Contents, Part};
use crate::recipe::Recipe;
use crate::recipe::passes::Pass;
use crate::skip::Skip;

/// A prelude's files in the store.
pub struct Prelude {
    pub recipe: Recipe,
    pub header: Precompiled,
    /// The precompiled header, as the store knows it.
    pub artifact: Artifact,
    /// The folders in which an error is not the user's own.
    pub installed: Vec<PathBuf>,
    /// Whether the support object is still being made. A C++ source can be compiled meanwhile.
    pub lacks_support: bool,
    /// `None` also for a prelude with no cut.
    pub(crate) support: Option<Support>,
    /// Covers the bodies that its header lacks.
    pub bodies: Option<Digest>,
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
    /// The prelude, if all its parts are up to date, and its support object has one of these `extents`. With
    /// none, that object is not sought. `checked_from` is a moment from before anything was read to choose it.
    pub fn look_up(
        &self,
        extents: &[Extent],
        installed: &[PathBuf],
        checked_from: Moment,
        build: &dyn Build,
    ) -> Option<Prelude> {
        let _span = build.tools().env.span("look up the prelude");
        let finder = &mut Finder::new(build, installed);
        if !self.is_cut() {
            return self.find_parts(None, (installed, checked_from), finder);
        }
        self.support_passes().find_map(|pass| {
            let listed = self.list(pass, false, finder).ok()??;
            let support = self.find_support(&listed, extents, finder);
            (support.is_some() || extents.is_empty()).then_some(())?;
            let prelude = self.find_parts(Some(&listed), (installed, checked_from), finder)?;
            Some(Prelude { lacks_support: support.is_none(), support, ..prelude })
        })
    }

    fn find_parts(
        &self,
        listed: Option<&Listed>,
        (installed, checked_from): (&[PathBuf], Moment),
        finder: &mut Finder,
    ) -> Option<Prelude> {
        let (mut headers, mut passes, mut header) = (Vec::new(), Vec::new(), None);
        for pass in &self.passes {
            let mut macros = None;
            for (index, job) in self.jobs_of(pass, listed, finder.build).ok()?.iter().enumerate() {
                let (hit, store) = finder.find(job)?;
                // A pass's parts have all read the same headers.
                if index == 0 {
                    headers.extend(
                        store.files_read(hit.manifest.inputs.first()?, job.compilation.roots())?,
                    );
                }
                match job.contents.part {
                    Part::Text => {
                        let architecture = pass.architecture.clone();
                        passes.push(PassFiles {
                            architecture,
                            macros: macros.take()?,
                            text: hit.path,
                        });
                    }
                    Part::Macros => macros = Some(hit.path),
                    _ => {
                        header = Some((
                            hit.manifest.artifact,
                            hit.path.clone(),
                            job.compilation.source(),
                        ));
                        macros = Some(hit.path);
                    }
                }
            }
        }
        let (artifact, file, source) = header?;
        let header = Precompiled { file, headers, source, checked_from };
        Some(Prelude {
            recipe: self.clone(),
            header,
            artifact,
            installed: installed.into(),
            lacks_support: false,
            support: None,
            bodies: listed.map(|it| it.bodies),
            passes,
        })
    }

    /// The missing parts, the slowest first. The support object may have any of the `extents`, and a new one
    /// gets the last that pays. With `optimises`, a new one serves every level.
    pub fn jobs(
        &self,
        extents: &[Extent],
        optimises: bool,
        build: &dyn Build,
    ) -> Result<Vec<PartJob>, Skip> {
        let (finder, mut jobs) = (&mut Finder::new(build, &[]), Vec::new());
        let mut listed = self.support_passes().find_map(|pass| {
            let listed = self.list(pass, finder.has_any_support(), finder).ok()??;
            self.find_support(&listed, extents, finder).map(|_| listed)
        });
        if let Some(pass) = self.pass_for_new_support(optimises).filter(|_| listed.is_none()) {
            listed = self.list(pass, true, finder)?;
            if let Some(listed) = &listed {
                let extent = extents.iter().rfind(|it| listed.is_large || **it != Extent::Common);
                jobs.push(self.support_job(listed, *extent.unwrap_or(&Extent::WHOLE), build)?);
            }
        }
        for pass in &self.passes {
            jobs.extend(self.jobs_of(pass, listed.as_ref(), build)?);
        }
        jobs.retain(|it| finder.find(it).is_none());
        jobs.sort_by_key(|it| it.contents.part);
        Ok(jobs)
    }

    fn jobs_of(
        &self,
        pass: &Pass,
        listed: Option<&Listed>,
        build: &dyn Build,
    ) -> io::Result<Vec<PartJob>> {
        let (compilation, key) = pass.compilation(build)?;
        let job = |&part: &Part| {
            let listed = listed.filter(|_| part == Part::Header);
            let contents = Contents {
                is_cuda: self.is_cuda,
                cut_text: self.cut_text.to_vec(),
                shares_stubs: pass.shares_stubs,
                cut: self.own_folders(build),
                bodies: listed.map(|it| it.list.clone()).unwrap_or_default(),
                ..Contents::of(part)
            };
            let key = key.clone().digests("bodies", listed.map(|it| it.bodies));
            PartJob::new(&self.header, (compilation.clone(), key), contents)
        };
        Ok(pass.parts.iter().map(job).collect())
    }
}

impl Prelude {
    /// The files that it consists of.
    pub fn files(&self) -> Vec<PathBuf> {
        let support = self.support.iter().map(|it| &it.object);
        let others = self
            .passes
            .iter()
            .flat_map(|it| [&it.macros, &it.text])
            .filter(|it| **it != self.header.file);
        support.chain([&self.header.file]).chain(others).cloned().collect()
    }
}
