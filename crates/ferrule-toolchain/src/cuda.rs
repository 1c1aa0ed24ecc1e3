//! Finds a CUDA toolkit without starting a process.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{find_program, os};

use crate::{Env, Error, link, nvcc, words};

/// Major and minor.
pub type Version = (u32, u32);

const HEADER: &str = "cuda_runtime_api.h";
const WHEEL_PARTS: &[&str] = &[
    "cuda_runtime",
    "cuda_nvcc",
    "cuda_cccl",
    "cuda_nvrtc",
    "cublas",
    "cufft",
    "curand",
    "cusolver",
    "cusparse",
];
/// A toolkit without one of these is a partial one. torch's headers need them.
const OFTEN_MISSING: &[&str] = &["cublas_v2.h", "cusparse.h", "cusolverDn.h", HOST_CONFIG];
/// `cuda_runtime.h` includes it, but it comes with nvcc and not with the runtime's wheel.
const HOST_CONFIG: &str = "crt/host_config.h";

#[derive(Clone, Debug)]
pub struct Toolkit {
    pub home: PathBuf,
    pub include: PathBuf,
    pub lib: PathBuf,
    /// torch's own wheels bring headers and libraries, but no compiler.
    pub nvcc: Option<PathBuf>,
    /// That of the headers and the runtime.
    pub version: Option<Version>,
    /// Wheels with the libraries that it lacks, each with an `include` and a `lib`.
    pub supplements: Vec<PathBuf>,
}

pub struct Search<'a> {
    pub env: &'a Env,
    /// A home that the program assigned, which outranks the environment.
    pub assigned: Option<&'a Path>,
    /// The folders of Python's `nvidia` package.
    pub wheels: &'a [PathBuf],
    pub python_prefix: &'a Path,
    /// The version that torch was built with.
    pub wanted: Option<Version>,
    pub needs_nvcc: bool,
}

impl Search<'_> {
    /// A toolkit that the user named is used or refused, never silently replaced.
    pub fn run(&self) -> Result<Toolkit, Error> {
        self.choose().map(|toolkit| self.supplement(toolkit))
    }

    /// For a caller who only wants folders, and may not even compile with them. Any version will do.
    pub fn run_for_paths(&self) -> Result<Toolkit, Error> {
        if let Some((_, home)) = self.named_home() {
            let (include, lib) = (home.join("include"), home.join("lib64"));
            let assumed = Toolkit {
                home: home.clone(),
                include,
                lib,
                nvcc: None,
                version: None,
                supplements: Vec::new(),
            };
            return Ok(Toolkit::at(&home).map_or(assumed, |toolkit| self.supplement(toolkit)));
        }
        let fitting = self.run();
        if fitting.as_ref().is_ok_and(Toolkit::is_complete) {
            return fitting;
        }
        Search { wanted: None, ..*self }.run().ok().filter(Toolkit::is_complete).map_or(fitting, Ok)
    }

    fn named_home(&self) -> Option<(&'static str, PathBuf)> {
        let from_env = || {
            ["CUDA_HOME", "CUDA_PATH"]
                .into_iter()
                .find_map(|name| Some((name, self.env.path(name)?)))
        };
        self.assigned.map(|home| ("CUDA_HOME", self.env.absolute(home))).or_else(from_env)
    }

    /// Every toolkit that there is, each with what is wrong with it.
    pub fn survey(&self) -> Vec<(Toolkit, Option<String>)> {
        let toolkits = self.homes().into_iter().filter_map(|home| Toolkit::at(&home));
        toolkits.map(|toolkit| (toolkit.clone(), self.unfitness(&toolkit))).collect()
    }

    fn supplement(&self, mut toolkit: Toolkit) -> Toolkit {
        if OFTEN_MISSING.iter().all(|header| toolkit.include.join(header).exists())
            && has_runtime(&toolkit.lib)
        {
            return toolkit;
        }
        let major = |toolkit: &Toolkit| toolkit.version.map(|(major, _)| major);
        for home in self.wheel_homes() {
            if Toolkit::at(&home).is_none_or(|other| major(&other) != major(&toolkit)) {
                continue;
            }
            // Up to CUDA 12, each library's wheel has a folder of its own.
            let parts = match home.ends_with("cuda_runtime") {
                true => WHEEL_PARTS.iter().map(|part| home.with_file_name(part)).collect(),
                false => vec![home],
            };
            let is_new = |part: &PathBuf| *part != toolkit.home && part.join("include").is_dir();
            toolkit.supplements.extend(parts.into_iter().filter(is_new).collect::<Vec<_>>());
        }
        toolkit
    }

    fn choose(&self) -> Result<Toolkit, Error> {
        let Some((variable, home)) = self.named_home() else { return self.best() };
        let problem = match Toolkit::at(&home) {
            None => format!("has no include/{HEADER}"),
            Some(toolkit) => match self.unfitness(&toolkit) {
                Some(problem) => problem,
                None => return Ok(toolkit),
            },
        };
        let hint = match self.best() {
            Ok(other) if self.assigned.is_some() => {
                format!("assign `{}` to CUDA_HOME instead", other.home.display())
            }
            Ok(other) => {
                format!("unset {variable} to use the toolkit in `{}`", other.home.display())
            }
            Err(_) => format!("unset {variable}, and {}", self.how_to_install()),
        };
        Err(Error::setup(format!("{variable} is `{}`, which {problem}", home.display()), hint))
    }

    /// One with nvcc comes first even where none is needed, so that all of a project sees the same headers.
    fn best(&self) -> Result<Toolkit, Error> {
        let in_place_of_nvcc = nvcc::command_from_env(self.env).ok().flatten().unwrap_or_default();
        let mut around = in_place_of_nvcc
            .iter()
            .filter_map(|word| Toolkit::at(os::canonical(word.as_ref()).ok()?.parent()?.parent()?));
        if let Some(toolkit) = around.find(|it| it.nvcc.is_some() && self.unfitness(it).is_none()) {
            return Ok(toolkit);
        }
        let (mut fitting, mut passed_over) = (Vec::new(), Vec::new());
        for toolkit in self.homes().iter().filter_map(|home| Toolkit::at(home)) {
            if let Some(problem) = self.unfitness(&toolkit) {
                passed_over.push(format!("; `{}` {problem}", toolkit.home.display()));
            } else if self.flaws(&toolkit) == [false; 3] {
                return Ok(toolkit);
            } else {
                fitting.push(toolkit);
            }
        }
        passed_over.dedup();
        fitting
            .into_iter()
            .min_by_key(|it| self.flaws(it))
            .or_else(|| self.put_together())
            .ok_or_else(|| {
                Error::setup(
                    format!("no usable CUDA toolkit was found{}", passed_over.concat()),
                    self.how_to_install(),
                )
            })
    }

    /// The gravest comes first.
    fn flaws(&self, toolkit: &Toolkit) -> [bool; 3] {
        let has_nvcc = toolkit.nvcc.is_some();
        let is_complete = has_nvcc || self.supplement(toolkit.clone()).is_complete();
        [!has_nvcc, !is_complete, self.wanted.is_some() && toolkit.version != self.wanted]
    }

    /// An nvcc that came without headers, with headers that came without nvcc.
    fn put_together(&self) -> Option<Toolkit> {
        let bare = self.homes().into_iter().filter(|home| Toolkit::at(home).is_none());
        let nvcc =
            find_program(&bare.map(|home| home.join("bin")).collect::<Vec<_>>(), "nvcc".as_ref())?;
        let toolkits = self.homes().into_iter().filter_map(|home| Toolkit::at(&home));
        let with_nvcc = |toolkit: &Toolkit| Toolkit { nvcc: Some(nvcc.clone()), ..toolkit.clone() };
        let fitting = toolkits.filter(|it| self.unfitness(&with_nvcc(it)).is_none());
        fitting.min_by_key(|it| self.flaws(it)).as_ref().map(with_nvcc)
    }

    fn wheel_homes(&self) -> Vec<PathBuf> {
        self.wheels.iter().flat_map(|folder| newest_first(folder, "cu")).collect()
    }

    fn homes(&self) -> Vec<PathBuf> {
        let mut homes = self.wheel_homes();
        for prefix in self.env.path("CONDA_PREFIX").into_iter().chain([self.python_prefix.into()]) {
            homes.push(if cfg!(windows) { prefix.join("Library") } else { prefix });
        }
        if let Some(nvcc) = find_program(&self.env.programs(), "nvcc".as_ref()) {
            let places = [os::canonical(&nvcc).ok(), Some(nvcc)].into_iter().flatten();
            homes.extend(places.filter_map(|nvcc| Some(nvcc.parent()?.parent()?.into())));
        }
        homes.push("/usr/local/cuda".into());
        homes.extend(newest_first("/usr/local".as_ref(), "cuda-"));
        homes.extend(["/opt/cuda", "/usr"].map(PathBuf::from));
        if let Some(programs) = self.env.path("ProgramFiles") {
            homes.extend(newest_first(&programs.join("NVIDIA GPU Computing Toolkit/CUDA"), "v"));
        }
        let mut seen = HashSet::new();
        homes.retain(|home| seen.insert(home.clone()));
        homes
    }

    fn unfitness(&self, toolkit: &Toolkit) -> Option<String> {
        if let (Some((major, minor)), Some(wanted)) = (toolkit.version, self.wanted)
            && major != wanted.0
        {
            return Some(format!(
                "is CUDA {major}.{minor}, but torch was built with CUDA {}.{}",
                wanted.0, wanted.1
            ));
        }
        (self.needs_nvcc && toolkit.nvcc.is_none()).then(|| "has no bin/nvcc".into())
    }

    pub fn how_to_install(&self) -> String {
        match self.wanted {
            // NVIDIA's wheels have had nvcc only since CUDA 13.
            Some((major @ ..13, minor)) => format!(
                "run `conda install -c conda-forge cuda-nvcc={major}.{minor}`, or set CUDA_HOME to a CUDA {major} toolkit"
            ),
            wanted => {
                let version =
                    wanted.map(|(major, minor)| format!("=={major}.{minor}.*")).unwrap_or_default();
                format!(
                    "run `pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm,cudart]{version}'`, or set CUDA_HOME"
                )
            }
        }
    }
}

impl Toolkit {
    fn at(home: &Path) -> Option<Self> {
        // conda keeps everything but the programs under `targets`.
        let bases =
            std::iter::once(home.to_path_buf()).chain(newest_first(&home.join("targets"), ""));
        let base = bases.into_iter().find(|base| base.join("include").join(HEADER).is_file())?;
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let libs = ["lib64", "lib", &multiarch, "lib/x64"].map(|name| base.join(name));
        let lib = libs.iter().find(|lib| has_runtime(lib)).unwrap_or(&libs[1]).clone();
        let include = base.join("include");
        let nvcc = find_program(&[home.join("bin")], "nvcc".as_ref());
        Some(Self {
            home: home.into(),
            version: version_in(&include.join(HEADER)),
            include,
            lib,
            nvcc,
            supplements: Vec::new(),
        })
    }

    fn is_complete(&self) -> bool {
        self.include_folders().any(|folder| folder.join(HOST_CONFIG).exists())
    }

    /// Its own headers, as nvcc names them: by way of the folder that nvcc is in.
    pub fn includes_through_nvcc(&self) -> Vec<PathBuf> {
        let Some(bin) = self.nvcc.as_deref().and_then(Path::parent) else { return Vec::new() };
        let below_home = self.include.strip_prefix(&self.home).into_iter();
        below_home.chain([Path::new("targets")]).map(|it| bin.join("..").join(it)).collect()
    }

    pub fn include_folders(&self) -> impl Iterator<Item = PathBuf> {
        std::iter::once(self.include.clone())
            .chain(self.supplements.iter().map(|it| it.join("include")))
    }

    pub fn library_folders(&self) -> impl Iterator<Item = PathBuf> {
        let more = self.supplements.iter().map(|it| it.join("lib")).filter(|lib| lib.is_dir());
        std::iter::once(self.lib.clone()).chain(more)
    }
}

pub fn has_runtime(lib: &Path) -> bool {
    !newest_first(lib, "libcudart").is_empty() || lib.join("cudart.lib").exists()
}

/// NVIDIA's wheels have `libcudart.so.13` but no `libcudart.so`, so `-lcudart` would not find it.
/// This names such a library in full, if it is in one of `vendors_folders`.
pub fn with_versioned_libraries(
    flags: Vec<OsString>,
    vendors_folders: &[PathBuf],
    workdir: &Path,
) -> Vec<OsString> {
    let folders = link::library_folders(&flags);
    let versioned = |flag: &OsString| {
        let name = format!("lib{}", flag.to_str()?.strip_prefix("-l")?);
        let has = |folder: &PathBuf, suffix| {
            workdir.join(folder).join(format!("{name}.{suffix}")).exists()
        };
        if folders.iter().any(|folder| has(folder, "so") || has(folder, "a")) {
            return None;
        }
        let mut files =
            vendors_folders.iter().flat_map(|folder| newest_first(folder, &format!("{name}.so.")));
        Some(words::joined("-l:", files.next()?.file_name()?))
    };
    flags.iter().map(|flag| versioned(flag).unwrap_or_else(|| flag.clone())).collect()
}

/// Whether `flag` links one of the shared libraries in `folder`.
pub fn provides(folder: &Path, flag: &OsString) -> bool {
    let name = flag.to_str().and_then(|flag| flag.strip_prefix("-l"));
    let file = name.map(|name| name.strip_prefix(':').map_or(format!("lib{name}.so"), Into::into));
    file.is_some_and(|file| !newest_first(folder, &file).is_empty())
}

pub fn parse_version(text: &str) -> Option<Version> {
    let mut parts = text.split('.').map(|part| part.parse().ok());
    Some((parts.next()??, parts.next()??))
}

fn version_in(header: &Path) -> Option<Version> {
    let mut start = Vec::new();
    fs_err::File::open(header).ok()?.take(32 << 10).read_to_end(&mut start).ok()?;
    let (_, rest) = start.split_once_str("#define CUDART_VERSION")?;
    let number: u32 = rest.lines().next()?.trim_ascii().to_str().ok()?.parse().ok()?;
    Some((number / 1000, number % 1000 / 10))
}

/// The entries of `folder` that start with `prefix`, by the numbers in their names.
pub fn newest_first(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let names = fs_err::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
    names.sort_by_cached_key(|name| {
        let numbers = name
            .split(|letter: char| !letter.is_ascii_digit())
            .filter_map(|digits| digits.parse::<u64>().ok());
        (std::cmp::Reverse(numbers.collect::<Vec<_>>()), name.clone())
    });
    names.iter().map(|name| folder.join(name)).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn headers_are_known_by_the_paths_that_nvcc_gives_them() {
        for base in ["", "targets/x86_64-linux"] {
            let folder = tempfile::tempdir().unwrap();
            let (home, header) = (folder.path(), Path::new(base).join("include").join(HEADER));
            for file in [home.join(&header), home.join("bin/nvcc")] {
                ferrule_cache::write_atomically(&file, b"").unwrap();
                ferrule_cache::os::make_executable(&file);
            }
            let folders = Toolkit::at(home).unwrap().includes_through_nvcc();
            let covers = |path: &Path| folders.iter().any(|it| path.starts_with(it));
            assert!(covers(&home.join("bin/..").join(header)));
            assert!(!covers(&home.join("bin/../projects/own.h")));
        }
    }
}
