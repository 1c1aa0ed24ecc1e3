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

use bstr::BString;
use ferrule_cache::{Digest, Key};
use ferrule_sys::schedule;
use ferrule_toolchain::{Language, SYSTEM_FOLDERS, Setting, settings};
use serde::{Deserialize, Serialize};

use crate::build::Build;
use crate::cut::library::in_place::origins::is_safe_macro;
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
    /// C++ is preprocessed once. CUDA is preprocessed for the host, and for each architecture. A recipe
    /// for only the support object has none.
    pub(crate) passes: Vec<Pass>,
    /// `None` for a prelude with no cut.
    pub(crate) support: Option<Pass>,
    /// For a cut header, its text. Only whoever makes it has that.
    pub(crate) cut_text: BString,
    /// In a recipe for only the support object, the host's pass of the source that asks, and whether that is CUDA.
    of_source: Option<(Pass, bool)>,
    /// The passes with all the command's flags, and the folders that the header is known to need.
    given: (Vec<Pass>, Vec<OsString>),
    /// For a source that includes other headers first: a text with both, and the folders of the headers
    /// that must mean the same in either order.
    order: Option<(String, Vec<OsString>)>,
}

impl Recipe {
    /// The likely recipe for a source that opens with the `candidate`. If it has a prelude, the caller must
    /// [`Self::confirm`] it, and check its macros and its order.
    pub fn for_source(
        candidate: Candidate,
        command: Command,
        build: &dyn Build,
    ) -> Result<Self, Skip> {
        let this = Self::for_header(candidate.library, candidate.header, command, build)?;
        Ok(this.after_earlier_headers(candidate, command))
    }

    /// The likely recipe for sources that start with one of the library's heavy headers. It leaves out each
    /// macro and folder that is not yet known to change the header, since that takes seconds to learn.
    pub fn for_header(
        library: &HeaderLibrary,
        header: &str,
        command: Command,
        build: &dyn Build,
    ) -> Result<Self, Skip> {
        let _span = build.tools().env.span("find the passes");
        let (is_cuda, folder) = (command.language == Language::Cuda, command.folder_of(library));
        let passes = Pass::all(command, &source::of(header, is_cuda), true, build)?;
        let toolkit = command.installed.iter().filter(|_| is_cuda);
        let usual =
            toolkit.chain(command.python_folders).chain([&folder]).map(Into::into).collect();
        let main = if command.may_use_python() { library.main_header() } else { header };
        let support = passes
            .iter()
            .find(|it| it.architecture.is_none())
            .map(|it| it.for_support(&source::of(main, false)));
        let this = Self {
            given: (passes.clone(), usual),
            ..Self::new(header, is_cuda, folder, (passes, support), build)?
        };
        let (key, stores) = (this.note_key(build)?, [build.workspace().store].into_iter());
        match stores.chain(build.layers()).find_map(|it| it.note(key)) {
            Some(flags) => Ok(this.with_flags(flags, build)?),
            None => Ok(this.with_flags(this.reduced(false, command.installed, build)?, build)?),
        }
    }

    /// The recipe of only the support object, for a source that gets the header cut.
    pub fn for_support(
        library: &HeaderLibrary,
        command: Command,
        build: &dyn Build,
    ) -> Option<Self> {
        let (header, is_cuda) = (library.main_header(), command.language == Language::Cuda);
        let passes = Pass::all(command, &source::of(header, is_cuda), false, build).ok()?;
        let host =
            passes.iter().find(|it| it.architecture.is_none() && command.may_use_python())?;
        // The cut takes no body from it if the headers mention any other macro.
        let is_usual = |name: &[u8]| {
            is_safe_macro(name) || library.usual_macros.iter().any(|it| it.as_bytes() == name)
        };
        let flags = settings(&host.flags)
            .filter(|it| !matches!(it.0, Setting::Macro { name, .. } if !is_usual(name)));
        let usual = host.with_flags(&Vec::from_iter(flags.flat_map(|it| it.1).cloned()));
        let passes = (Vec::new(), Some(usual.for_support(&source::of(header, false))));
        let this = Self::new(header, false, command.folder_of(library), passes, build).ok()?;
        Some(Self { of_source: Some((host.clone(), is_cuda)), ..this })
    }

    /// The recipe of a source's cut header, whose text `id` covers. `self` is for that source's support object.
    pub(crate) fn for_cut_header(&self, id: Digest, build: &dyn Build) -> Option<Self> {
        let (pass, is_cuda) = self.of_source.as_ref()?;
        let passes = (vec![pass.for_cut_header(format!("// {id}\n").into())], None);
        Self::new(&self.header, *is_cuda, (&self.folder).into(), passes, build).ok()
    }

    pub(crate) fn with_cut_text(self, cut_text: Vec<u8>) -> Self {
        Self { cut_text: cut_text.into(), ..self }
    }

    /// The recipe of an ordinary precompiled header, for a compiler or flags that take no cut.
    pub fn uncut(header: &str, command: Command, build: &dyn Build) -> Result<Self, Skip> {
        let folder = HeaderLibrary::of(build.libraries(), header).map(|it| command.folder_of(it));
        let pass = Pass::of_cpp(command, source::of(header, false).into(), &[Part::Whole]);
        requirements::check_takes_header(&pass.compilation(build)?.0)?;
        Ok(Self::new(header, false, folder.unwrap_or_default(), (vec![pass], None), build)?)
    }

    /// Whether it is for more than the support object.
    pub fn has_header(&self) -> bool {
        !self.passes.is_empty()
    }

    pub fn is_for_cut_header(&self) -> bool {
        self.passes.iter().any(|it| it.parts == [Part::CutHeader])
    }

    pub fn is_cut(&self) -> bool {
        self.support.is_some()
    }

    /// The recipe with exactly those flags that can change the header. Later builds take it for the likely one.
    pub fn confirm(&self, installed: &[PathBuf], build: &dyn Build) -> Result<Self, Skip> {
        if self.given.0.is_empty() {
            return Ok(self.clone());
        }
        let flags = self.reduced(true, installed, build)?;
        let this = self.with_flags(flags.clone(), build)?;
        if this.key != self.key {
            build.workspace().store.set_note(self.note_key(build)?, &flags);
        }
        Ok(this)
    }

    /// Whether the lines before the `candidate`'s `#include` have no macro in common with the header.
    pub fn check_macros(
        &self,
        candidate: Candidate,
        installed: &[PathBuf],
        build: &dyn Build,
    ) -> Result<(), Skip> {
        let mut passes = self.passes.iter().filter(|_| candidate.needs_names());
        passes.try_for_each(|pass| candidate.check(&self.names_in(pass, true, installed, build)?))
    }

    /// The folders of the library's own headers.
    pub(crate) fn own_folders(&self, build: &dyn Build) -> Vec<PathBuf> {
        let library = HeaderLibrary::of(build.libraries(), &self.header);
        let names = library.iter().flat_map(|it| it.header_prefixes.iter().chain(it.bundled));
        names.map(|it| Path::new(&self.folder).join(it)).collect()
    }

    fn new(
        header: &str,
        is_cuda: bool,
        folder: PathBuf,
        (passes, support): (Vec<Pass>, Option<Pass>),
        build: &dyn Build,
    ) -> io::Result<Self> {
        let key = key_of(passes.iter().chain(&support), "prelude", build)?;
        let (cut_text, of_source, given, order) = Default::default();
        Ok(Self {
            header: header.into(),
            is_cuda,
            folder: folder.into(),
            key,
            passes,
            support,
            cut_text,
            of_source,
            given,
            order,
        })
    }

    /// The key of the note that has each pass's confirmed flags.
    fn note_key(&self, build: &dyn Build) -> io::Result<Key> {
        let words = self.given.0.iter().flat_map(|it| &it.flags);
        Ok(Key::builder("flags that matter")
            .digest("passes", key_of(&self.given.0, "given", build)?.digest())
            .texts("word", words)
            .finish())
    }

    fn with_flags(&self, flags: Vec<Vec<OsString>>, build: &dyn Build) -> io::Result<Self> {
        let passes = Vec::from_iter(
            self.given.0.iter().zip(flags).map(|(pass, flags)| pass.with_flags(&flags)),
        );
        let host = passes.iter().find(|it| it.architecture.is_none()).zip(self.support.as_ref());
        let support = host.map(|(host, old)| host.for_support(&String::from_utf8_lossy(&old.text)));
        let key = key_of(passes.iter().chain(&support), "prelude", build)?;
        Ok(Self { key, passes, support, ..self.clone() })
    }

    /// Each pass's flags that can change the header. Without `may_run`, a missing index of names counts as empty.
    fn reduced(
        &self,
        may_run: bool,
        installed: &[PathBuf],
        build: &dyn Build,
    ) -> Result<Vec<Vec<OsString>>, Skip> {
        let macros = HeaderLibrary::of(build.libraries(), &self.header)
            .map_or(&[][..], |it| it.usual_macros);
        let of_pass = |pass: &Pass| {
            let reduce = |is_needed_folder: &dyn Fn(&Path) -> bool| {
                let known = Known { macros, is_needed_folder, workdir: pass.workdir.as_ref() };
                shared_flags::reduce(&pass.flags, &known, |flags| {
                    self.names_in(&pass.with_flags(flags), may_run, installed, build)
                })
            };
            // The header may not preprocess without one of the project's folders.
            reduce(&|path| self.given.1.iter().any(|it| path.starts_with(it)))
                .or_else(|_| reduce(&|_| true))
        };
        self.given.0.iter().map(of_pass).collect()
    }

    fn names_in(
        &self,
        pass: &Pass,
        may_run: bool,
        installed: &[PathBuf],
        build: &dyn Build,
    ) -> Result<NameIndex, Skip> {
        pass.quick_part(&self.header, Contents::of(Part::Names), may_run, installed, build)
            .map(NameIndex)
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

fn key_of<'a>(
    passes: impl IntoIterator<Item = &'a Pass>,
    purpose: &str,
    build: &dyn Build,
) -> io::Result<Key> {
    let mut key = Key::builder(purpose);
    for pass in passes {
        key = key.digest("pass", pass.compilation(build)?.1.finish().digest());
        key = key.text("parts", format!("{:?} {}", pass.parts, pass.shares_stubs));
    }
    Ok(key.finish())
}
