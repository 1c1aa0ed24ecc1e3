//! Decides from a source's first lines which precompiled header may stand before them.
//!
//! A precompiled header is read before the source's first line. That means the same as reading it
//! at its `#include` if the earlier lines have no code, include only headers that are independent of
//! order, change no macro that it mentions, and test no macro that it changes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{LARGEST_SOURCE, Moment, read_at_most};
use ferrule_cxx::Lookup;
use ferrule_cxx::includes::opening::{self, Action, Header, Line, Surroundings};
use ferrule_toolchain::{Language, Setting, settings};

use crate::cut::macros::name_index::NameIndex;
use crate::header_library::HeaderLibrary;
use crate::recipe::command::Command;
use crate::skip::Skip;

/// The headers of C, POSIX, the compiler, Python and CUDA that may mean the same in any order. The
/// C++ library's and x86's intrinsics are recognised by their form. `Recipe::check_order` then tries both orders.
const INDEPENDENT_HEADERS: &str = "assert.h ctype.h errno.h fenv.h float.h inttypes.h limits.h \
    locale.h math.h signal.h stdarg.h stdbool.h stddef.h stdint.h stdio.h stdlib.h string.h time.h \
    wchar.h dlfcn.h fcntl.h pthread.h unistd.h sys/mman.h sys/stat.h sys/time.h sys/types.h omp.h \
    arm_neon.h Python.h cuda.h cuda_runtime.h cuda_runtime_api.h cuda_fp16.h \
    cuda_bf16.h cuda_fp8.h cublas_v2.h cublasLt.h curand.h curand_kernel.h cusparse.h \
    cooperative_groups.h device_launch_parameters.h mma.h";
const INDEPENDENT_FOLDERS: &[&str] = &["cub", "cuda", "nvtx3", "thrust"];
/// Macros that are not defined wherever a prelude is used, unless a flag defines them.
const FOREIGN_MACROS: &str =
    "_WIN32 _WIN64 _MSC_VER __APPLE__ __HIPCC__ __HIP_PLATFORM_AMD__ __HIP_PLATFORM_HCC__ USE_ROCM";

pub struct Opening {
    lines: Vec<Line>,
    flags: Vec<OsString>,
    libraries: &'static [&'static HeaderLibrary],
    /// A moment from before the files were read.
    pub read_from: Moment,
}

/// A heavy header that a source opens with, and the lines before its `#include`.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub header: &'static str,
    pub(crate) library: &'static HeaderLibrary,
    earlier: &'a [Line],
}

impl Opening {
    pub fn read(
        source: &Path,
        command: Command,
        libraries: &'static [&'static HeaderLibrary],
    ) -> Self {
        let (read_from, Command { workdir, installed, .. }) = (Moment::mark(), command);
        let flags =
            Vec::from_iter(command.flags.iter().chain(command.compiler.other_options()).cloned());
        let text = read_at_most(source, LARGEST_SOURCE).unwrap_or_default();
        let lines =
            opening::read(source, &text, &Flags { flags: &flags, workdir, installed, libraries });
        Self { lines, flags, libraries, read_from }
    }

    /// The heavy headers that the source opens with, heaviest first.
    pub fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        let headers = self
            .libraries
            .iter()
            .flat_map(|library| library.heavy_headers.iter().map(move |it| (*library, *it)));
        headers.filter_map(|(library, header)| {
            let alias = library.alias.iter().filter(|(_, flag)| self.flags.iter().any(|it| it == flag));
            let others = library.wrappers.iter().chain(alias.map(|(name, _)| name));
            let others = others.filter(|_| header == library.main_header());
            let names = Vec::from_iter(others.chain([&header]).map(Path::new));
            let includes_it =
                |line: &Line| matches!(&line.action, Action::Includes(it) if names.contains(&&**it));
            let earlier = &self.lines[..self.lines.iter().position(includes_it)?];
            Some(Candidate { header, library, earlier })
        })
    }

    /// Whether the source's first line includes `header`.
    pub fn starts_with(&self, header: &str) -> bool {
        matches!(self.lines.first(), Some(Line { action: Action::Includes(it), .. }) if it == Path::new(header))
    }

    /// Why there is no candidate, for a source that names a heavy header of `library`.
    pub fn obstacle(&self, library: &HeaderLibrary) -> Skip {
        let place = match self.lines.last() {
            Some(line @ Line { action: Action::Ends(what), .. }) => {
                format!(" before {}, which {what}", place(line))
            }
            _ => String::new(),
        };
        Skip::NoHeaderFirst { library: library.name, place }
    }
}

impl Candidate<'_> {
    /// The headers that are or may be included before it, without the one that nvcc includes itself.
    pub(crate) fn earlier_headers(&self, language: Language) -> Vec<&Path> {
        let is_new = |it: &&Path| language != Language::Cuda || *it != Path::new("cuda_runtime.h");
        self.earlier.iter().filter_map(|it| it.action.header()).filter(is_new).collect()
    }

    /// The library's headers that take longer to parse.
    pub fn heavier_headers(&self) -> &'static [&'static str] {
        let all = self.library.heavy_headers;
        all.split(|it| *it == self.header).next().unwrap_or_default()
    }

    /// Whether only an index of the header's names can tell if it may be read first.
    pub(crate) fn needs_names(&self) -> bool {
        self.without_names().is_err()
    }

    /// The header, if it may be read first whatever names it has.
    pub fn without_names(self) -> Result<&'static str, Skip> {
        let mut others = self.earlier.iter().filter(|it| it.action.header().is_none());
        others.next().map_or(Ok(self.header), |line| {
            let reason =
                format!("{} changes or tests a macro before <{}>", place(line), self.header);
            Err(Skip::MacroBeforeHeader(reason))
        })
    }

    /// Whether the header, which has these `names`, may be read before the earlier lines.
    pub(crate) fn check(&self, names: &NameIndex) -> Result<(), Skip> {
        for line in self.earlier {
            let (verb, name, effect) = match &line.action {
                Action::Changes(name) if names.mentions(name) => ("changes", name, "uses"),
                Action::Tests(name) if names.changes(name) => ("tests", name, "sets"),
                _ => continue,
            };
            let (place, name, header) = (place(line), name.as_bstr(), self.header);
            let reason = format!("{place} {verb} `{name}` before <{header}>, which {effect} it");
            return Err(Skip::MacroBeforeHeader(reason));
        }
        Ok(())
    }
}

fn place(line: &Line) -> String {
    format!("line {} of `{}`", line.number, line.file.file_name().unwrap_or_default().display())
}

/// What a compile's flags say of its headers and macros.
struct Flags<'a> {
    flags: &'a [OsString],
    workdir: &'a Path,
    /// Headers in these folders are not the project's own.
    installed: &'a [PathBuf],
    libraries: &'a [&'a HeaderLibrary],
}

impl Flags<'_> {
    /// Whether a header in `folder` is the project's own. A copy of a library is not, wherever it is.
    fn is_own(&self, folder: &Path, header: &Path) -> bool {
        let is_copy =
            |it: &&HeaderLibrary| it.has(header) && folder.join(it.main_header()).exists();
        !self.installed.iter().any(|it| folder.starts_with(it))
            && !self.libraries.iter().any(is_copy)
    }
}

impl Surroundings for Flags<'_> {
    fn find(&self, includer: &Path, Lookup { name, quoted, .. }: &Lookup) -> Header {
        let own = |file: PathBuf| {
            read_at_most(&file, LARGEST_SOURCE).map_or(Header::Other, |text| {
                // Only the folder is resolved, since a link's own folder is where its includes are sought.
                let folder = file.parent().and_then(|it| ferrule_cache::os::canonical(it).ok());
                Header::Own(
                    folder.zip(file.file_name()).map_or(file.clone(), |(it, name)| it.join(name)),
                    text,
                )
            })
        };
        let beside = includer.with_file_name("").join(name);
        if *quoted && beside.is_file() {
            return own(beside);
        }
        let folders = settings(self.flags).filter_map(|(setting, _)| match setting {
            Setting::Folder { path, is_only_for_quotes } if *quoted || !is_only_for_quotes => {
                Some(self.workdir.join(path))
            }
            _ => None,
        });
        let mut folders = Vec::from_iter(folders.filter(|it| it.join(name).is_file()));
        folders.sort();
        folders.dedup();
        match folders.as_slice() {
            [folder] if self.is_own(folder, name) => own(folder.join(name)),
            // Which of several files is found depends on the kinds of their flags.
            all if all.iter().any(|it| self.is_own(it, name)) => Header::Other,
            _ if is_independent(name) || self.libraries.iter().any(|it| it.has(name)) => {
                Header::Independent
            }
            _ => Header::Other,
        }
    }

    fn is_defined(&self, name: &[u8]) -> Option<bool> {
        // A flag that is not understood may pass the macro on, so count every flag that has its name.
        let mentions = self.flags.iter().filter(|it| it.as_encoded_bytes().contains_str(name));
        match (mentions.count(), self.values(name).len()) {
            (0, _) if FOREIGN_MACROS.split(' ').any(|it| it.as_bytes() == name) => Some(false),
            (1, 1) => Some(true),
            _ => None,
        }
    }

    fn values(&self, wanted: &[u8]) -> Vec<Vec<u8>> {
        let value = |(setting, _)| match setting {
            Setting::Macro { name, definition } if name == wanted => definition.map(Vec::from),
            _ => None,
        };
        settings(self.flags).filter_map(value).collect()
    }
}

pub(crate) fn is_independent(header: &Path) -> bool {
    let name = header.as_os_str().as_encoded_bytes();
    name.iter().all(|it| it.is_ascii_lowercase() || *it == b'_')
        || name.ends_with(b"intrin.h") && !name.contains(&b'/')
        || INDEPENDENT_HEADERS.split(' ').any(|it| it.as_bytes() == name)
        || INDEPENDENT_FOLDERS.iter().any(|it| header.starts_with(it))
}
