//! Knows binaries: reads libraries and wheels without loading them, and says why one would not load.

mod elf;
pub mod gpu;
mod operators;
mod problem;
mod requirement;
mod search;
mod symbol;
mod wheel;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::elf::Library;
use crate::search::Scope;

pub use operators::Registrations;
pub use problem::{Problem, ProblemKind};
pub use wheel::inspect_wheel;

/// The Python that would load the library. It is the one that runs this code.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// Such as `311`.
    pub python_tag: String,
    pub torch: Option<PathBuf>,
    /// Where a wheel would be installed.
    pub site_packages: Option<PathBuf>,
    /// The folders of `LD_LIBRARY_PATH`.
    pub library_path: Vec<PathBuf>,
    /// NVIDIA's driver counts as present, as it will be where the code runs.
    pub assumes_driver: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// In a wheel, the member's name.
    pub file: String,
    pub machine: String,
    /// The Python modules that it defines.
    pub modules: Vec<String>,
    pub needs: Vec<Need>,
    /// The newest version of each family that it asks for, such as `GLIBC_2.34`.
    pub versions: Vec<String>,
    pub gpu_architectures: Vec<String>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Need {
    pub name: String,
    /// `None` if it is not to be found.
    pub path: Option<String>,
}

/// A report on a library, or on each library in a wheel.
pub fn inspect(file: &Path, surroundings: &Surroundings) -> io::Result<Vec<Report>> {
    let mut magic = Vec::new();
    ferrule_cache::open_regular(file)?.take(4).read_to_end(&mut magic)?;
    match magic.as_slice() {
        [b'P', b'K', ..] => inspect_wheel(file, surroundings, &[]),
        b"\x7fELF" => Ok(vec![report(file, &mut Scope::new(surroundings))]),
        _ => Err(io::Error::other(format!(
            "`{}` is neither an ELF library nor a wheel",
            file.display()
        ))),
    }
}

/// The name that a library has for itself, and those of the libraries that it needs.
pub fn names(file: &Path) -> io::Result<(Option<String>, Vec<String>)> {
    Library::read(file).map(|library| (library.soname, library.needed))
}

/// The problem behind what the dynamic loader said of `file`.
pub fn explain(file: &Path, complaint: &str, surroundings: &Surroundings) -> Option<Problem> {
    let mut scope = Scope::new(surroundings);
    // The symbol may be wanted by a library that this one needs.
    let owner = complaint.split_once(": undefined symbol").map(|(owner, _)| Path::new(owner));
    let owner = owner.filter(|owner| owner.is_file()).unwrap_or(file);
    let words: Vec<_> = complaint.split([' ', ',', ':', '`', '\'']).collect();
    let library = match Library::read(owner) {
        Ok(library) => library,
        Err(error) => return Some(Problem::unreadable(&error)),
    };
    problem::find(&library, &mut scope, &|subject| words.contains(&subject)).into_iter().next()
}

fn report(file: &Path, scope: &mut Scope) -> Report {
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
    let problems = problem::find(&library, scope, &|_| true);
    let need = |name: &String| Need {
        name: name.clone(),
        path: scope.find(name, &[&library]).map(|found| found.path.to_string_lossy().into()),
    };
    Report {
        file: file_name,
        machine: library.machine_name(),
        modules: library.modules(),
        needs: library.needed.iter().map(need).collect(),
        versions: problem::newest_versions(&library),
        gpu_architectures: gpu::architectures(file),
        problems,
    }
}
