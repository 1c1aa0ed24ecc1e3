//! A link: its key, its command, and the facts of its result.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{
    Doubt, Fact, FileId, KeyBuilder, Location, Moment, Recorder, Roots, Stamp, State, find_program,
};

use crate::anchored::Anchored;
use crate::compiler::starts_with_magic;
use crate::linker::Linker;
use crate::listing::Listing;
use crate::{Compiler, Env, Error, Family, Platform, Ran, Toolbox, dialect, flags, words};

#[derive(Clone, Debug)]
pub struct Linking {
    compiler: Compiler,
    flags: Anchored,
    product_name: String,
}

/// What can be found out about a link before its objects exist.
pub struct Prepared {
    started: Moment,
    linker: Option<Linker>,
}

impl Prepared {
    pub fn knows_linker(&self) -> bool {
        self.linker.is_some()
    }
}

impl Linking {
    pub fn new(
        compiler: &Compiler,
        flags: Vec<OsString>,
        product_name: String,
        workdir: &Path,
        env: &Env,
    ) -> Self {
        let flags = Anchored::new(dialect::adopt(compiler.kind(), flags), workdir, env);
        Self { compiler: compiler.clone(), flags, product_name }
    }

    /// The same link by mold or lld, if one is installed and nothing asks for another linker.
    pub fn with_fast_linker(&self) -> Option<Self> {
        let kind = self.compiler.kind();
        let is_plain = |flag: &OsString| {
            ["-shared", "-l", "-Wl,-rpath,"].iter().any(|it| words::starts_with(flag, it))
        };
        let knows = |name: &&str| {
            kind.family == Family::Clang
                || kind.family == Family::Gcc
                    && kind.version.0 >= if *name == "mold" { 12 } else { 9 }
        };
        let is_installed = |name: &&str| {
            find_program(&self.roots().programs, format!("ld.{name}").as_ref()).is_some()
        };
        let name = ["mold", "lld"].into_iter().filter(knows).find(is_installed)?;
        let mut fast = self.clone();
        fast.flags.push(format!("-fuse-ld={name}").into());
        (kind.platform == Platform::Linux && self.literal_flags().all(is_plain)).then_some(fast)
    }

    /// Covers the command, but not the objects.
    pub fn key(&self, env: &Env) -> KeyBuilder {
        let key =
            self.flags.key(self.compiler.key("link", env)).text("product", &self.product_name);
        flags::key_processor(key, self.literal_flags())
    }

    pub fn roots(&self) -> &Roots {
        &self.flags.roots
    }

    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    pub fn product_name(&self) -> &str {
        &self.product_name
    }

    /// The command as a person would type it, without the flags that serve the cache.
    pub fn plain_command(&self, objects: &[PathBuf]) -> Vec<OsString> {
        let program = Linker::program(&self.compiler, self.roots());
        self.command(&program, objects, self.product_name.as_ref(), &[])
    }

    fn command(
        &self,
        program: &[OsString],
        objects: &[PathBuf],
        product: &Path,
        system_folders: &[PathBuf],
    ) -> Vec<OsString> {
        let kind = self.compiler.kind();
        let objects: Vec<_> = objects.iter().map(OsString::from).collect();
        let flags = dialect::for_link(kind, self.flags.render(self.roots()), system_folders);
        let tail = match kind.has_msvc_flags() {
            true => vec!["/nologo".into(), words::joined("/OUT:", product)],
            false => vec!["-o".into(), product.into()],
        };
        [program, &self.compiler.own_flags, &objects, &flags, &tail].concat()
    }

    fn literal_flags(&self) -> impl Iterator<Item = &OsString> {
        self.compiler.other_options().chain(self.flags.texts())
    }

    pub fn prepare(&self, toolbox: &Toolbox, scratch: &Path) -> Result<Prepared, Error> {
        let started = Moment::mark();
        let runner = toolbox.runner_for(&self.compiler, &self.roots().workdir, scratch);
        let (program, object) =
            (Linker::program(&self.compiler, self.roots()), scratch.join("probe.o"));
        fs_err::write(&object, "")?;
        let command = self.command(&program, &[object], &scratch.join(&self.product_name), &[]);
        let ask = || Linker::probe(&self.compiler, &runner, &command, program.len());
        Ok(Prepared {
            started,
            linker: toolbox.recall_or_ask("link", (&self.compiler, &runner, &command), ask)?,
        })
    }

    pub fn run(
        &self,
        toolbox: &Toolbox,
        &Prepared { started, ref linker }: &Prepared,
        scratch: &Path,
        objects: &[PathBuf],
    ) -> Result<Ran, Error> {
        let runner = toolbox.runner_for(&self.compiler, &self.roots().workdir, scratch);
        let (product, program) =
            (scratch.join(&self.product_name), Linker::program(&self.compiler, self.roots()));
        let system_folders = linker.as_ref().map_or(&[][..], |linker| &linker.other_folders);
        let plain = self.command(&program, objects, &product, system_folders);
        let make = |listing: Option<Listing>| -> Result<Ran, Error> {
            let mut flags = listing.map(|it| it.prepare(scratch)).transpose()?.unwrap_or_default();
            if self.compiler.kind().has_msvc_abi && !self.compiler.kind().has_msvc_flags() {
                flags = flags.iter().map(|flag| words::joined("-Wl,", flag)).collect();
            }
            let argv = [&plain[..], &flags].concat();
            let mut outcome = toolbox.make(&self.compiler, &runner, (&argv, program.len()), &[])?;
            let listed =
                listing.and_then(|it| it.take(scratch, runner.workdir, &mut outcome.output));
            let facts = match linker.as_ref().zip(listed).filter(|_| product.exists()) {
                Some((linker, mut read)) => {
                    if listing == Some(Listing::ZigCommand) {
                        read.extend(self.named_libraries(linker));
                    }
                    // The objects are in the key. Files in the scratch folder are made from them, for LTO.
                    let objects: HashSet<_> =
                        objects.iter().filter_map(|object| identity(object).ok()).collect();
                    let is_object =
                        |path: &Path| identity(path).is_ok_and(|id| objects.contains(&id));
                    read.retain(|path| !path.starts_with(scratch) && !is_object(path));
                    self.record(toolbox, linker, read, started)
                }
                None => Err(Doubt::new("the linker does not say what it reads".into())),
            };
            Ok(Ran { argv, outcome, product: product.clone(), facts, files_read: Vec::new() })
        };
        let ran = make(linker.as_ref().map(|linker| linker.listing))?;
        if !ran.succeeded() && ran.outcome.output.contains_str("--dependency-file") {
            // Errors are hard to pick out of a trace, so a failure is repeated without it.
            let traced = make(Some(Listing::LinkerTrace))?;
            return if traced.succeeded() { Ok(traced) } else { make(None) };
        }
        Ok(ran)
    }

    /// All that the `-l` flags could mean. That includes scripts, which zig does not pass on.
    fn named_libraries(&self, linker: &Linker) -> Vec<PathBuf> {
        let names = self.literal_flags().filter_map(|flag| flag.to_str()?.strip_prefix("-l"));
        let names = names.flat_map(|name| library_names(name, self.compiler.kind().platform));
        let paths =
            names.flat_map(|name| linker.folders.iter().map(move |folder| folder.join(&name)));
        paths.filter(|path| path.is_file()).collect()
    }

    fn record(
        &self,
        toolbox: &Toolbox,
        linker: &Linker,
        read: Vec<PathBuf>,
        started: Moment,
    ) -> Result<BTreeSet<Fact>, Doubt> {
        let _span = toolbox.env.span("record inputs");
        self.compiler.check_unchanged(toolbox.env, toolbox.files)?;
        if linker.also_compiles {
            return Err(Doubt::new(
                "the link also compiles code, such as a source among its flags".into(),
            ));
        }
        let roots = self.roots();
        let mut recorder = Recorder::new(toolbox.files, roots, started);
        linker.parts.record(&mut recorder, &|path| Location::literal(path))?;
        linker.parts.record_rivals(&mut recorder, &flags::tool_prefixes(self.literal_flags()))?;
        self.compiler.record_named_files(&mut recorder, self.flags.texts())?;
        let mut named = HashSet::new();
        for file in self.flags.files() {
            recorder.content(file.clone())?;
            named.insert(identity(&roots.path(file))?);
        }
        let locate = |folders: &[PathBuf]| {
            folders.iter().map(|it| self.flags.searched(it, roots)).collect::<Vec<_>>()
        };
        // The driver does not see into a file that it passes on to the linker.
        let indirect = library_folders(&self.compiler.indirect.words);
        let (folders, other_folders) =
            (locate(&linker.folders), locate(&[&indirect[..], &linker.other_folders].concat()));
        for location in read.into_iter().map(Location::literal).collect::<BTreeSet<_>>() {
            let path = roots.path(&location);
            if starts_with_magic(&path, b"!<thin>") {
                return Err(Doubt::new(format!(
                    "`{}` is a thin archive, whose members cannot be tracked",
                    path.display()
                )));
            }
            let id = identity(&path)?;
            let names = rivals(&path, self.compiler.kind().platform);
            let mut search = |folder| record_search(&mut recorder, folder, &names, id);
            let mut was_found = false;
            for folder in &folders {
                was_found = was_found || search(folder)?;
            }
            for folder in &other_folders {
                search(folder)?;
            }
            if !was_found && !named.contains(&id) {
                recorder.content(location)?;
            }
        }
        recorder.finish()
    }
}

fn identity(path: &Path) -> Result<FileId, Doubt> {
    Ok(Stamp::at(path)?.id)
}

/// The files that `-lNAME` can mean, as what stands before and after the name.
fn library_patterns(platform: Platform) -> &'static [(&'static str, &'static str)] {
    match platform {
        Platform::Linux => &[("lib", ".so"), ("lib", ".a")],
        Platform::MacOs => &[("lib", ".tbd"), ("lib", ".dylib"), ("lib", ".so"), ("lib", ".a")],
        Platform::Windows => &[
            ("lib", ".dll.a"),
            ("", ".dll.a"),
            ("lib", ".a"),
            ("lib", ".lib"),
            ("", ".lib"),
            ("lib", ".dll"),
            ("", ".dll"),
            ("", ".def"),
        ],
    }
}

fn library_names(name: &str, platform: Platform) -> impl Iterator<Item = PathBuf> {
    library_patterns(platform)
        .iter()
        .map(move |(before, after)| format!("{before}{name}{after}").into())
}

/// The names that the linker may have tried in order to find `file`.
fn rivals(file: &Path, platform: Platform) -> Vec<PathBuf> {
    let own = file.file_name().unwrap_or_default();
    let bare =
        |(before, after): &(&str, &str)| own.to_str()?.strip_prefix(before)?.strip_suffix(after);
    let names = library_patterns(platform)
        .iter()
        .filter_map(bare)
        .flat_map(|name| library_names(name, platform));
    names.chain([own.into()]).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Records what `folder` offers in place of the file that was read, and tells whether it is that file.
fn record_search(
    recorder: &mut Recorder,
    folder: &Location,
    names: &[PathBuf],
    id: FileId,
) -> Result<bool, Doubt> {
    let mut is_here = false;
    for name in names {
        match recorder.find(folder, name) {
            Some(found) if found.stamp.id == id => {
                recorder.content(found.location)?;
                is_here = true;
            }
            Some(found) => recorder.observed(found, State::Present)?,
            None => {}
        }
    }
    Ok(is_here)
}

/// The folders that `-L` flags name, in order.
pub fn library_folders(flags: &[OsString]) -> Vec<PathBuf> {
    let previous = std::iter::once(OsStr::new("")).chain(flags.iter().map(OsString::as_os_str));
    let folders = previous.zip(flags).filter_map(|(previous, flag)| {
        if previous == "-L" || previous == "--library-path" {
            return Some(flag.as_os_str());
        }
        words::strip(flag, "-L")
            .or(words::strip(flag, "--library-path="))
            .filter(|folder| !folder.is_empty())
    });
    folders.map(PathBuf::from).collect()
}
