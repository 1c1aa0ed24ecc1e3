//! The flags for each language and for the link. With torch, they are torch's, in torch's order.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_toolchain::cuda::{provides, with_versioned_libraries};
use ferrule_toolchain::response_files::{self, Expansion};
use ferrule_toolchain::{
    Env, Family, Kind, Language, Platform, device_lto, driver, library_folders, nvcc, words,
};

use crate::deps::Needs;
use crate::gpu::{self, Gpu};
use crate::spec::{Style, check_flag};
use crate::{Dependency, Error, Host, Product, Spec};

pub(crate) struct Recipe<'a> {
    pub spec: &'a Spec,
    pub host: &'a Host,
    pub env: &'a Env,
    /// Relative paths in flags start here.
    pub workdir: PathBuf,
    pub needs: Needs,
    pub gpu: Option<Gpu>,
    /// Macros and include folders, which every language gets.
    common: Vec<OsString>,
    pub cflags: Vec<OsString>,
    pub cuda_flags: Vec<OsString>,
    /// Those flags with all their files expanded, to be read but not to be passed on.
    pub nvcc_options: Vec<OsString>,
    /// What nvcc's variables put before and after them.
    pub nvcc_variables: [Vec<OsString>; 2],
}

impl<'a> Recipe<'a> {
    pub fn new(spec: &'a Spec, host: &'a Host, env: &'a Env) -> Result<Self, Error> {
        let (workdir, gpu) = (spec.workdir(env), Gpu::of(spec, host, env)?);
        let needs = Needs::of(spec, host, gpu.as_ref(), env)?;
        let mut common = needs.macros.clone();
        common.extend(spec.package_call().iter().flat_map(|call| call.common_flags.clone()));
        common.extend(
            spec.include_dirs.iter().map(|folder| words::joined("-I", env.absolute(folder))),
        );
        // As a system folder, /usr/include would come before the C++ library that wraps it.
        let system = needs
            .include_dirs
            .iter()
            .chain(&host.include_dirs)
            .filter(|it| *it != Path::new("/usr/include"));
        common.extend(system.flat_map(|folder| ["-isystem".into(), folder.into()]));
        let cflags = expand(&spec.cflags, &workdir, Expansion::All)?;
        let is_nvcc = matches!(gpu, Some(Gpu::Cuda(_))) && gpu::has_kernels(spec);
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

    /// The caller's options for nvcc, with those from its variables.
    pub fn all_nvcc_options(&self) -> Vec<OsString> {
        let [before, after] = &self.nvcc_variables;
        [&before[..], &self.nvcc_options, after].concat()
    }

    /// For C or C++, without the first macro, which holds the extension's name.
    pub fn host_flags(&self, language: Language, kind: Kind) -> Vec<OsString> {
        let is_triton = matches!(self.spec.style, Style::Triton { .. });
        let mut flags =
            self.spec.package_call().map(|call| call.python_flags.clone()).unwrap_or_default();
        flags.extend_from_slice(&self.common);
        flags.push("-fPIC".into());
        if language == Language::Cpp {
            flags.push(self.standard());
            flags.extend_from_slice(&self.needs.cpp_flags);
        }
        if is_triton {
            flags.extend((language == Language::C).then(|| "-std=gnu11".into()));
            flags.extend(words::list(&[
                "-O3",
                if kind.has_msvc_flags() { "/wd4819" } else { "-Wno-psabi" },
            ]));
        } else if self.spec.package_call().is_none() {
            flags.extend(self.default_optimisation(&self.cflags));
        }
        flags.extend(self.platform_flags(language, kind));
        // One list serves both languages, so each takes only its own `-std`.
        let suits = |flag: &&OsString| {
            let names_cpp = flag.to_string_lossy().contains("++");
            !words::starts_with(flag, "-std=")
                || names_cpp == (language == Language::Cpp)
                || self.spec.torch_call().is_some()
        };
        flags.extend(self.cflags.iter().filter(suits).cloned());
        flags.extend_from_slice(&self.needs.last_macros);
        flags.extend_from_slice(&self.needs.last_host_flags);
        flags
    }

    fn platform_flags(&self, language: Language, kind: Kind) -> Vec<OsString> {
        words::list(match kind.family {
            // Triton leaves the runtime at the compiler's default.
            Family::Msvc | Family::ClangCl => match (&self.spec.style, language) {
                (Style::Triton { .. }, Language::C) => &[],
                (Style::Triton { .. }, _) => &["/EHsc"],
                _ if self.spec.uses(Dependency::Torch) => crate::torch::MSVC_FLAGS,
                _ => &["/MD", "/EHsc"],
            },
            // Python's headers work this out only for Microsoft's compiler.
            _ if kind.platform == Platform::Windows && !kind.has_msvc_abi => &["-DMS_WIN64="],
            // Debian's pyconfig.h includes one from there, and zig has system headers of its own.
            Family::Zig
                if self.host.include_dirs.iter().any(|it| it.starts_with("/usr/include")) =>
            {
                &["-idirafter", "/usr/include"]
            }
            _ => &[],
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
        // torch overrides the other spellings, and code that uses them may build only because of that.
        let has_standard = match self.spec.follows_torch() {
            true => self.nvcc_options.iter().any(|flag| words::starts_with(flag, "-std=")),
            false => nvcc::has_option(&options, &["-std", "--std"]),
        };
        flags.extend((!has_standard).then(|| self.standard()));
        Ok(device_lto::for_compile(flags))
    }

    fn nvcc_host_flags(&self) -> Vec<OsString> {
        let flags = if self.host.platform == Platform::Windows {
            "/MD,/EHsc,/Zc:preprocessor"
        } else {
            "-fPIC"
        };
        words::list(&["--compiler-options", flags])
    }

    pub fn hip_flags(&self, architectures: &[OsString]) -> Vec<OsString> {
        let own = self.needs.first_macro().into_iter().chain(&self.common);
        // torch gives hipcc the flags for C++ as well.
        let is_windows = self.host.platform == Platform::Windows;
        let shared = self.cflags.iter().filter(|_| self.spec.torch_call().is_some());
        let shared = shared.filter(|flag| !is_windows || !words::starts_with(flag, "/"));
        let mut flags: Vec<_> = own.chain(shared).chain(&self.needs.gpu_flags).cloned().collect();
        flags.extend(["-fPIC".into(), self.standard()]);
        if is_windows {
            // The headers and the runtime are those of Microsoft's compiler.
            flags.extend(words::list(&[
                "-fms-extensions",
                "-Wno-ignored-attributes",
                "-fms-runtime-lib=dll",
            ]));
        }
        [&flags, architectures, &self.cuda_flags, &self.needs.last_macros].concat()
    }

    /// `None` unless the device code is relocatable.
    pub fn device_link_flags(
        &self,
        architectures: &[OsString],
    ) -> Result<Option<Vec<OsString>>, Error> {
        let given = self.spec.package_call().and_then(|call| call.device_link_flags.as_ref());
        let options = self.all_nvcc_options();
        let Some(Gpu::Cuda(toolkit)) =
            self.gpu.as_ref().filter(|_| given.is_some() || nvcc::is_relocatable(&options))
        else {
            return Ok(None);
        };
        let mut flags = nvcc::host_compiler_flags(self.env, &self.nvcc_options)?;
        flags.extend(
            [architectures, &nvcc::for_device_link(&self.nvcc_options), &self.nvcc_host_flags()]
                .concat(),
        );
        flags.extend(given.into_iter().flatten().filter(|flag| *flag != "-dlink").cloned());
        // The user's archives may hold device code too.
        let is_library = |flag: &OsString| {
            let is_named = words::starts_with(flag, "-l") && !words::starts_with(flag, "-l:");
            is_named
                || words::starts_with(flag, "-L") && flag != "-L"
                || Path::new(flag).extension().is_some_and(|it| it == "a")
                    && !words::starts_with(flag, "-")
        };
        flags.extend(
            expand(&self.spec.ldflags, &self.workdir, Expansion::All)?
                .into_iter()
                .filter(is_library),
        );
        flags.extend(self.needs.device_archives.iter().map(OsString::from));
        flags.extend(toolkit.library_folders().map(|folder| words::joined("-L", folder)));
        Ok(Some(device_lto::for_link(flags)))
    }

    pub fn link_flags(&self, kind: Kind, has_device_link: bool) -> Result<Vec<OsString>, Error> {
        let own = expand(&self.spec.ldflags, &self.workdir, Expansion::All)?;
        let mut flags = words::list(match (self.spec.product, kind.platform) {
            (Product::Executable, _) => &[],
            // Python's own symbols are there only once the library is loaded.
            (_, Platform::MacOs) => &["-shared", "-undefined", "dynamic_lookup"],
            _ => &["-shared"],
        });
        flags.extend(own.iter().map(|flag| self.with_real_origin(flag)));
        if has_device_link {
            flags.extend(
                self.needs.device_archives.iter().map(OsString::from).chain(["-lcudadevrt".into()]),
            );
        }
        flags.extend_from_slice(&self.needs.link_flags);
        if kind.platform == Platform::Windows {
            flags.extend(self.python_library(kind));
            return Ok(flags);
        }
        let mut vendors = self.needs.shared_folders.clone();
        let mut run_path = vendors.clone();
        // torch has loaded the runtime already. A run path would tie the library to this machine.
        let has_runtime =
            self.spec.uses(Dependency::Torch) && self.spec.product != Product::Executable;
        let folders = match &self.gpu {
            Some(Gpu::Cuda(toolkit)) => toolkit.library_folders().collect(),
            Some(Gpu::Rocm(rocm)) => vec![rocm.lib.clone()],
            None => Vec::new(),
        };
        for folder in folders {
            let is_used = |flag: &OsString| flag != "-lcudart" && provides(&folder, flag);
            let is_runtime =
                ["-lcudart", "-lamdhip64"].iter().any(|it| provides(&folder, &it.into()));
            run_path.extend(
                (is_runtime && !has_runtime || own.iter().any(is_used)).then(|| folder.clone()),
            );
            vendors.push(folder);
        }
        if flags.iter().any(driver::is_named_by) {
            self.add_driver(&mut flags, &mut vendors, &mut run_path);
        }
        let package = self.spec.package_call();
        run_path.extend(package.iter().flat_map(|call| call.bundle_origins(self.env)));
        let installed = |folder: PathBuf| {
            package.and_then(|it| it.installed_run_path(&folder, self)).unwrap_or(folder.into())
        };
        let mut seen = HashSet::new();
        let run_path: Vec<_> =
            run_path.into_iter().map(installed).filter(|it| seen.insert(it.clone())).collect();
        flags.extend(run_path.iter().flat_map(|folder| run_path_flags(folder.as_ref())));
        if kind.platform == Platform::Linux
            && run_path.iter().any(|it| it.to_string_lossy().ends_with(".libs"))
        {
            // Only the older kind of run path also serves the bundled libraries' own needs.
            flags.push("-Wl,--disable-new-dtags".into());
        }
        Ok(with_versioned_libraries(flags, &vendors, &self.workdir))
    }

    /// The stub serves to link, since it is the same on every machine. Only the driver can be loaded.
    fn add_driver(
        &self,
        flags: &mut Vec<OsString>,
        vendors: &mut Vec<PathBuf>,
        run_path: &mut Vec<PathBuf>,
    ) {
        let toolkit = self.gpu.as_ref().and_then(Gpu::cuda).map(|toolkit| toolkit.lib.clone());
        // Triton names the driver's folder itself.
        let is_triton = matches!(self.spec.style, Style::Triton { .. });
        let named = library_folders(flags)
            .into_iter()
            .filter(|_| is_triton)
            .map(|it| self.workdir.join(it));
        let found = driver::find_first_in(&named.collect::<Vec<_>>(), self.env);
        let in_conda =
            || driver::stubs_in_conda(self.env, &self.host.prefix).filter(|_| found.is_none());
        let stubs = toolkit.and_then(|lib| driver::stubs_in(&lib)).or_else(in_conda);
        let folders: Vec<_> =
            stubs.into_iter().chain(found.as_ref().map(|it| it.folder.clone())).take(1).collect();
        flags.extend(folders.iter().map(|folder| words::joined("-L", folder)));
        vendors.extend(folders);
        run_path
            .extend(found.filter(|it| !it.is_known_to_loader && !it.is_stub()).map(|it| it.folder));
    }

    /// On Windows a library names the DLL that each symbol comes from.
    fn python_library(&self, kind: Kind) -> Vec<OsString> {
        let Some(home) =
            self.host.windows_home.as_ref().filter(|_| self.spec.product != Product::Executable)
        else {
            return Vec::new();
        };
        // mingw and TinyCC link with the DLL itself, and may not read Microsoft's import libraries.
        let folder = if matches!(kind.family, Family::Gcc | Family::TinyCc) {
            home.clone()
        } else {
            home.join("libs")
        };
        vec![words::joined("-L", folder), format!("-lpython{}", self.host.python_tag).into()]
    }

    /// The library is loaded from the store, but a caller of torch means its build folder.
    fn with_real_origin(&self, flag: &OsString) -> OsString {
        match flag.to_str().zip(self.workdir.to_str()).filter(|_| self.spec.torch_call().is_some())
        {
            Some((flag, folder)) => flag
                .replace("$$", "$")
                .replace("${ORIGIN}", folder)
                .replace("$ORIGIN", folder)
                .into(),
            None => flag.clone(),
        }
    }

    fn standard(&self) -> OsString {
        format!("-std=c++{}", self.needs.standard).into()
    }

    /// torch adds none, and a build against torch gets torch's flags.
    fn default_optimisation(&self, flags: &[OsString]) -> Option<OsString> {
        let chooses = |flag: &OsString| {
            ["-O", "/O", "--optimize"].iter().any(|it| words::starts_with(flag, it))
        };
        (!flags.iter().any(chooses) && !self.spec.uses(Dependency::Torch)).then(|| "-O2".into())
    }
}

fn run_path_flags(folder: &Path) -> Vec<OsString> {
    // `-Wl,` would split the path at any comma.
    if folder.as_os_str().as_encoded_bytes().contains(&b',') {
        return ["-Xlinker", "-rpath", "-Xlinker"]
            .into_iter()
            .map(Into::into)
            .chain([folder.into()])
            .collect();
    }
    vec![words::joined("-Wl,-rpath,", folder)]
}

fn expand(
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
