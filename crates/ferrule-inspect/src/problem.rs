//! What keeps a library from loading, and what to do about it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::Serialize;

use crate::elf::{Library, is_torch_library};
use crate::search::Resolver;
use crate::symbol;

/// How many undefined symbols are explained. A library built for another torch has hundreds, all
/// for one reason.
const SYMBOLS_EXPLAINED: usize = 10;
const DRIVER_LIBRARIES: &[&str] = &["libcuda.so.1", "libnvidia-ml.so.1"];

#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    pub kind: ProblemKind,
    pub message: String,
    pub hint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    Unreadable,
    WrongPlatform,
    MissingLibrary,
    MissingVersion,
    UndefinedSymbol,
}

impl Problem {
    pub(crate) fn unreadable(error: &io::Error) -> Self {
        Self {
            kind: ProblemKind::Unreadable,
            message: format!("the file cannot be loaded: {error}"),
            hint: "build or download it again".into(),
        }
    }
}

/// Finds what would keep `library` from loading. Only the symbols, versions and library names for
/// which `matters` is true are looked into.
pub(crate) fn find(
    library: &Library,
    resolver: &mut Resolver,
    matters: &dyn Fn(&str) -> bool,
) -> Vec<Problem> {
    if let Some(problem) = wrong_platform(library, resolver) {
        return vec![problem];
    }
    let globals = resolver.globals(library.uses_torch());
    let closure = resolver.closure(library);
    let is_assumed =
        |name: &str| resolver.surroundings.assumes_driver && DRIVER_LIBRARIES.contains(&name);
    let lacks_driver = closure.missing.iter().any(|(name, _)| is_assumed(name));
    let matters = |name: &str| {
        matters(name) && !is_assumed(name) && !(lacks_driver && is_driver_function(name))
    };
    let needed = || closure.found.iter().map(|(_, found)| found.as_ref());
    let dependents: Vec<_> = std::iter::once(library).chain(needed()).collect();
    let (pending, missing): (Vec<_>, Vec<_>) =
        closure.missing.iter().filter(|(name, _)| matters(name)).partition(|(name, dependent)| {
            let direct = dependents.iter().find(|it| it.path == *dependent).unwrap_or(&library);
            resolver.is_pending(name, &[direct, library])
        });
    let mut problems: Vec<_> =
        missing.iter().map(|(name, dependent)| missing_library(name, dependent)).collect();

    for dependent in dependents {
        for (name, provider) in &closure.found {
            let wanted = dependent.wanted_versions.iter().filter(|(from, _)| from == name);
            let lacking = wanted.map(|(_, version)| version.as_str()).filter(|version| {
                !provider.versions.is_empty()
                    && !provider.versions.contains(*version)
                    && matters(version)
            });
            problems.extend(
                newest(lacking).into_iter().map(|it| missing_version(it, dependent, provider)),
            );
        }
    }
    // Stop here if a library or a version is missing, since that would explain any undefined
    // symbols.
    if !problems.is_empty() {
        return problems;
    }
    let providers: Vec<_> = needed().chain(globals.iter().map(AsRef::as_ref)).collect();
    let is_undefined =
        |name: &&String| matters(name) && !providers.iter().any(|it| it.exports.contains(*name));
    let mut undefined: Vec<_> = library.imports.iter().filter(is_undefined).collect();
    // A pending library may define any symbol but torch's and Python's.
    undefined.retain(|name| pending.is_empty() || symbol::is_of_torch_or_python(name));
    let problem = |message, hint| Problem { kind: ProblemKind::UndefinedSymbol, message, hint };
    for name in undefined.iter().take(SYMBOLS_EXPLAINED) {
        let message = format!("undefined symbol: {}", symbol::spell_out(name));
        problems.push(problem(message, symbol::likely_cause(name, library, &providers)));
    }
    if undefined.len() > SYMBOLS_EXPLAINED {
        let message = format!("{} more undefined symbols", undefined.len() - SYMBOLS_EXPLAINED);
        problems.push(problem(message, "they are likely to have the same cause".into()));
    }
    problems
}

/// Whether a symbol belongs to NVIDIA's driver, as `cuInit` and `nvmlInit` do, but not
/// `cudaMalloc`.
fn is_driver_function(name: &str) -> bool {
    ["cu", "nvml"].iter().any(|start| {
        name.strip_prefix(start).is_some_and(|rest| rest.starts_with(char::is_uppercase))
    })
}

fn wrong_platform(library: &Library, resolver: &mut Resolver) -> Option<Problem> {
    let problem = |message| Problem {
        kind: ProblemKind::WrongPlatform,
        message,
        hint: "install a build for this machine and Python, or build it here".into(),
    };
    if let Some(python) = resolver.interpreter().filter(|python| python.machine != library.machine)
    {
        let (theirs, ours) = (library.machine_name(), python.machine_name());
        return Some(problem(format!("it is for {theirs}, but this Python is for {ours}")));
    }
    let (name, ours) = (library.file_name(), &resolver.surroundings.python_tag);
    let theirs = name.split_once(".cpython-")?.1.split(['-', '.']).next()?;
    (theirs != ours)
        .then(|| problem(format!("it is for cpython-{theirs}, but this is cpython-{ours}")))
}

fn missing_library(name: &str, dependent: &Path) -> Problem {
    let hint = match name {
        _ if DRIVER_LIBRARIES.contains(&name) => {
            "that is NVIDIA's driver: install it, or give this container a GPU"
        }
        _ if is_torch_library(name) && (name.contains("cuda") || name.contains("hip")) => {
            "install a torch that was built for this kind of GPU"
        }
        _ if is_torch_library(name) => "install torch in this Python, and import it first",
        _ if ["libcu", "libnv"].iter().any(|start| name.starts_with(start)) => {
            "it was built for a CUDA version that is not here: install that one, or build it again"
        }
        _ => {
            "add -Wl,-rpath,DIR to the linker flags, or DIR to LD_LIBRARY_PATH, where DIR holds that library"
        }
    };
    Problem {
        kind: ProblemKind::MissingLibrary,
        message: format!("`{}` needs {name}, which cannot be found", dependent.display()),
        hint: hint.into(),
    }
}

fn missing_version(version: &str, dependent: &Library, provider: &Library) -> Problem {
    let family = split(version).0;
    let own = provider.versions.iter().map(String::as_str).filter(|it| split(it).0 == family);
    let has =
        newest(own).first().map_or("does not have it".into(), |it| format!("goes up to {it}"));
    let is_from_conda = provider.path.ancestors().any(|folder| folder.join("conda-meta").is_dir());
    let hint = match family {
        "GLIBC" => {
            "it was built on a newer Linux, and glibc cannot be upgraded alone: build it on this system or an older one"
        }
        "GLIBCXX" | "CXXABI" if is_from_conda => {
            "conda's libstdc++ is older than the compiler's: run `conda install -c conda-forge libstdcxx-ng`, or set CXX to an older compiler"
        }
        "GLIBCXX" | "CXXABI" => {
            "this libstdc++ is older than the compiler's: start Python with the folder of `c++ -print-file-name=libstdc++.so.6` on LD_LIBRARY_PATH, or set CXX to an older compiler"
        }
        _ => "upgrade that library, or build against the installed one",
    };
    Problem {
        kind: ProblemKind::MissingVersion,
        message: format!(
            "`{}` needs version {version}, but `{}` {has}",
            dependent.path.display(),
            provider.path.canonicalize().as_ref().unwrap_or(&provider.path).display()
        ),
        hint: hint.into(),
    }
}

pub(crate) fn newest_versions(library: &Library) -> Vec<String> {
    let versions = library.wanted_versions.iter().map(|(_, version)| version.as_str());
    newest(versions).into_iter().map(String::from).collect()
}

/// The newest symbol version of each family, such as `GLIBC` or `CXXABI`.
fn newest<'a>(versions: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut sorted: Vec<_> = versions.collect();
    sorted.sort_by_key(|version| split(version));
    let by_family: BTreeMap<_, _> = sorted.into_iter().map(|it| (split(it).0, it)).collect();
    by_family.into_values().collect()
}

/// `GLIBC_2.34` gives `GLIBC` and 2, 34.
fn split(version: &str) -> (&str, Vec<u32>) {
    let numbered = version.rsplit_once('_').and_then(|(family, number)| {
        Some((family, number.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?))
    });
    numbered.unwrap_or((version, Vec::new()))
}
