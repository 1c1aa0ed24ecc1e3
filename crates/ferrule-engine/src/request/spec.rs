//! What to build. Every front end makes one of these.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::PathBuf;

use ferrule_cxx::is_identifier;
use ferrule_sys::{Env, Platform};

use crate::error::Error;
use crate::request::conventions::Conventions;
use crate::request::dependency::Dependency;
use crate::request::library::Library;

/// The longest name of an extension. It leaves room for a suffix in a file name of 255 bytes.
const LONGEST_NAME: usize = 200;
/// The number of sources is limited because all their objects must fit on the linker's command
/// line.
const MOST_SOURCES: usize = 10_000;
/// The longest argument that Linux passes to a program.
const LONGEST_FLAG: usize = (128 << 10) - 1;

#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub name: String,
    pub sources: Vec<Source>,
    pub product: Product,
    pub deps: Vec<Dependency>,
    pub libraries: Vec<Library>,
    pub cflags: Vec<OsString>,
    pub cuda_flags: Vec<OsString>,
    pub ldflags: Vec<OsString>,
    pub include_dirs: Vec<PathBuf>,
    pub cuda_archs: Option<String>,
    pub conventions: &'static Conventions,
    /// The folder in which tools run, and where the product and the inline sources appear. For a
    /// load, an empty path means the folder that the framework would choose.
    pub build_folder: Option<PathBuf>,
    /// What follows the name in the product's file name, if not the platform's usual suffix.
    pub suffix: Option<String>,
    /// Whether the caller asked for a precompiled header. If so, the first build that could use one
    /// has it made.
    pub wants_pch: bool,
    pub package: Option<PackageCall>,
    pub assigned: Assigned,
    /// Where the caller's strings are in the inline sources.
    pub strings: Vec<InlineString>,
    /// Whether to build everything, whatever the cache holds.
    pub is_forced: bool,
    /// The build's time limit in seconds, in place of the variable's.
    pub timeout: Option<f64>,
    /// Whether the build shares its job slots with others of the same call.
    pub is_in_batch: bool,
}

/// One of the strings that an inline source was joined from.
#[derive(Clone, Debug)]
pub struct InlineString {
    /// The source's name.
    pub(crate) file: &'static str,
    /// The numbers of the string's lines in that source.
    pub(crate) lines: Range<usize>,
    /// What the caller knows the string as, such as `cuda_source`.
    pub(crate) label: String,
    /// Whether the string may be written out in one of the caller's Python files.
    pub(crate) is_in_program: bool,
}

/// The settings that a program has changed by assigning to globals of the framework's builder
/// module.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assigned {
    /// A `CUDA_HOME` or `ROCM_HOME` that the program assigned.
    pub gpu_home: Option<PathBuf>,
    /// The flags that the framework gives every GPU compile, if the program edited them.
    pub common_gpu_flags: Option<Vec<OsString>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    File(PathBuf),
    Text { name: String, text: Vec<u8> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Product {
    #[default]
    Module,
    Library,
    Executable,
}

/// What only setuptools can ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackageCall {
    /// The library's file name, with Python's suffix.
    pub file_name: String,
    /// Whether the extension stays beside its sources on this machine, and does not go into a
    /// wheel.
    pub is_in_place: bool,
    /// Whether the flags already name the folders and libraries of the framework and of CUDA.
    pub names_its_libraries: bool,
    pub has_limited_api: bool,
    /// Python's own compile flags, which come before all others for C and C++.
    pub python_flags: Vec<OsString>,
    /// Macros and include folders, for every language.
    pub common_flags: Vec<OsString>,
    pub device_link_flags: Option<Vec<OsString>>,
    /// Shared libraries to ship, besides the project's own libraries that the extension links.
    pub bundle: Vec<PathBuf>,
    /// The sources of all the package's extensions, which may share a prelude.
    pub all_sources: Vec<PathBuf>,
}

impl Spec {
    pub(crate) fn uses(&self, dependency: Dependency) -> bool {
        self.deps.contains(&dependency)
    }

    /// Whether the flags already name the folders and libraries of the framework and of the
    /// toolkit's runtime.
    pub(crate) fn names_its_libraries(&self) -> bool {
        self.package.as_ref().is_some_and(|call| call.names_its_libraries)
    }

    pub(crate) fn is_for_a_wheel(&self) -> bool {
        self.package.as_ref().is_some_and(|call| !call.is_in_place)
    }

    pub(crate) fn workdir(&self, env: &Env) -> PathBuf {
        self.build_folder.as_ref().map_or(env.cwd().into(), |folder| env.absolute(folder))
    }

    pub(crate) fn product_name(&self, platform: Platform) -> String {
        if let Some(call) = &self.package {
            return call.file_name.clone();
        }
        let suffix = match (&self.suffix, self.product, platform == Platform::Windows) {
            (Some(suffix), ..) => suffix,
            (_, Product::Executable, true) => ".exe",
            (_, Product::Executable, false) => "",
            (.., true) => ".pyd",
            (.., false) => ".so",
        };
        format!("{}{suffix}", self.name)
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        check_name(&self.name, self.product)?;
        if self.sources.len() > MOST_SOURCES {
            return Err(Error::Invalid(format!(
                "extension '{}' has {} sources, and the limit is {MOST_SOURCES}: link some as a library",
                self.name,
                self.sources.len()
            )));
        }
        if self.sources.is_empty() {
            return Err(Error::Invalid(format!("extension '{}' has no sources", self.name)));
        }
        Ok(())
    }
}

pub(crate) fn check_flag(flag: &OsStr) -> Result<(), Error> {
    if flag.len() > LONGEST_FLAG {
        let start: String = flag.to_string_lossy().chars().take(30).collect();
        return Err(Error::Invalid(format!(
            "the flag `{start}...` is longer than 128 KiB, which no program can be given"
        )));
    }
    if flag.as_encoded_bytes().contains(&0) {
        return Err(Error::Invalid(format!("the flag {flag:?} has a NUL character in it")));
    }
    Ok(())
}

/// Checks an extension's name. It becomes a file name and a macro's value, and for a module also
/// part of a C function's name.
pub(crate) fn check_name(name: &str, product: Product) -> Result<(), Error> {
    let (is_valid, rule) = match product {
        Product::Module => (
            name.split('.').all(is_identifier),
            "letters, digits and `_`, and do not start with a digit",
        ),
        _ => {
            let is_allowed =
                |letter: char| letter.is_ascii_alphanumeric() || "_-+.".contains(letter);
            (
                name.chars().all(is_allowed) && !name.is_empty() && !name.starts_with('.'),
                "letters, digits and `_-+.`",
            )
        }
    };
    if !is_valid || name.len() > LONGEST_NAME {
        return Err(Error::Invalid(format!(
            "{name:?} cannot name an extension: use up to {LONGEST_NAME} ASCII {rule}"
        )));
    }
    Ok(())
}
