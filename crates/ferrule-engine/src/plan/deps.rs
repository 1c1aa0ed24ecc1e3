//! What each named dependency adds to a build.

use std::path::PathBuf;

use ferrule_sys::{Env, argv};
use ferrule_toolchain::cuda::{Toolkit, provides};

use crate::error::Error;
use crate::framework::needs::Needs;
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::libraries::Located;
use crate::request::dependency::Dependency;
use crate::request::host::Host;
use crate::request::library::Library;
use crate::request::spec::Spec;

impl Needs {
    /// Collects what the dependencies add. It takes them in a fixed order, so that the order of
    /// `deps` does not change the key.
    pub fn of(spec: &Spec, host: &Host, gpu: Option<&Gpu>, env: &Env) -> Result<Self, Error> {
        let mut needs = Self { standard: 17, ..Self::default() };
        // Define the macro here, since on Windows free-threaded and ordinary Python share one
        // pyconfig.h.
        needs.macros.extend(host.python_tag.contains('t').then(|| "-DPy_GIL_DISABLED=1".into()));
        if spec.uses(Dependency::Framework) {
            let framework =
                host.framework.as_ref().ok_or_else(|| not_installed(Dependency::Framework))?;
            framework.add_to(&mut needs, spec, host.platform, gpu.map(Gpu::vendor));
        } else if spec.uses(Dependency::Pybind11) {
            // Use the pybind11 package only without the framework, which bundles the pybind11 that
            // its own types are registered with.
            needs.include_dirs.push(in_package(host, Dependency::Pybind11, &["include"])?);
            needs.cpp_flags.push("-fvisibility=hidden".into());
        }
        if spec.uses(Dependency::Nanobind) {
            let part = |path| in_package(host, Dependency::Nanobind, &[path]);
            needs.include_dirs.extend([part("include")?, part("ext/robin_map/include")?]);
            needs.cpp_flags.extend(argv::list(&["-fvisibility=hidden", "-fno-strict-aliasing"]));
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
                needs.link_flags.extend([argv::joined("-L", &rocm.lib), "-lamdhip64".into()]);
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

    fn add_cuda(&mut self, toolkit: &Toolkit, env: &Env) {
        let cudnn = env.path("CUDNN_HOME").or_else(|| env.path("CUDNN_PATH"));
        self.include_dirs.extend(toolkit.include_folders().chain(env.path("CUDA_INC_PATH")));
        self.include_dirs.extend(cudnn.as_ref().map(|home| home.join("include")));
        self.installed.extend(toolkit.includes_through_nvcc());
        self.installed.extend(toolkit.library_folders());
        self.link_flags.extend(toolkit.library_folders().map(|lib| argv::joined("-L", lib)));
        self.link_flags.push("-lcudart".into());
        let cudnn_lib = cudnn.map(|home| {
            Some(home.join("lib64")).filter(|lib| lib.exists()).unwrap_or(home.join("lib"))
        });
        self.link_flags.extend(cudnn_lib.map(|lib| argv::joined("-L", lib)));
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

/// The library that the link flags imply, for a front that has no list of dependencies.
fn implied_libraries(spec: &Spec, gpu: Option<&Gpu>) -> Result<Option<Library>, Error> {
    let links =
        |flag: &str| spec.conventions.infers_libraries && spec.ldflags.iter().any(|it| it == flag);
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
