//! What each named dependency adds to a build.

use std::ffi::OsString;
use std::path::PathBuf;

use ferrule_toolchain::cuda::{Toolkit, provides};
use ferrule_toolchain::{Env, words};

use crate::gpu::Gpu;
use crate::library::{Library, Located};
use crate::{Dependency, Error, Host, Spec};

#[derive(Debug, Default)]
pub(crate) struct Needs {
    /// Kept apart, so that extensions with different names can share a precompiled header.
    pub name_macro: Option<OsString>,
    pub macros: Vec<OsString>,
    /// In a package, torch's macros come after the author's flags, and the name is among them.
    pub last_macros: Vec<OsString>,
    pub include_dirs: Vec<PathBuf>,
    /// Those of them that are not the user's to edit, as a vendored library's are.
    pub installed: Vec<PathBuf>,
    /// The year of the C++ standard.
    pub standard: u32,
    pub cpp_flags: Vec<OsString>,
    /// For C and C++, after the user's.
    pub last_host_flags: Vec<OsString>,
    /// For nvcc, or for HIP's compiler.
    pub gpu_flags: Vec<OsString>,
    pub link_flags: Vec<OsString>,
    /// Those with shared libraries that the process will not have loaded.
    pub shared_folders: Vec<PathBuf>,
    pub device_archives: Vec<PathBuf>,
    /// The include folders of the libraries among the dependencies.
    pub library_includes: Vec<PathBuf>,
    /// C++ files that are built along with the user's.
    pub sources: Vec<PathBuf>,
}

impl Needs {
    /// The order is fixed, so the order of `deps` does not change the key.
    pub fn of(spec: &Spec, host: &Host, gpu: Option<&Gpu>, env: &Env) -> Result<Self, Error> {
        let mut needs = Self { standard: 17, ..Self::default() };
        // On Windows, one pyconfig.h serves both kinds of Python.
        needs.macros.extend(host.python_tag.contains('t').then(|| "-DPy_GIL_DISABLED=1".into()));
        if spec.uses(Dependency::Torch) {
            let torch = host.torch.as_ref().ok_or_else(|| not_installed(Dependency::Torch))?;
            torch.add_to(&mut needs, spec, host.platform, gpu);
        } else if spec.uses(Dependency::Pybind11) {
            // torch brings the pybind11 that its own types are registered with.
            needs.include_dirs.push(in_package(host, Dependency::Pybind11, &["include"])?);
            needs.cpp_flags.push("-fvisibility=hidden".into());
        }
        if spec.uses(Dependency::Nanobind) {
            let part = |path| in_package(host, Dependency::Nanobind, &[path]);
            needs.include_dirs.extend([part("include")?, part("ext/robin_map/include")?]);
            needs.cpp_flags.extend(words::list(&["-fvisibility=hidden", "-fno-strict-aliasing"]));
            needs.sources.push(part("src/nb_combined.cpp")?);
        }
        if spec.uses(Dependency::Numpy) {
            needs.include_dirs.push(in_package(
                host,
                Dependency::Numpy,
                &["_core/include", "core/include"],
            )?);
        }
        match gpu {
            Some(Gpu::Cuda(toolkit)) => needs.add_cuda(toolkit, env),
            Some(Gpu::Rocm(rocm)) => {
                needs.include_dirs.extend(rocm.include_folders());
                needs.link_flags.extend([words::joined("-L", &rocm.lib), "-lamdhip64".into()]);
                let is_told = !needs.last_host_flags.is_empty();
                needs.last_host_flags.extend((!is_told).then(|| "-D__HIP_PLATFORM_AMD__=1".into()));
            }
            None => {}
        }
        needs.installed.extend_from_slice(&needs.include_dirs);
        if spec.names_its_libraries() {
            needs.link_flags.retain(|flag| flag != "-lcudart");
        }
        for library in &spec.libraries {
            library.locate(host, env, gpu)?.into_iter().for_each(|found| needs.add_library(found));
        }
        if let Some(library) = implied_libraries(spec, gpu)?
            && let Ok(Some(found)) = library.locate(host, env, gpu)
        {
            needs.add_library(Located { presence_macro: None, ..found });
        }
        Ok(needs)
    }

    /// The macro with the extension's name, unless it is among the last ones.
    pub fn first_macro(&self) -> Option<&OsString> {
        self.name_macro.as_ref().filter(|_| self.last_macros.is_empty())
    }

    fn add_cuda(&mut self, toolkit: &Toolkit, env: &Env) {
        let cudnn = env.path("CUDNN_HOME").or_else(|| env.path("CUDNN_PATH"));
        self.include_dirs.extend(toolkit.include_folders().chain(env.path("CUDA_INC_PATH")));
        self.include_dirs.extend(cudnn.as_ref().map(|home| home.join("include")));
        self.installed.extend(toolkit.includes_through_nvcc());
        self.installed.extend(toolkit.library_folders());
        self.link_flags.extend(toolkit.library_folders().map(|lib| words::joined("-L", lib)));
        self.link_flags.push("-lcudart".into());
        let cudnn_lib = cudnn.map(|home| {
            Some(home.join("lib64")).filter(|lib| lib.exists()).unwrap_or(home.join("lib"))
        });
        self.link_flags.extend(cudnn_lib.map(|lib| words::joined("-L", lib)));
    }

    fn add_library(&mut self, library: Located) {
        self.macros.extend(library.presence_macro);
        self.library_includes.extend_from_slice(&library.includes);
        self.include_dirs.extend(library.includes);
        self.link_flags.extend(library.link_flags);
        self.shared_folders.extend(library.shared_folder);
        self.device_archives.extend(library.device_archives);
    }
}

/// A caller of torch can ask for cuDNN or MIOpen only by linking it.
fn implied_libraries(spec: &Spec, gpu: Option<&Gpu>) -> Result<Option<Library>, Error> {
    let links = |flag: &str| spec.follows_torch() && spec.ldflags.iter().any(|it| it == flag);
    let folders = ferrule_toolchain::library_folders(&spec.ldflags);
    let lacks =
        |flag: &str| links(flag) && !folders.iter().any(|folder| provides(folder, &flag.into()));
    match gpu {
        Some(Gpu::Cuda(_)) if lacks("-lcudnn") => Library::parse("cudnn[optional]"),
        Some(Gpu::Rocm(_)) if lacks("-lMIOpen") => Library::parse("miopen[optional]"),
        _ => Ok(None),
    }
}

fn in_package(host: &Host, dependency: Dependency, choices: &[&str]) -> Result<PathBuf, Error> {
    let folders = host.package(dependency.name());
    let mut paths =
        folders.iter().flat_map(|folder| choices.iter().map(|choice| folder.join(choice)));
    paths.find(|path| path.exists()).ok_or_else(|| not_installed(dependency))
}

fn not_installed(dependency: Dependency) -> Error {
    let name = dependency.name();
    Error::setup(
        format!("{name} is not installed in this Python"),
        format!("run `pip install {name}`"),
    )
}
