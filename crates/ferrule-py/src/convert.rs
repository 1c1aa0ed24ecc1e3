//! The dictionaries that Python passes. `_native.pyi` declares their other side.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use ferrule_engine::framework::torch::{self, TorchCall};
use ferrule_engine::framework::{setuptools, triton::TritonCall};
use ferrule_engine::{
    Assigned, Error, Framework, Function, Host, Inline, PackageCall, Platform, Product, Source,
    Spec, argv,
};
use pyo3::prelude::*;

#[derive(FromPyObject)]
#[expect(clippy::large_enum_variant, reason = "there is one for each call")]
pub(crate) enum Request {
    General(General),
    Triton(TritonData),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct TritonData {
    name: String,
    /// With a text, only its name counts.
    file: PathBuf,
    text: Option<Vec<u8>>,
    library_dirs: Vec<PathBuf>,
    include_dirs: Vec<PathBuf>,
    libraries: Vec<OsString>,
    flags: Vec<OsString>,
    suffix: String,
    is_module: bool,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct General {
    name: String,
    sources: Vec<PathBuf>,
    inline: Option<InlineData>,
    deps: Vec<String>,
    cflags: Flags,
    cuda_flags: Flags,
    ldflags: Flags,
    include_dirs: Vec<PathBuf>,
    cuda_archs: Option<String>,
    torch_call: Option<TorchCallData>,
    package_call: Option<PackageCallData>,
    gpu_home: Option<PathBuf>,
    common_gpu_flags: Option<Flags>,
    force: bool,
    timeout: Option<f64>,
    is_in_batch: bool,
}

#[derive(FromPyObject)]
enum Flags {
    /// To be split as by a shell.
    Line(OsString),
    Words(Vec<OsString>),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct InlineData {
    cpp: Vec<Vec<u8>>,
    c: Vec<Vec<u8>>,
    cuda: Vec<Vec<u8>>,
    functions: Option<Vec<(String, String)>>,
    torch_headers: bool,
    torch_error_handling: bool,
    gil_not_used: bool,
    is_cell: bool,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct TorchCallData {
    build_folder: PathBuf,
    is_python_module: bool,
    is_standalone: bool,
    wants_pch: bool,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct PackageCallData {
    file_name: String,
    is_in_place: bool,
    names_its_libraries: bool,
    has_limited_api: bool,
    python_flags: Vec<OsString>,
    common_flags: Vec<OsString>,
    device_link_flags: Option<Vec<OsString>>,
    bundle: Vec<PathBuf>,
    all_sources: Vec<PathBuf>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct HostData {
    python_tag: String,
    platform: String,
    glibc: Option<String>,
    windows_home: Option<PathBuf>,
    compiler: Option<OsString>,
    package_flags: Option<OsString>,
    import_path: Vec<PathBuf>,
    prefix: PathBuf,
    site_packages: PathBuf,
    include_dirs: Vec<PathBuf>,
    packages: HashMap<String, Vec<PathBuf>>,
    torch: Option<TorchData>,
    background_command: Vec<OsString>,
    pub is_notebook: bool,
    /// Raises if the build is to stop. Only the main thread gets signals.
    pub check_stop: Py<PyAny>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct TorchData {
    root: PathBuf,
    loader: PathBuf,
    version: String,
    cuda: Option<String>,
    hip: Option<String>,
    rocm: Option<String>,
    built_for: String,
    cxx11_abi: bool,
    pybind11_abi: Vec<(String, String)>,
    /// Calling this starts CUDA, so it waits until the answer is needed.
    gpus: Py<PyAny>,
    /// Only a ROCm build has this.
    amd_gpus: Option<Py<PyAny>>,
}

impl Flags {
    fn into_words(self, is_torchs: bool) -> Result<Vec<OsString>, Error> {
        match self {
            Self::Words(pieces) if is_torchs => torch::split_flags(&pieces, Platform::default()),
            Self::Line(line) => Ok(argv::split(&line)?),
            Self::Words(words) => Ok(words),
        }
    }
}

impl Request {
    pub fn name(&self) -> &str {
        let (Self::General(General { name, .. }) | Self::Triton(TritonData { name, .. })) = self;
        name
    }

    pub fn into_spec(self) -> Result<Spec, Error> {
        match self {
            Self::General(request) => request.into_spec(),
            Self::Triton(request) => Ok(request.into_call().into_spec()),
        }
    }
}

impl TritonData {
    fn into_call(self) -> TritonCall {
        TritonCall {
            name: self.name,
            source: match self.text {
                Some(text) => Source::Text { name: self.file.to_string_lossy().into(), text },
                None => Source::File(self.file),
            },
            library_dirs: self.library_dirs,
            include_dirs: self.include_dirs,
            libraries: self.libraries,
            flags: self.flags,
            suffix: self.suffix,
            is_module: self.is_module,
        }
    }
}

impl General {
    fn into_spec(self) -> Result<Spec, Error> {
        let is_torchs = self.torch_call.is_some();
        let common_gpu_flags = self.common_gpu_flags.map(|it| it.into_words(false)).transpose()?;
        let mut spec = Spec {
            name: self.name,
            sources: self.sources.into_iter().map(Source::File).collect(),
            cflags: self.cflags.into_words(is_torchs)?,
            cuda_flags: self.cuda_flags.into_words(is_torchs)?,
            ldflags: self.ldflags.into_words(is_torchs)?,
            include_dirs: self.include_dirs,
            cuda_archs: self.cuda_archs,
            assigned: Assigned { gpu_home: self.gpu_home, common_gpu_flags },
            is_forced: self.force,
            timeout: self.timeout,
            is_in_batch: self.is_in_batch,
            ..Spec::default()
        };
        match (self.torch_call, self.package_call) {
            (Some(call), _) => call.into_call().add_to(&mut spec),
            (_, Some(call)) => setuptools::add_package(call.into_call(), &mut spec),
            _ => {}
        }
        self.deps.iter().try_for_each(|list| spec.add_dependencies(list))?;
        if let Some(inline) = self.inline {
            inline.into_inline().add_to(&mut spec)?;
        }
        Ok(spec)
    }
}

impl InlineData {
    fn into_inline(self) -> Inline {
        let function = |(name, doc)| Function { name, doc };
        Inline {
            cpp: self.cpp,
            c: self.c,
            cuda: self.cuda,
            functions: self.functions.map(|all| all.into_iter().map(function).collect()),
            torch_headers: self.torch_headers,
            torch_error_handling: self.torch_error_handling,
            gil_not_used: self.gil_not_used,
            is_cell: self.is_cell,
        }
    }
}

impl TorchCallData {
    fn into_call(self) -> TorchCall {
        let product = match (self.is_python_module, self.is_standalone) {
            (true, _) => Product::Module,
            (false, false) => Product::Library,
            (false, true) => Product::Executable,
        };
        TorchCall { product, build_folder: self.build_folder, wants_pch: self.wants_pch }
    }
}

impl PackageCallData {
    fn into_call(self) -> PackageCall {
        PackageCall {
            file_name: self.file_name,
            is_in_place: self.is_in_place,
            names_its_libraries: self.names_its_libraries,
            has_limited_api: self.has_limited_api,
            python_flags: self.python_flags,
            common_flags: self.common_flags,
            device_link_flags: self.device_link_flags,
            bundle: self.bundle,
            all_sources: self.all_sources,
        }
    }
}

impl HostData {
    pub fn to_host(&self) -> Host {
        Host {
            python_tag: self.python_tag.clone(),
            platform: match self.platform.as_str() {
                "win32" => Platform::Windows,
                "darwin" => Platform::MacOs,
                _ => Platform::Linux,
            },
            glibc: self.glibc.clone(),
            windows_home: self.windows_home.clone(),
            compiler: self.compiler.clone(),
            package_flags: self.package_flags.clone(),
            import_path: self.import_path.clone(),
            prefix: self.prefix.clone(),
            site_packages: self.site_packages.clone(),
            include_dirs: self.include_dirs.clone(),
            packages: self.packages.clone(),
            framework: self.torch.as_ref().map(|torch| Framework {
                root: torch.root.clone(),
                loader: torch.loader.clone(),
                version: torch.version.clone(),
                cuda: torch.cuda.clone(),
                hip: torch.hip.clone(),
                rocm: torch.rocm.clone(),
                built_for: torch.built_for.clone(),
                cxx11_abi: torch.cxx11_abi,
                pybind11_abi: torch.pybind11_abi.clone(),
            }),
            background_command: self.background_command.clone(),
        }
    }

    /// The functions that give NVIDIA's and AMD's.
    pub fn torch_gpus(&self) -> Option<(&Py<PyAny>, Option<&Py<PyAny>>)> {
        self.torch.as_ref().map(|torch| (&torch.gpus, torch.amd_gpus.as_ref()))
    }
}
