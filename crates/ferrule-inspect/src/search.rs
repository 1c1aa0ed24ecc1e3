//! Finds libraries as the dynamic loader would, in this process.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::Surroundings;
use crate::elf::{Library, is_torch_library};
use crate::requirement::is_named_after;

/// What `import torch` loads.
const TORCH_LIBRARIES: &[&str] = &["libtorch_global_deps.so", "libtorch_python.so"];
const INCLUDE_DEPTH: usize = 4;

/// A library with all that it needs, directly or not.
#[derive(Default)]
pub(crate) struct Closure {
    /// The libraries that were found, each with the name that it was requested by.
    pub found: Vec<(String, Rc<Library>)>,
    /// The names that were not found, each with the path of the library that needs it.
    pub missing: Vec<(String, PathBuf)>,
}

pub(crate) struct Resolver<'a> {
    pub surroundings: &'a Surroundings,
    /// Where a wheel is unpacked, and its folders that hold libraries.
    pub wheel: Option<(PathBuf, Vec<PathBuf>)>,
    /// The packages that will be installed with that wheel.
    pub pending: &'a [String],
    /// The libraries that are already loaded, by name. The loader uses these without searching.
    loaded: HashMap<String, PathBuf>,
    system_folders: Vec<PathBuf>,
    read: HashMap<PathBuf, Option<Rc<Library>>>,
}

impl<'a> Resolver<'a> {
    pub fn new(surroundings: &'a Surroundings) -> Self {
        let mut system_folders = configured_folders(Path::new("/etc/ld.so.conf"), INCLUDE_DEPTH);
        system_folders.extend(["/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(PathBuf::from));
        Self {
            surroundings,
            wheel: None,
            pending: &[],
            loaded: mapped_libraries(),
            system_folders,
            read: HashMap::new(),
        }
    }

    pub fn interpreter(&mut self) -> Option<Rc<Library>> {
        self.open(&std::env::current_exe().ok()?)
    }

    /// The libraries whose symbols every extension sees: Python's, and for torch's users, torch's.
    pub fn globals(&mut self, with_torch: bool) -> Vec<Rc<Library>> {
        let mut globals = Vec::new();
        let mut add = |resolver: &mut Self, library: Rc<Library>, is_global: bool| {
            let closure = resolver.closure(&library).found;
            for (name, found) in closure.into_iter().chain([(library.file_name(), library)]) {
                resolver.loaded.entry(name).or_insert_with(|| found.path.clone());
                globals.extend(is_global.then_some(found));
            }
        };
        if let Some(interpreter) = self.interpreter() {
            add(self, interpreter, true);
        }
        for torch in self.surroundings.framework.iter().filter(|_| with_torch) {
            for name in TORCH_LIBRARIES {
                if let Some(library) = self.open(&torch.join("lib").join(name)) {
                    add(self, library, name.contains("global"));
                }
            }
        }
        globals
    }

    pub fn closure(&mut self, root: &Library) -> Closure {
        let (mut closure, mut seen) = (Closure::default(), HashSet::new());
        let mut routes = VecDeque::from([Vec::<Rc<Library>>::new()]);
        while let Some(route) = routes.pop_front() {
            let dependents: Vec<_> = route.iter().rev().map(Rc::as_ref).chain([root]).collect();
            for name in dependents[0].needed.iter().filter(|name| seen.insert(name.to_string())) {
                match self.find(name, &dependents) {
                    Some(found) => {
                        routes.push_back([&route[..], std::slice::from_ref(&found)].concat());
                        closure.found.push((name.clone(), found));
                    }
                    None => closure.missing.push((name.clone(), dependents[0].path.clone())),
                }
            }
        }
        closure
    }

    /// Finds the library `name`. `dependents` are the library that needs it, then the one that
    /// needed that, and so on.
    pub fn find(&mut self, name: &str, dependents: &[&Library]) -> Option<Rc<Library>> {
        if name.contains('/') {
            return self.open(Path::new(name));
        }
        let dependent = dependents.first()?;
        let inherited = dependents.iter().filter(|_| dependent.runpath.is_empty());
        let folders = inherited
            .flat_map(|library| self.expand(&library.rpath, library))
            .chain(self.surroundings.library_path.iter().cloned())
            .chain(self.expand(&dependent.runpath, dependent))
            .chain(self.system_folders.iter().cloned())
            // A package's Python often loads its own libraries first.
            .chain(self.wheel.iter().flat_map(|(_, folders)| folders.clone()));
        let loaded = self.loaded.get(name).cloned();
        let paths: Vec<_> = loaded.into_iter().chain(folders.map(|it| it.join(name))).collect();
        paths.iter().filter_map(|path| self.open(path)).find(|it| it.machine == dependent.machine)
    }

    /// Whether a pending package is likely to bring the missing library `name`. Either its name says
    /// so, or the run path of one of the `dependents` leads into a package that is not installed.
    pub fn is_pending(&self, name: &str, dependents: &[&Library]) -> bool {
        let awaits_nvidia =
            self.pending.iter().any(|it| it.contains("nvidia") || it.contains("cuda"));
        // Ignore run paths into torch's and NVIDIA's wheels. Most extensions have them, and under
        // conda those folders never exist.
        let is_informative = |folder: &&String| {
            folder.contains("ORIGIN")
                && !folder.contains("torch/lib")
                && (awaits_nvidia || !folder.contains("nvidia/"))
        };
        let leads_to_absent_package = |dependent: &&Library| {
            let folders = dependent.rpath.iter().chain(&dependent.runpath);
            folders.filter(is_informative).any(|folder| {
                !self.expand(std::slice::from_ref(folder), dependent).iter().any(|it| it.is_dir())
            })
        };
        !self.pending.is_empty()
            && !is_torch_library(name)
            && (self.pending.iter().any(|package| is_named_after(package, name))
                || dependents.iter().any(leads_to_absent_package))
    }

    fn expand(&self, folders: &[String], library: &Library) -> Vec<PathBuf> {
        let origin = library.path.parent().unwrap_or(&library.path);
        // Once installed, a wheel's libraries can reach other packages.
        let installed = self.wheel.as_ref().zip(self.surroundings.site_packages.as_ref());
        let installed = installed
            .and_then(|((unpacked, _), site)| Some(site.join(origin.strip_prefix(unpacked).ok()?)));
        let expand = |folder: &String| {
            let Some(rest) = folder.strip_prefix("$ORIGIN").or(folder.strip_prefix("${ORIGIN}"))
            else {
                return vec![folder.into()];
            };
            let rest = Path::new(rest.trim_start_matches('/'));
            let elsewhere = installed.iter().map(|origin| {
                let climbs = rest.iter().take_while(|part| *part == "..").count();
                let base = origin.ancestors().nth(climbs).unwrap_or(origin);
                base.join(rest.iter().skip(climbs).collect::<PathBuf>())
            });
            elsewhere.chain([origin.join(rest)]).rev().collect()
        };
        folders.iter().flat_map(expand).collect()
    }

    fn open(&mut self, path: &Path) -> Option<Rc<Library>> {
        self.read
            .entry(path.into())
            .or_insert_with(|| Library::read(path).ok().map(Rc::new))
            .clone()
    }
}

/// The libraries loaded in this process, under each name that may be used to request them:
/// `libz.so.1` for `libz.so.1.2.13`.
fn mapped_libraries() -> HashMap<String, PathBuf> {
    let maps =
        String::from_utf8_lossy(&fs_err::read("/proc/self/maps").unwrap_or_default()).into_owned();
    let paths: HashSet<_> =
        maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).collect();
    let mut libraries = HashMap::new();
    for path in paths.into_iter().map(Path::new) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(version) = name.find(".so.").map(|start| start + ".so.".len()) else {
            libraries.insert(name.into(), path.into());
            continue;
        };
        for (end, _) in
            name.match_indices('.').filter(|(end, _)| *end > version).chain([(name.len(), "")])
        {
            libraries.insert(name[..end].into(), path.into());
        }
    }
    libraries
}

fn configured_folders(file: &Path, depth: usize) -> Vec<PathBuf> {
    let text = fs_err::read_to_string(file).unwrap_or_default();
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let folders = lines.flat_map(|line| match line.strip_prefix("include ") {
        Some(pattern) if depth > 0 => {
            let files = matching(&file.with_file_name(pattern.trim()));
            files.iter().flat_map(|file| configured_folders(file, depth - 1)).collect()
        }
        _ => Vec::from_iter(line.starts_with('/').then(|| line.into())),
    });
    folders.collect()
}

/// Expands a glob from `ld.so.conf`. Only the form that distributions use is supported:
/// `FOLDER/*SUFFIX`.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    let Some(suffix) = name.strip_prefix('*') else { return vec![pattern.into()] };
    let entries = fs_err::read_dir(pattern.with_file_name("")).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.retain(|file| file.to_string_lossy().ends_with(suffix));
    files.sort();
    files
}
