//! What to build. Every front end makes one of these.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use crate::library::Library;
use crate::split::Bindings;
use crate::{Env, Error, PackageCall, Platform};

/// Leaves room for a suffix in a file name of 255 bytes.
pub(crate) const LONGEST_NAME: usize = 200;
/// Their objects must fit on the linker's command line.
const MOST_SOURCES: usize = 10_000;
/// Linux passes no longer argument to a program.
const LONGEST_FLAG: usize = (128 << 10) - 1;

#[derive(Clone, Debug, Default, PartialEq)]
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
    pub style: Style,
    pub assigned: Assigned,
    /// Those that were generated, with torch, at the end of the first source.
    pub bindings: Option<Bindings>,
}

/// What a program has changed in torch's module.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assigned {
    /// A `CUDA_HOME` or `ROCM_HOME` that the program assigned.
    pub gpu_home: Option<PathBuf>,
    /// Programs edit torch's `COMMON_NVCC_FLAGS`, and its lists for HIP.
    pub common_gpu_flags: Option<Vec<OsString>>,
}

/// Whose interface the request came through. Each has its own defaults.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Style {
    #[default]
    Plain,
    Torch(TorchCall),
    Package(PackageCall),
    Triton {
        suffix: String,
    },
}

impl Style {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Plain => "ferrule",
            Self::Torch(_) => "ferrule.torch",
            Self::Package(_) => "setuptools",
            Self::Triton { .. } => "ferrule.triton",
        }
    }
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

/// What only torch's interface can ask for. Such calls also compile `.c` files as C++.
#[derive(Clone, Debug, PartialEq)]
pub struct TorchCall {
    /// Tools run here, and the product and the inline sources appear here. A load takes
    /// an empty path for the folder that torch would choose.
    pub build_folder: PathBuf,
    pub wants_pch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependency {
    Torch,
    Cuda,
    Hip,
    Pybind11,
    Nanobind,
    Numpy,
}

impl Dependency {
    const ALL: [Self; 6] =
        [Self::Torch, Self::Cuda, Self::Hip, Self::Pybind11, Self::Nanobind, Self::Numpy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Torch => "torch",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Pybind11 => "pybind11",
            Self::Nanobind => "nanobind",
            Self::Numpy => "numpy",
        }
    }
}

impl Spec {
    /// Takes one dependency, or several with commas between them.
    pub fn add_dependencies(&mut self, list: &str) -> Result<(), Error> {
        // Options have commas too, and a folder may.
        let is_single = list.contains(['[', '@']);
        for text in list.split(|letter| letter == ',' && !is_single) {
            let is_named = |known: &Dependency| known.name().eq_ignore_ascii_case(text.trim());
            if let Some(dependency) = Dependency::ALL.into_iter().find(is_named) {
                self.deps.push(dependency);
                continue;
            }
            let library = Library::parse(text)?.ok_or_else(|| {
                let names: Vec<_> = Dependency::ALL
                    .map(Dependency::name)
                    .into_iter()
                    .chain(Library::known_names())
                    .collect();
                Error::Invalid(format!(
                    "unknown dependency `{text}`: choose from {}, or write `NAME @ FOLDER`",
                    names.join(", ")
                ))
            })?;
            self.deps.extend(library.needs());
            self.libraries.push(library);
        }
        Ok(())
    }

    pub(crate) fn uses(&self, dependency: Dependency) -> bool {
        self.deps.contains(&dependency)
    }

    pub(crate) fn torch_call(&self) -> Option<&TorchCall> {
        if let Style::Torch(call) = &self.style { Some(call) } else { None }
    }

    pub(crate) fn package_call(&self) -> Option<&PackageCall> {
        if let Style::Package(call) = &self.style { Some(call) } else { None }
    }

    /// Whether the flags have the folders and libraries of torch and of the toolkit's runtime.
    pub(crate) fn names_its_libraries(&self) -> bool {
        self.package_call().is_some_and(|call| call.names_its_libraries)
    }

    /// Whether it came through torch's interface, for a load or for a package.
    pub fn follows_torch(&self) -> bool {
        self.torch_call().is_some() || self.names_its_libraries()
    }

    pub(crate) fn is_for_a_wheel(&self) -> bool {
        self.package_call().is_some_and(|call| !call.is_in_place)
    }

    pub(crate) fn workdir(&self, env: &Env) -> PathBuf {
        self.torch_call().map_or(env.cwd().into(), |call| env.absolute(&call.build_folder))
    }

    pub(crate) fn product_name(&self, platform: Platform) -> String {
        let suffix = match (&self.style, self.product, platform == Platform::Windows) {
            (Style::Package(call), ..) => return call.file_name.clone(),
            (Style::Triton { suffix }, ..) => suffix,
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

/// The name becomes a file name and a macro, and for a module also a C function's name.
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

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}
