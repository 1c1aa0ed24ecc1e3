//! The compile flags for each language. With a framework, they match its own builder's flags and
//! their order.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_sys::{Env, Platform, argv};
use ferrule_toolchain::response_files::{self, Expansion};
use ferrule_toolchain::{Kind, Language, SYSTEM_FOLDERS, device_lto, library_folders, nvcc};

use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::framework::needs::Needs;
use crate::plan::gpu::toolkit::{self, Gpu};
use crate::request::dependency::Dependency;
use crate::request::host::Host;
use crate::request::policy::Policy;
use crate::request::spec::{Spec, check_flag};

pub(crate) struct Recipe<'a> {
    pub spec: &'a Spec,
    pub host: &'a Host,
    pub env: &'a Env,
    /// The folder against which relative paths in flags are resolved.
    pub workdir: PathBuf,
    pub needs: Needs,
    pub gpu: Option<Gpu>,
    /// Macros and include folders, which every language gets.
    common: Vec<OsString>,
    pub cflags: Vec<OsString>,
    pub cuda_flags: Vec<OsString>,
    /// `cuda_flags` with every options file expanded. These are only inspected, and not passed to
    /// nvcc.
    pub nvcc_options: Vec<OsString>,
    /// The options that nvcc's environment variables put before and after `cuda_flags`.
    pub nvcc_variables: [Vec<OsString>; 2],
}

impl<'a> Recipe<'a> {
    pub fn new(spec: &'a Spec, host: &'a Host, env: &'a Env) -> Result<Self, Error> {
        let (workdir, gpu) = (spec.workdir(env), Gpu::of(spec, host, env)?);
        let needs = Needs::of(spec, host, gpu.as_ref(), env)?;
        let mut common = needs.macros.clone();
        common.extend(spec.package.iter().flat_map(|call| call.common_flags.clone()));
        common.extend(
            spec.include_dirs.iter().map(|folder| argv::joined("-I", env.absolute(folder))),
        );
        // Leave out /usr/include: with `-isystem`, it would come before the C++ library's headers
        // that wrap it.
        let system = needs
            .include_dirs
            .iter()
            .chain(&host.include_dirs)
            .filter(|it| *it != Path::new("/usr/include"));
        common.extend(system.flat_map(|folder| ["-isystem".into(), folder.into()]));
        let cflags = expand(&spec.cflags, &workdir, Expansion::All)?;
        let is_nvcc = matches!(gpu, Some(Gpu::Cuda(_))) && toolkit::has_kernels(spec);
        let expansion = if is_nvcc { Expansion::NvccsPlain } else { Expansion::All };
        let cuda_flags = expand(&spec.cuda_flags, &workdir, expansion)?;
        let (nvcc_options, nvcc_variables) = match is_nvcc {
            true => (
                expand(&cuda_flags, &workdir, Expansion::NvccsOwn)?,
                nvcc::options_from_variables(env, &workdir)?,
            ),
            false => Default::default(),
        };
        Ok(Self {
            spec,
            host,
            env,
            workdir,
            needs,
            gpu,
            common,
            cflags,
            cuda_flags,
            nvcc_options,
            nvcc_variables,
        })
    }

    /// The folders of headers and libraries that only a package manager changes.
    pub fn installed_folders(&self) -> Vec<PathBuf> {
        let system = SYSTEM_FOLDERS.iter().map(PathBuf::from);
        let system = system.chain(self.host.framework.iter().map(|it| it.root.join("lib")));
        [&self.needs.installed[..], &self.host.include_dirs, &Vec::from_iter(system)].concat()
    }

    /// The caller's options for nvcc, with those from its variables.
    pub fn all_nvcc_options(&self) -> Vec<OsString> {
        let [before, after] = &self.nvcc_variables;
        [&before[..], &self.nvcc_options, after].concat()
    }

    /// The flags for C or C++, without `Needs::first_macro`, which holds the extension's name.
    pub fn host_flags(&self, language: Language, kind: Kind) -> Vec<OsString> {
        let conventions = self.spec.conventions;
        let mut flags =
            self.spec.package.as_ref().map(|call| call.python_flags.clone()).unwrap_or_default();
        flags.extend_from_slice(&self.common);
        flags.push("-fPIC".into());
        if language == Language::Cpp {
            flags.push(self.standard());
            flags.extend_from_slice(&self.needs.cpp_flags);
        }
        let features = kind.features();
        if let Some(default_flags) = conventions.default_flags {
            flags.extend(default_flags(language, features));
        } else {
            flags.extend(
                self.default_optimisation(&self.cflags).filter(|_| self.spec.package.is_none()),
            );
            flags.extend(argv::list(match features.has_msvc_flags {
                true if self.spec.uses(Dependency::Framework) => FRAMEWORK.msvc_flags,
                true => &["/MD", "/EHsc"],
                false => &[],
            }));
        }
        flags.extend(self.platform_flags(kind));
        // `cflags` serves both C and C++, so each language takes only its own `-std`.
        let suits = |flag: &&OsString| {
            let names_cpp = flag.to_string_lossy().contains("++");
            !argv::starts_with(flag, "-std=")
                || names_cpp == (language == Language::Cpp)
                || conventions.compiles_c_as_cpp
        };
        flags.extend(self.cflags.iter().filter(suits).cloned());
        flags.extend_from_slice(&self.needs.last_macros);
        flags.extend_from_slice(&self.needs.last_host_flags);
        if self.is_stripped(kind) && flags.iter().any(|flag| flag == "-g") {
            flags.push("-g0".into());
        }
        flags
    }

    /// Whether the link discards debugging information, which takes a quarter of a compile to write.
    /// Python's own flags ask for it, even in the many packages that strip their libraries.
    fn is_stripped(&self, kind: Kind) -> bool {
        let strips =
            |flag: &OsString| ["-s", "-Wl,-s", "-Wl,--strip-all"].iter().any(|it| flag == it);
        self.spec.package.is_some()
            && kind.platform == Platform::Linux
            && self.spec.ldflags.iter().any(strips)
            && Policy::read(self.env).is_ok_and(|it| it.has_fast_paths)
    }

    fn platform_flags(&self, kind: Kind) -> Vec<OsString> {
        let is_system_python =
            self.host.include_dirs.iter().any(|it| it.starts_with("/usr/include"));
        argv::list(if kind.platform == Platform::Windows && !kind.has_msvc_abi {
            // Python's headers define this macro only for Microsoft's compiler.
            &["-DMS_WIN64="]
        } else if kind.features().has_own_system_headers && is_system_python {
            // Debian's pyconfig.h includes another header from /usr/include.
            &["-idirafter", "/usr/include"]
        } else {
            &[]
        })
    }

    pub fn nvcc_flags(&self, architectures: &[OsString]) -> Result<Vec<OsString>, Error> {
        let mut flags = nvcc::host_compiler_flags(self.env, &self.nvcc_options)?;
        let own =
            self.needs.first_macro().into_iter().chain(&self.common).chain(&self.needs.gpu_flags);
        flags.extend(own.chain(architectures).cloned());
        flags.extend(self.nvcc_host_flags());
        let options = self.all_nvcc_options();
        flags.extend(self.default_optimisation(&options));
        flags.extend_from_slice(&self.cuda_flags);
        flags.extend_from_slice(&self.needs.last_macros);
        // Some fronts recognise only `-std=`, and override other spellings such as `--std`. Do the
        // same, since code may build only because of that override.
        let has_standard = match self.spec.conventions.overrides_other_standards {
            true => self.nvcc_options.iter().any(|flag| argv::starts_with(flag, "-std=")),
            false => ferrule_toolchain::has_option(&options, &["-std", "--std"]),
        };
        flags.extend((!has_standard).then(|| self.standard()));
        Ok(device_lto::for_compile(flags))
    }

    pub fn nvcc_host_flags(&self) -> Vec<OsString> {
        let flags = if self.host.platform == Platform::Windows {
            "/MD,/EHsc,/Zc:preprocessor"
        } else {
            "-fPIC"
        };
        argv::list(&["--compiler-options", flags])
    }

    pub fn hip_flags(&self, architectures: &[OsString]) -> Vec<OsString> {
        let own = self.needs.first_macro().into_iter().chain(&self.common);
        let is_windows = self.host.platform == Platform::Windows;
        let shared = self.cflags.iter().filter(|_| self.spec.conventions.gives_cflags_to_hip);
        let shared = shared.filter(|flag| !is_windows || !argv::starts_with(flag, "/"));
        let mut flags: Vec<_> = own.chain(shared).chain(&self.needs.gpu_flags).cloned().collect();
        flags.extend(["-fPIC".into(), self.standard()]);
        if is_windows {
            // On Windows, HIP uses the headers and the runtime of Microsoft's compiler.
            flags.extend(argv::list(&[
                "-fms-extensions",
                "-Wno-ignored-attributes",
                "-fms-runtime-lib=dll",
            ]));
        }
        [&flags, architectures, &self.cuda_flags, &self.needs.last_macros].concat()
    }

    fn standard(&self) -> OsString {
        format!("-std=c++{}", self.needs.standard).into()
    }

    /// `-O2`, unless `flags` choose a level or the build uses the framework, whose own flags have
    /// no optimisation level.
    fn default_optimisation(&self, flags: &[OsString]) -> Option<OsString> {
        let chooses = |flag: &OsString| {
            ["-O", "/O", "--optimize"].iter().any(|it| argv::starts_with(flag, it))
        };
        (!flags.iter().any(chooses) && !self.spec.uses(Dependency::Framework)).then(|| "-O2".into())
    }
}

/// Replaces each response file with the arguments in it.
pub(crate) fn expand(
    flags: &[OsString],
    workdir: &Path,
    expansion: Expansion,
) -> Result<Vec<OsString>, Error> {
    let flags = response_files::expand(flags, workdir, expansion)?;
    flags.iter().try_for_each(|flag| check_flag(flag)).map(|()| flags)
}

/// The include folders and the library folders of the spec's dependencies.
pub fn search_paths(
    spec: &Spec,
    host: &Host,
    env: &Env,
) -> Result<(Vec<PathBuf>, Vec<PathBuf>), Error> {
    let Needs { mut include_dirs, link_flags, .. } =
        Needs::of(spec, host, Gpu::for_paths(spec, host, env)?.as_ref(), env)?;
    include_dirs.retain(|folder| folder != Path::new("/usr/include"));
    Ok((include_dirs, library_folders(&link_flags)))
}
