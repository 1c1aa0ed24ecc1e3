//! The flags and folders that the installed torch's own loader would use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::{Platform, argv};

use crate::framework::needs::{Needs, Vendor};
use crate::framework::torch::loader_code::LoaderCode;
use crate::framework::torch::profile::FRAMEWORK;
use crate::request::host::Framework;
use crate::request::spec::{Product, Spec};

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

impl Framework {
    /// The framework whose headers are in `folder`, if they are. Nothing is known of it but its place.
    pub(crate) fn with_headers_in(folder: &Path) -> Option<Self> {
        let root = folder.parent().filter(|_| folder.ends_with("include"))?;
        folder
            .join("torch/extension.h")
            .is_file()
            .then(|| Self { root: root.into(), ..Self::default() })
    }

    pub(crate) fn include_folder(&self) -> PathBuf {
        self.root.join("include")
    }

    /// The oldest C++ standard that `ATen/ATen.h` takes. Its `#error` names that.
    pub(crate) fn least_standard(&self) -> Option<u32> {
        let text = fs_err::read(self.include_folder().join("ATen/ATen.h")).ok()?;
        text.split_once_str("#error C++")?.1.get(..2)?.to_str().ok()?.parse().ok()
    }

    /// Whether a header that is worth a prelude has that `#error`.
    pub(crate) fn checks_standard_in(header: &str) -> bool {
        header != "torch/library.h" && FRAMEWORK.headers.heavy_headers.contains(&header)
    }

    pub(crate) fn add_to(
        &self,
        needs: &mut Needs,
        spec: &Spec,
        platform: Platform,
        gpu: Option<Vendor>,
    ) {
        let loader = LoaderCode::read(&self.loader);
        needs.standard = loader.standard().unwrap_or(20);
        self.add_macros(needs, spec, platform, &loader);

        let include = self.include_folder();
        needs.include_dirs.extend([include.clone(), include.join("torch/csrc/api/include")]);
        let legacy = ["TH", "THC"]
            .into_iter()
            .chain(self.hip.as_ref().and(gpu).map(|_| "THH"))
            .filter(|name| loader.has(&format!("'{name}')")));
        needs.include_dirs.extend(legacy.map(|name| include.join(name)));

        // torch's flags for HIP vary by version, so keep only those that its loader mentions.
        let known = |flags: &[&'static str]| {
            flags.iter().filter(|it| loader.has(it)).map(OsString::from).collect::<Vec<_>>()
        };
        let edited = spec.assigned.common_gpu_flags.clone();
        if self.hip.is_some() {
            needs.last_host_flags = known(HIP_FLAGS);
            let flags = edited.unwrap_or_else(|| [known(HIP_FLAGS), known(HIPCC_FLAGS)].concat());
            needs.gpu_flags = [argv::list(&["-DWITH_HIP"]), flags].concat();
        } else if !matches!(gpu, Some(Vendor::Amd)) {
            needs.gpu_flags = edited.unwrap_or_else(|| argv::list(NVCC_FLAGS));
        }

        if spec.names_its_libraries() {
            needs.installed = std::mem::take(&mut needs.include_dirs);
            return;
        }
        let lib = self.root.join("lib");
        needs.link_flags.push(argv::joined("-L", &lib));
        needs.link_flags.extend(self.libraries(gpu).iter().map(|name| argv::joined("-l", name)));
        if platform == Platform::Windows && matches!(gpu, Some(Vendor::Nvidia)) {
            // Force a reference to torch_cuda, or the linker drops that library as unused.
            needs.link_flags.push("-INCLUDE:?warp_size@cuda@at@@YAHXZ".into());
        }
        // An extension finds torch already loaded, but an executable needs a run path to it.
        match spec.product != Product::Executable {
            true if spec.package.as_ref().is_some_and(|call| call.has_limited_api) => {}
            true => needs.link_flags.push("-ltorch_python".into()),
            false => needs.shared_folders.push(lib),
        }
    }

    fn add_macros(&self, needs: &mut Needs, spec: &Spec, platform: Platform, loader: &LoaderCode) {
        let mut macros = Vec::<OsString>::new();
        if spec.product != Product::Executable {
            let name =
                spec.package.as_ref().and(spec.name.rsplit('.').next()).unwrap_or(&spec.name);
            needs.name_macro = Some(format!("-D{}={name}", FRAMEWORK.name_macro).into());
            macros.push("-DTORCH_API_INCLUDE_EXTENSION_H".into());
        }
        let is_limited = spec.package.as_ref().is_some_and(|call| call.has_limited_api);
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

    /// The AMD architectures that torch builds for by default. Up to 2.11, they are those that
    /// torch itself was built for.
    pub(crate) fn default_amd_architectures(&self) -> Vec<String> {
        let is_default = LoaderCode::read(&self.loader).has("_cuda_getArchFlags");
        let names =
            self.built_for.split_whitespace().filter(|name| is_default && name.starts_with("gfx"));
        names.map(Into::into).collect()
    }

    fn libraries(&self, gpu: Option<Vendor>) -> &'static [&'static str] {
        match gpu {
            Some(Vendor::Nvidia) if self.root.join("lib/libtorch_cuda_cu.so").exists() => {
                &["c10", "c10_cuda", "torch_cpu", "torch_cuda_cu", "torch_cuda_cpp", "torch"]
            }
            Some(Vendor::Nvidia) => &["c10", "c10_cuda", "torch_cpu", "torch_cuda", "torch"],
            Some(Vendor::Amd) if self.hip.is_some() => {
                &["c10", "c10_hip", "torch_cpu", "torch_hip", "torch"]
            }
            _ => &["c10", "torch_cpu", "torch"],
        }
    }
}
