//! The flags and folders that the installed torch's own loader would use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Store, os};
use ferrule_toolchain::discover::{self, Candidate};
use ferrule_toolchain::{Compiler, Env, Family, Kind, Platform, Role, words};

use crate::deps::Needs;
use crate::gpu::Gpu;
use crate::spec::check_name;
use crate::torch_loader::LoaderCode;
use crate::{Error, Host, Product, Spec, Torch, refuge};

pub(crate) const NAME_MACRO: &str = "TORCH_EXTENSION_NAME";
const NVCC_FLAGS: &[&str] = &[
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "--expt-relaxed-constexpr",
];
const HIP_FLAGS: &[&str] = &["-D__HIP_PLATFORM_AMD__=1", "-DUSE_ROCM=1", "-DHIPBLAS_V2"];
const HIPCC_FLAGS: &[&str] = &[
    "-DCUDA_HAS_FP16=1",
    "-D__HIP_NO_HALF_OPERATORS__=1",
    "-D__HIP_NO_HALF_CONVERSIONS__=1",
    "-DHIP_ENABLE_WARP_SYNC_BUILTINS=1",
];
pub(crate) const MSVC_FLAGS: &[&str] = &[
    "/MD", "/wd4819", "/wd4251", "/wd4244", "/wd4267", "/wd4275", "/wd4018", "/wd4190", "/wd4624",
    "/wd4067", "/wd4068", "/EHsc",
];
const OLDEST_GCC: (u32, u32) = (5, 0);
const OLDEST_MSVC: (u32, u32) = (19, 20);

impl Torch {
    pub(crate) fn add_to(
        &self,
        needs: &mut Needs,
        spec: &Spec,
        platform: Platform,
        gpu: Option<&Gpu>,
    ) {
        let loader = LoaderCode::read(&self.loader);
        needs.standard = loader.standard().unwrap_or(20);
        self.add_macros(needs, spec, platform, &loader);

        let include = self.root.join("include");
        needs.include_dirs.extend([include.clone(), include.join("torch/csrc/api/include")]);
        let legacy = ["TH", "THC"]
            .into_iter()
            .chain(self.hip.as_ref().and(gpu).map(|_| "THH"))
            .filter(|name| loader.has(&format!("'{name}')")));
        needs.include_dirs.extend(legacy.map(|name| include.join(name)));

        // The lists for HIP have grown from version to version.
        let known = |flags: &[&'static str]| {
            flags.iter().filter(|it| loader.has(it)).map(OsString::from).collect::<Vec<_>>()
        };
        let edited = spec.assigned.common_gpu_flags.clone();
        if self.hip.is_some() {
            needs.last_host_flags = known(HIP_FLAGS);
            let flags = edited.unwrap_or_else(|| [known(HIP_FLAGS), known(HIPCC_FLAGS)].concat());
            needs.gpu_flags = [words::list(&["-DWITH_HIP"]), flags].concat();
        } else if !matches!(gpu, Some(Gpu::Rocm(_))) {
            needs.gpu_flags = edited.unwrap_or_else(|| words::list(NVCC_FLAGS));
        }

        if spec.names_its_libraries() {
            needs.installed = std::mem::take(&mut needs.include_dirs);
            return;
        }
        let lib = self.root.join("lib");
        needs.link_flags.push(words::joined("-L", &lib));
        needs.link_flags.extend(self.libraries(gpu).iter().map(|name| words::joined("-l", name)));
        if platform == Platform::Windows && matches!(gpu, Some(Gpu::Cuda(_))) {
            // Otherwise the linker drops torch_cuda, which nothing names.
            needs.link_flags.push("-INCLUDE:?warp_size@cuda@at@@YAHXZ".into());
        }
        // An extension finds torch loaded already, but a program has to look for it.
        match spec.product != Product::Executable {
            true if spec.package_call().is_some_and(|call| call.has_limited_api) => {}
            true => needs.link_flags.push("-ltorch_python".into()),
            false => needs.shared_folders.push(lib),
        }
    }

    fn add_macros(&self, needs: &mut Needs, spec: &Spec, platform: Platform, loader: &LoaderCode) {
        let mut macros = Vec::<OsString>::new();
        if spec.product != Product::Executable {
            let name = spec.package_call().and(spec.name.rsplit('.').next()).unwrap_or(&spec.name);
            needs.name_macro = Some(format!("-D{NAME_MACRO}={name}").into());
            macros.push("-DTORCH_API_INCLUDE_EXTENSION_H".into());
        }
        let is_limited = spec.package_call().is_some_and(|call| call.has_limited_api);
        if let Some(oldest) = loader.limited_api().filter(|_| is_limited) {
            macros.push(format!("-DPy_LIMITED_API={oldest}").into());
        } else if loader.has("-DPYBIND11_") && platform != Platform::Windows {
            macros.extend(
                self.pybind11_abi
                    .iter()
                    .map(|(name, value)| format!("-D{name}=\"{value}\"").into()),
            );
        }
        macros.extend(needs.name_macro.clone().filter(|_| spec.names_its_libraries()));
        if !self.cxx11_abi || loader.has("-D_GLIBCXX_USE_CXX11_ABI=") {
            macros.push(format!("-D_GLIBCXX_USE_CXX11_ABI={}", u8::from(self.cxx11_abi)).into());
        }
        if spec.names_its_libraries() { &mut needs.last_macros } else { &mut needs.macros }
            .extend(macros);
    }

    /// Up to 2.11, torch builds for AMD's architectures that it has code for itself.
    pub(crate) fn default_amd_architectures(&self) -> Vec<String> {
        let is_default = LoaderCode::read(&self.loader).has("_cuda_getArchFlags");
        let names =
            self.built_for.split_whitespace().filter(|name| is_default && name.starts_with("gfx"));
        names.map(Into::into).collect()
    }

    /// The end of its build folder's name, such as `cu132`.
    fn accelerator(&self) -> String {
        let loader = LoaderCode::read(&self.loader);
        let has = |text: &str| loader.function("_get_build_directory").contains_str(text);
        let digits = |version: &str| {
            let release = version.split('-').next().filter(|_| has(".split("));
            release.unwrap_or(version).replace('.', "")
        };
        match (&self.hip, &self.rocm, &self.cuda) {
            (Some(hip), Some(rocm), _) if has("_hip{") => {
                format!("rocm{}_hip{}", digits(rocm), digits(hip))
            }
            (Some(hip), ..) if has("rocm{") => format!("rocm{}", digits(hip)),
            (.., Some(cuda)) => format!("cu{}", digits(cuda)),
            _ => "cpu".into(),
        }
    }

    fn libraries(&self, gpu: Option<&Gpu>) -> &'static [&'static str] {
        match gpu {
            Some(Gpu::Cuda(_)) if self.root.join("lib/libtorch_cuda_cu.so").exists() => {
                &["c10", "c10_cuda", "torch_cpu", "torch_cuda_cu", "torch_cuda_cpp", "torch"]
            }
            Some(Gpu::Cuda(_)) => &["c10", "c10_cuda", "torch_cpu", "torch_cuda", "torch"],
            Some(Gpu::Rocm(_)) if self.hip.is_some() => {
                &["c10", "c10_hip", "torch_cpu", "torch_hip", "torch"]
            }
            _ => &["c10", "torch_cpu", "torch"],
        }
    }

    /// A torch that was built from source, such as `2.5.0a0+git1234`, may have had any compiler.
    fn is_checked(&self, env: &Env) -> bool {
        let release = self.version.split_once('+').map(|(release, _)| release);
        let is_from_source =
            release.is_some_and(|it| it.contains(char::is_alphabetic) && !it.contains(".dev"));
        !is_from_source && !env.is_on("TORCH_DONT_CHECK_COMPILER_ABI")
    }

    /// Why code from this compiler may not work with torch.
    pub(crate) fn objection_to(&self, kind: Kind, env: &Env) -> Option<String> {
        let wanted = match (kind.platform, kind.family) {
            _ if !self.is_checked(env) => return None,
            (_, Family::Gcc) if is_accepted(kind) && kind.version < OLDEST_GCC => "gcc 5 or later",
            (_, Family::Msvc) if kind.version < OLDEST_MSVC => "MSVC 19.20 or later",
            _ if is_accepted(kind) => return None,
            (Platform::Linux, _) => "g++ or clang++",
            (Platform::MacOs, _) => "clang++",
            (Platform::Windows, _) => "MSVC or clang-cl",
        };
        Some(format!(
            "torch's C++ ABI needs {wanted}, but the compiler is {kind}; set CXX, or \
             TORCH_DONT_CHECK_COMPILER_ABI=1 to go without this check"
        ))
    }
}

fn is_accepted(kind: Kind) -> bool {
    match kind.platform {
        Platform::Linux => matches!(kind.family, Family::Gcc | Family::Clang),
        Platform::MacOs => matches!(kind.family, Family::AppleClang | Family::Clang),
        Platform::Windows => kind.has_msvc_abi,
    }
}

/// The answers to torch's questions about a compiler.
pub struct CompilerVerdict {
    pub suits_platform: bool,
    pub objection: Option<String>,
    /// `0.0.0` if it was not checked.
    pub version: String,
}

/// `command` is as it might stand in `CXX`.
pub fn judge_compiler(
    command: &std::ffi::OsStr,
    torch: &Torch,
    env: &Env,
) -> Result<CompilerVerdict, Error> {
    let store =
        refuge::all_stores(env).next().map_or_else(|| env.cache_dir().map(Store::open), Ok)?;
    let kind = match discover::command_in(&env.with("CXX", command), "CXX") {
        Ok(Some(words)) => {
            Compiler::new(Candidate { words, ..Candidate::default() }, Role::Host, env, &store)?
                .kind()
        }
        _ => Kind::default(),
    };
    let Kind { version: (major, minor), patch, .. } =
        if torch.is_checked(env) && is_accepted(kind) { kind } else { Kind::default() };
    Ok(CompilerVerdict {
        suits_platform: is_accepted(kind),
        objection: torch.objection_to(kind, env),
        version: format!("{major}.{minor}.{patch}"),
    })
}

/// Whether the functions in torch's `loader` have SYCL's arguments among the others, as from 2.7 on.
pub fn has_sycl_arguments(loader: &Path) -> bool {
    let code = LoaderCode::read(loader);
    code.function("load").is_empty() || code.has("extra_sycl_cflags")
}

pub fn default_build_root(env: &Env) -> Result<PathBuf, Error> {
    let stand_in = || Some(refuge::all_stores(env).next()?.root().into());
    let cache = env.user_cache().or_else(stand_in).map_or_else(|| env.cache_dir(), Ok)?;
    Ok(os::canonical(&cache).unwrap_or(cache).join("torch_extensions"))
}

/// The folder that torch would build `name` in. It may not exist yet.
pub fn build_folder(name: &str, host: &Host, env: &Env) -> Result<PathBuf, Error> {
    check_name(name, Product::Module)
        .or_else(|error| check_name(name, Product::Library).map_err(|_| error))?;
    if let Some(root) = env.path("TORCH_EXTENSIONS_DIR") {
        return Ok(root.join(name));
    }
    let accelerator = host.torch.as_ref().map_or("cpu".into(), Torch::accelerator);
    Ok(default_build_root(env)?.join(format!("py{}_{accelerator}", host.python_tag)).join(name))
}
