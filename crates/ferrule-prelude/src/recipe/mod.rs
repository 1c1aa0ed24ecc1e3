//! Works out which prelude serves a source: of which header, and under which flags.
//!
//! A prelude is read before the source's first line, and is made with only the flags that can change
//! it. Neither the new order nor the dropped flags may change the source's meaning.

pub mod command;
pub mod opening;
pub mod passes;
pub mod requirements;
mod shared_flags;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use ferrule_cache::Key;
use ferrule_sys::schedule;
use ferrule_toolchain::{Language, SYSTEM_FOLDERS};
use serde::{Deserialize, Serialize};

use crate::build::Build;
use crate::cut::macros::name_index::NameIndex;
use crate::header_library::HeaderLibrary;
use crate::part::{Contents, Part, source};
use crate::recipe::command::Command;
use crate::recipe::opening::Candidate;
use crate::recipe::passes::Pass;
use crate::recipe::shared_flags::Known;
use crate::skip::Skip;

/// All that a prelude is made from. It can be sent to another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub header: String,
    pub is_cuda: bool,
    /// The folder that holds the library's headers.
    pub folder: OsString,
    /// Covers the keys of all parts. Whoever makes them holds its lock.
    pub key: Key,
    /// C++ is preprocessed once. CUDA is preprocessed for the host, and for each architecture.
    pub(crate) passes: Vec<Pass>,
    /// For a source that includes other headers first: a text with both, and the folders of the headers
    /// that must mean the same in either order.
    order: Option<(String, Vec<OsString>)>,
}

impl Recipe {
    /// The recipe for a source that opens with the `candidate`. The caller must check its order too.
    pub fn for_source(
        candidate: Candidate,
        command: Command,
        build: &dyn Build,
    ) -> Result<Self, Skip> {
        let Candidate { library, header, .. } = candidate;
        let (this, names) =
            Self::with_names(library, header, command, candidate.needs_names(), build)?;
        // The lines before the `#include` must have no macro in common with the header.
        names.iter().try_for_each(|names| candidate.check(names))?;
        Ok(this.after_earlier_headers(candidate, command))
    }

    /// The recipe for sources that start with the library's main header.
    pub fn for_library(
        library: &HeaderLibrary,
        command: Command,
        build: &dyn Build,
    ) -> Result<Self, Skip> {
        Ok(Self::with_names(library, library.main_header(), command, false, build)?.0)
    }

    /// The recipe of an ordinary precompiled header, for a compiler or flags that take no cut.
    pub fn uncut(header: &str, command: Command, build: &dyn Build) -> Result<Self, Skip> {
        let folder = HeaderLibrary::of(build.libraries(), header).map(|it| command.folder_of(it));
        let pass = Pass::of_cpp(command, source::of(header, false).into(), &[Part::Whole]);
        requirements::check_takes_header(&pass.compilation(build)?.0)?;
        Ok(Self::new(header, false, folder.unwrap_or_default(), vec![pass], build)?)
    }

    pub fn is_cut(&self) -> bool {
        self.passes.iter().all(|it| it.parts != [Part::Whole])
    }

    fn new(
        header: &str,
        is_cuda: bool,
        folder: PathBuf,
        passes: Vec<Pass>,
        build: &dyn Build,
    ) -> io::Result<Self> {
        let mut key = Key::builder("prelude");
        for pass in &passes {
            key = key.digest("pass", pass.compilation(build)?.1.finish().digest());
            key = key.text("parts", format!("{:?} {}", pass.parts, pass.shares_stubs));
        }
        Ok(Self {
            header: header.into(),
            is_cuda,
            folder: folder.into(),
            key: key.finish(),
            passes,
            order: None,
        })
    }

    /// The recipe, with only those flags that can change the header. With `needs_names`, this also
    /// gives each pass's index of the identifiers and the files that the header mentions.
    fn with_names(
        library: &HeaderLibrary,
        header: &str,
        command: Command,
        needs_names: bool,
        build: &dyn Build,
    ) -> Result<(Self, Vec<NameIndex>), Skip> {
        let _span = build.tools().env.span("find the passes");
        let (is_cuda, folder) = (command.language == Language::Cuda, command.folder_of(library));
        let is_usual_folder = |path: &Path| {
            let toolkit = command.installed.iter().filter(|_| is_cuda);
            toolkit.chain(command.python_folders).chain([&folder]).any(|it| path.starts_with(it))
        };
        let (mut passes, mut all_names) = (Vec::new(), Vec::new());
        for pass in Pass::all(command, &source::of(header, is_cuda), build)? {
            let index = |flags: &[OsString]| {
                let (pass, contents) = (pass.with_flags(flags), Contents::of(Part::Names));
                pass.quick_part(header, contents, true, command.installed, build).map(NameIndex)
            };
            let reduce = |is_needed_folder: &dyn Fn(&Path) -> bool| {
                let known = Known {
                    macros: library.usual_macros,
                    is_needed_folder,
                    workdir: command.workdir,
                };
                shared_flags::reduce(&pass.flags, &known, needs_names, index)
            };
            // The header may not preprocess without one of the project's folders.
            let (flags, names) = reduce(&is_usual_folder).or_else(|_| reduce(&|_| true))?;
            passes.push(pass.with_flags(&flags));
            all_names.extend(names);
        }
        Ok((Self::new(header, is_cuda, folder, passes, build)?, all_names))
    }

    /// Makes [`Self::check_order`] ask about the headers that come before the `candidate`.
    #[must_use]
    pub fn after_earlier_headers(self, candidate: Candidate, command: Command) -> Self {
        let (library, earlier) = (candidate.library, &candidate.earlier_headers(command.language));
        let mut folders =
            [&command.folders()[..], command.installed, &[self.folder.clone().into()]].concat();
        // The system's folders hold the standard headers, but may hold the library too.
        folders.retain(|it| !SYSTEM_FOLDERS.iter().any(|system| it == Path::new(system)));
        folders.extend(library.header_prefixes.iter().map(|it| Path::new(&self.folder).join(it)));
        let text = source::for_order(earlier, &self.header, self.is_cuda);
        let folders = folders.into_iter().map(Into::into).collect();
        Self { order: (!earlier.is_empty()).then_some((text, folders)), ..self }
    }

    /// Whether the header may be read before those that the source includes first. Each pass
    /// preprocesses both orders, and the cache keeps the answer. Without `may_run`, only that can say no.
    pub fn check_order(
        &self,
        may_run: bool,
        installed: &[PathBuf],
        build: &dyn Build,
    ) -> Result<(), Skip> {
        let Some((text, folders)) = &self.order else { return Ok(()) };
        let _span = build.tools().env.span("check the order");
        let found = schedule::run_all(&self.passes, build.jobs(), |pass| {
            let mut pass = pass.clone();
            pass.text = text.clone().into();
            let libraries = folders.iter().map(PathBuf::from).collect();
            let contents = Contents { libraries, ..Contents::of(Part::Order) };
            pass.quick_part(&self.header, contents, may_run, installed, build)
        });
        let found = found.into_iter().collect::<Result<Vec<_>, _>>()?;
        found.iter().find(|it| !it.is_empty()).map_or(Ok(()), |file| {
            let file = String::from_utf8_lossy(file).into();
            Err(Skip::OrderMatters { file, header: self.header.clone() })
        })
    }
}
