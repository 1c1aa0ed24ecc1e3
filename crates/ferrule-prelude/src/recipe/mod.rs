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
use crate::recipe::opening::{Candidate, Opening};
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
}

impl Recipe {
    /// The recipe for a source. Of the headers that its `opening` includes, the `heaviest` takes longest
    /// to parse, and is the first candidate. If that cannot have a prelude, a later candidate may.
    pub fn for_source(
        opening: &Opening,
        heaviest: Candidate,
        command: Command,
        build: &dyn Build,
    ) -> Result<Self, Skip> {
        let of = |it: Candidate| {
            let (this, names) =
                Self::with_names(it.library, it.header, command, it.needs_names(), build)?;
            // The lines before the `#include` must have no macro in common with the header.
            names.iter().try_for_each(|names| it.check(names))?;
            this.check_order(it, command, build)?;
            Ok(this)
        };
        let lighter = || opening.candidates().skip(1).find_map(|it| of(it).ok());
        of(heaviest).or_else(|skip| lighter().ok_or(skip))
    }

    /// The recipe for sources that start with the library's main header.
    pub fn for_library(
        library: &HeaderLibrary,
        command: Command,
        build: &dyn Build,
    ) -> Result<Self, Skip> {
        Ok(Self::with_names(library, library.main_header(), command, false, build)?.0)
    }

    /// The recipe of an ordinary precompiled header, for a compiler or flags that take no cut. `text`
    /// stands for the header, if it is given.
    pub fn uncut(
        header: &str,
        text: Option<Vec<u8>>,
        command: Command,
        build: &dyn Build,
    ) -> Result<Self, Skip> {
        let text = text.unwrap_or_else(|| source::of(header, false).into());
        let folder = HeaderLibrary::of(build.libraries(), header).map(|it| command.folder_of(it));
        let pass = Pass::of_cpp(command, text, &[Part::Whole]);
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
                pass.quick_part(header, contents, command.installed, build).map(NameIndex)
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

    /// Whether the header may be read before those that the source includes first. Each pass
    /// preprocesses both orders, and the cache keeps the answer.
    pub fn check_order(
        &self,
        candidate: Candidate,
        command: Command,
        build: &dyn Build,
    ) -> Result<(), Skip> {
        let (library, earlier) = (candidate.library, &candidate.earlier_headers(command.language));
        if earlier.is_empty() {
            return Ok(());
        }
        let _span = build.tools().env.span("check the order");
        let mut folders =
            [&command.folders()[..], command.installed, &[self.folder.clone().into()]].concat();
        // The system's folders hold the standard headers, but may hold the library too.
        folders.retain(|it| !SYSTEM_FOLDERS.iter().any(|system| it == Path::new(system)));
        folders.extend(library.header_prefixes.iter().map(|it| Path::new(&self.folder).join(it)));
        let text = source::for_order(earlier, &self.header, self.is_cuda);
        let found = schedule::run_all(&self.passes, build.jobs(), |pass| {
            let mut pass = pass.clone();
            pass.text = text.clone().into();
            let contents = Contents { libraries: folders.clone(), ..Contents::of(Part::Order) };
            pass.quick_part(&self.header, contents, command.installed, build)
        });
        let found = found.into_iter().collect::<Result<Vec<_>, _>>()?;
        found.iter().find(|it| !it.is_empty()).map_or(Ok(()), |file| {
            let file = String::from_utf8_lossy(file).into();
            Err(Skip::OrderMatters { file, header: self.header.clone() })
        })
    }
}
