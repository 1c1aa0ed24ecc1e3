//! Finds a CUDA toolkit without starting a process.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use ferrule_cache::os;
use ferrule_sys::{Env, Error, argv, find_program};

use crate::args::flags;
use crate::discover::folders::newest_first;
use crate::version::{Version, number_after};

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
/// Headers that a framework's headers need. A toolkit that lacks any of them is partial.
const OFTEN_MISSING: &[&str] = &["cublas_v2.h", "cusparse.h", "cusolverDn.h", HOST_CONFIG];
/// A header that `cuda_runtime.h` includes. It comes with nvcc, and not in the runtime's wheel.
const HOST_CONFIG: &str = "crt/host_config.h";

#[derive(Clone, Debug, Default)]
pub struct Toolkit {
    pub home: PathBuf,
    pub include: PathBuf,
    pub lib: PathBuf,
    /// `None` for a framework's own wheels, which have headers and libraries but no compiler.
    pub nvcc: Option<PathBuf>,
    /// The version of the headers and the runtime.
    pub version: Option<Version>,
    /// Wheels with the libraries that this toolkit lacks, each with an `include` and a `lib`.
    pub supplements: Vec<PathBuf>,
}

pub struct Search<'a> {
    pub env: &'a Env,
    /// A `CUDA_HOME` that the calling program assigned, which overrides the environment.
    pub assigned: Option<&'a Path>,
    /// The folders of Python's `nvidia` package.
    pub wheels: &'a [PathBuf],
    pub python_prefix: &'a Path,
    /// The command that the user has put in place of the toolkit's nvcc, or nothing.
    pub nvcc_command: &'a [OsString],
    /// The name of the framework that the extension is for.
    pub framework: &'a str,
    /// The version that the framework was built with.
    pub wanted: Option<Version>,
    pub needs_nvcc: bool,
}

impl Search<'_> {
    /// Finds the toolkit. If the user named one that is unusable, that is an error, with no
    /// fallback.
    pub fn run(&self) -> Result<Toolkit, Error> {
        self.choose().map(|toolkit| self.supplement(toolkit))
    }

    /// Finds a toolkit for a caller who only wants its folders, and may never compile with them.
    /// Any version will do.
    pub fn run_for_paths(&self) -> Result<Toolkit, Error> {
        if let Some((_, home)) = self.named_home() {
            let (include, lib) = (home.join("include"), home.join("lib64"));
            let assumed = Toolkit { home: home.clone(), include, lib, ..Toolkit::default() };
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

    /// Every toolkit that is installed, each with the reason why it cannot be used, if any.
    pub fn survey(&self) -> Vec<(Toolkit, Option<String>)> {
        self.installed().map(|toolkit| (toolkit.clone(), self.why_unusable(&toolkit))).collect()
    }

    fn installed(&self) -> impl Iterator<Item = Toolkit> {
        self.homes().into_iter().filter_map(|home| Toolkit::at(&home))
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
            Some(toolkit) => match self.why_unusable(&toolkit) {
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

    /// The best installed toolkit. One with nvcc is preferred even if nvcc is not needed, so that a
    /// whole project sees the same headers.
    fn best(&self) -> Result<Toolkit, Error> {
        let mut around = self
            .nvcc_command
            .iter()
            .filter_map(|word| Toolkit::at(os::canonical(word.as_ref()).ok()?.parent()?.parent()?));
        if let Some(toolkit) =
            around.find(|it| it.nvcc.is_some() && self.why_unusable(it).is_none())
        {
            return Ok(toolkit);
        }
        let (mut fitting, mut passed_over) = (Vec::new(), Vec::new());
        for toolkit in self.installed() {
            if let Some(problem) = self.why_unusable(&toolkit) {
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
            .or_else(|| self.combine_partial())
            .ok_or_else(|| {
                Error::setup(
                    format!("no usable CUDA toolkit was found{}", passed_over.concat()),
                    self.how_to_install(),
                )
            })
    }

    /// What a usable toolkit lacks, the most serious first: nvcc, complete headers, the wanted
    /// version.
    fn flaws(&self, toolkit: &Toolkit) -> [bool; 3] {
        let has_nvcc = toolkit.nvcc.is_some();
        let is_complete = has_nvcc || self.supplement(toolkit.clone()).is_complete();
        [!has_nvcc, !is_complete, self.wanted.is_some() && toolkit.version != self.wanted]
    }

    /// Combines an nvcc that was installed without headers with headers that were installed without
    /// nvcc.
    fn combine_partial(&self) -> Option<Toolkit> {
        let bare = self.homes().into_iter().filter(|home| Toolkit::at(home).is_none());
        let nvcc =
            find_program(&bare.map(|home| home.join("bin")).collect::<Vec<_>>(), "nvcc".as_ref())?;
        let with_nvcc = |toolkit: &Toolkit| Toolkit { nvcc: Some(nvcc.clone()), ..toolkit.clone() };
        let fitting = self.installed().filter(|it| self.why_unusable(&with_nvcc(it)).is_none());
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

    fn why_unusable(&self, toolkit: &Toolkit) -> Option<String> {
        if let (Some((major, minor)), Some(wanted)) = (toolkit.version, self.wanted)
            && major != wanted.0
        {
            return Some(format!(
                "is CUDA {major}.{minor}, but {} was built with CUDA {}.{}",
                self.framework, wanted.0, wanted.1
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

    /// The toolkit's header folders as nvcc spells them, which is through `bin/..`.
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

/// Replaces `-lNAME` by a versioned file's name, if only that file exists in `vendors_folders`.
/// NVIDIA's wheels have `libcudart.so.13` but no `libcudart.so`, so `-lcudart` would not find it.
pub fn with_versioned_libraries(
    flags: Vec<OsString>,
    vendors_folders: &[PathBuf],
    workdir: &Path,
) -> Vec<OsString> {
    let folders = flags::library_folders(&flags);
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
        Some(argv::joined("-l:", files.next()?.file_name()?))
    };
    flags.iter().map(|flag| versioned(flag).unwrap_or_else(|| flag.clone())).collect()
}

/// Whether `flag` links one of the shared libraries in `folder`.
pub fn provides(folder: &Path, flag: &OsString) -> bool {
    let name = flag.to_str().and_then(|flag| flag.strip_prefix("-l"));
    let file = name.map(|name| name.strip_prefix(':').map_or(format!("lib{name}.so"), Into::into));
    file.is_some_and(|file| !newest_first(folder, &file).is_empty())
}

fn version_in(header: &Path) -> Option<Version> {
    let mut start = Vec::new();
    fs_err::File::open(header).ok()?.take(32 << 10).read_to_end(&mut start).ok()?;
    let number = number_after(&start, "#define CUDART_VERSION")?;
    Some((number / 1000, number % 1000 / 10))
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
