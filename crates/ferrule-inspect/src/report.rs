//! What `ferrule inspect` says about one library.

use std::path::Path;

use serde::Serialize;

use crate::elf::Library;
use crate::gpu;
use crate::problem::{self, Problem};
use crate::search::Resolver;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The library's path, or its name within the wheel.
    pub file: String,
    pub machine: String,
    /// The Python modules that it defines.
    pub modules: Vec<String>,
    pub needs: Vec<Need>,
    /// The newest version of each family that it asks for, such as `GLIBC_2.34`.
    pub versions: Vec<String>,
    pub gpu_architectures: Vec<String>,
    pub kernels: Vec<gpu::Kernel>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Need {
    pub name: String,
    /// Where the needed library is, or `None` if it cannot be found.
    pub path: Option<String>,
}

/// Kernels are listed only if the file has at most `kernels_up_to` bytes.
pub(crate) fn report(file: &Path, resolver: &mut Resolver, kernels_up_to: u64) -> Report {
    let file_name = file.to_string_lossy().into_owned();
    let library = match Library::read(file) {
        Ok(library) => library,
        Err(error) => {
            return Report {
                file: file_name,
                problems: vec![Problem::unreadable(&error)],
                ..Report::default()
            };
        }
    };
    let problems = problem::find(&library, resolver, &|_| true);
    let is_small = file.metadata().is_ok_and(|it| it.len() <= kernels_up_to);
    let need = |name: &String| Need {
        name: name.clone(),
        path: resolver.find(name, &[&library]).map(|found| found.path.to_string_lossy().into()),
    };
    Report {
        file: file_name,
        machine: library.machine_name(),
        modules: library.modules(),
        needs: library.needed.iter().map(need).collect(),
        versions: problem::newest_versions(&library),
        gpu_architectures: gpu::architectures(file),
        kernels: is_small.then(|| gpu::kernels(file).ok()).flatten().unwrap_or_default(),
        problems,
    }
}
