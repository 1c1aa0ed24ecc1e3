//! Reads libraries and wheels without loading them, and says why one would not load.

mod elf;
pub mod gpu;
mod operators;
mod problem;
mod report;
mod requirement;
mod search;
mod surroundings;
mod symbol;
mod wheel;

use std::io::{self, Read};
use std::path::Path;

use crate::elf::Library;
use crate::report::report;
use crate::search::Resolver;

pub use operators::Registrations;
pub use problem::{Problem, ProblemKind};
pub use report::{Need, Report};
pub use surroundings::Surroundings;
pub use wheel::inspect_wheel;

/// A report on a library, or on each library in a wheel. It lists the kernels of those that have at
/// most `kernels_up_to` bytes.
pub fn inspect(
    file: &Path,
    surroundings: &Surroundings,
    kernels_up_to: u64,
) -> io::Result<Vec<Report>> {
    let mut magic = Vec::new();
    ferrule_cache::open_regular(file)?.take(4).read_to_end(&mut magic)?;
    match magic.as_slice() {
        [b'P', b'K', ..] => inspect_wheel(file, surroundings, &[], kernels_up_to),
        b"\x7fELF" => Ok(vec![report(file, &mut Resolver::new(surroundings), kernels_up_to)]),
        _ => Err(io::Error::other(format!(
            "`{}` is neither an ELF library nor a wheel",
            file.display()
        ))),
    }
}

/// A library's `SONAME`, and the names of the libraries that it needs.
pub fn names(file: &Path) -> io::Result<(Option<String>, Vec<String>)> {
    Library::read(file).map(|library| (library.soname, library.needed))
}

/// Finds the cause of `complaint`, the error that the dynamic loader gave for `file`.
pub fn explain(file: &Path, complaint: &str, surroundings: &Surroundings) -> Option<Problem> {
    let mut resolver = Resolver::new(surroundings);
    // The symbol may be wanted by a library that this one needs.
    let owner = complaint.split_once(": undefined symbol").map(|(owner, _)| Path::new(owner));
    let owner = owner.filter(|owner| owner.is_file()).unwrap_or(file);
    let words: Vec<_> = complaint.split([' ', ',', ':', '`', '\'']).collect();
    let library = match Library::read(owner) {
        Ok(library) => library,
        Err(error) => return Some(Problem::unreadable(&error)),
    };
    problem::find(&library, &mut resolver, &|subject| words.contains(&subject)).into_iter().next()
}
