//! A link: its key, its command, and the facts of its result.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{
    Fact, FileId, KeyBuilder, Location, Moment, Recorder, Roots, Stamp, State, Uncacheable,
};
use ferrule_sys::{Env, Error, Platform, argv, find_program, starts_with_magic};

use crate::args::anchored::Anchored;
use crate::args::flags;
use crate::compiler::Compiler;
use crate::deps::dep_format::DepFormat;
use crate::installation;
use crate::probe::linker::Linker;
use crate::probe::question::Question;
use crate::step::ran::{Ran, Symptom};
use crate::step::toolbox::Toolbox;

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
        let flags = Anchored::new(compiler.driver().normalise_flags(flags), workdir, env)
            .for_compiler_in(compiler.home());
        Self { compiler: compiler.clone(), flags, product_name }
    }

    /// The faster linkers that the compiler can use, the fastest first.
    pub fn fast_linkers(&self) -> &'static [&'static str] {
        let kind = self.compiler.kind();
        if kind.platform == Platform::Linux {
            self.compiler.driver().fast_linkers(kind)
        } else {
            &[]
        }
    }

    /// The first flag whose meaning may differ between linkers.
    pub fn flag_that_depends_on_linker(&self) -> Option<&OsString> {
        self.literal_flags().find(|flag| {
            !["-shared", "-l", "-Wl,-rpath,"].iter().any(|it| argv::starts_with(flag, it))
        })
    }

    /// A copy of this link that uses the linker `name`, if that is installed.
    pub fn with_linker(&self, name: &str) -> Option<Self> {
        find_program(&self.roots().programs, format!("ld.{name}").as_ref())?;
        let mut changed = self.clone();
        changed.flags.push(format!("-fuse-ld={name}").into());
        Some(changed)
    }

    fn program(&self) -> Vec<OsString> {
        self.compiler.driver().linker_program(self.compiler.words(), &self.roots().programs)
    }

    /// The key, which covers the command but not the objects.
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
        let program = self.program();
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
        let flags = self.compiler.driver().link_flags(
            kind,
            self.flags.render(self.roots()),
            system_folders,
        );
        let tail = self.compiler.driver().link_tail(product);
        [program, &self.compiler.own_flags, &objects, &flags, &tail].concat()
    }

    fn literal_flags(&self) -> impl Iterator<Item = &OsString> {
        self.compiler.other_options().chain(self.flags.texts())
    }

    pub fn prepare(&self, toolbox: &Toolbox, scratch: &Path) -> Result<Prepared, Error> {
        let started = Moment::mark();
        let runner = toolbox.runner_for(&self.compiler, &self.roots().workdir, scratch);
        let (program, object) = (self.program(), scratch.join("probe.o"));
        fs_err::write(&object, "")?;
        let command = self.command(&program, &[object], &scratch.join(&self.product_name), &[]);
        let question = &Question {
            runner: &runner,
            compiler: self.compiler.words(),
            command: &command,
            program_words: program.len(),
        };
        let ask = || self.compiler.driver().probe_linker(self.compiler.kind(), question);
        Ok(Prepared {
            started,
            linker: toolbox.cached_probe("link", &self.compiler, question, ask)?,
        })
    }

    /// `earlier` are the symptoms of this step's earlier runs, which this run avoids.
    pub fn run(
        &self,
        toolbox: &Toolbox,
        &Prepared { started, ref linker }: &Prepared,
        scratch: &Path,
        objects: &[PathBuf],
        earlier: &[Symptom],
    ) -> Result<Ran, Error> {
        let runner = toolbox.runner_for(&self.compiler, &self.roots().workdir, scratch);
        let (product, program) = (scratch.join(&self.product_name), self.program());
        let system_folders = linker.as_ref().map_or(&[][..], |linker| &linker.other_folders);
        let plain = self.command(&program, objects, &product, system_folders);
        let dep_format = match linker {
            _ if earlier.contains(&Symptom::TracedLinkFailed) => None,
            _ if earlier.contains(&Symptom::NoLinkerDepfile) => Some(DepFormat::LinkerTrace),
            linker => linker.as_ref().map(|linker| linker.dep_format),
        };
        let mut flags = dep_format.map(|it| it.prepare(scratch)).transpose()?.unwrap_or_default();
        if self.compiler.kind().has_msvc_abi && !self.compiler.features().has_msvc_flags {
            flags = flags.iter().map(|flag| argv::joined("-Wl,", flag)).collect();
        }
        let argv = [&plain[..], &flags].concat();
        let mut outcome = toolbox.make(&self.compiler, &runner, (&argv, program.len()), &[])?;
        let listed =
            dep_format.and_then(|it| it.take(scratch, runner.workdir, &mut outcome.output));
        let facts = match linker.as_ref().zip(listed).filter(|_| product.exists()) {
            Some((linker, mut read)) => {
                if dep_format == Some(DepFormat::ZigCommand) {
                    read.extend(self.named_libraries(linker));
                }
                // Skip the objects, which are in the key, and LTO's files in the scratch folder,
                // which are made from them.
                let objects: HashSet<_> =
                    objects.iter().filter_map(|object| identity(object).ok()).collect();
                let is_object = |path: &Path| identity(path).is_ok_and(|id| objects.contains(&id));
                read.retain(|path| !path.starts_with(scratch) && !is_object(path));
                self.record(toolbox, linker, (read, &product), started)
            }
            None => Err(Uncacheable::new("the linker does not say what it reads".into())),
        };
        let own_symptom = match dep_format {
            Some(DepFormat::LinkerTrace) => Some(Symptom::TracedLinkFailed),
            Some(_) if outcome.output.contains_str("--dependency-file") => {
                Some(Symptom::NoLinkerDepfile)
            }
            _ => None,
        };
        Ok(Ran { own_symptom, ..Ran::new(argv, outcome, product, facts) })
    }

    /// Every file that the `-l` flags could mean. That includes linker scripts, which zig does not
    /// pass on to its linker.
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
        (read, product): (Vec<PathBuf>, &Path),
        started: Moment,
    ) -> Result<BTreeSet<Fact>, Uncacheable> {
        let _span = toolbox.env.span("record inputs");
        self.compiler.check_unchanged(toolbox.env, toolbox.files)?;
        if linker.also_compiles {
            return Err(Uncacheable::new(
                "the link also compiles code, such as a source among its flags".into(),
            ));
        }
        if flags::pieces(self.literal_flags()).any(|it| it == b"-Map" || it == b"--Map") {
            return Err(Uncacheable::new("`-Map` asks for a file that only a link makes".into()));
        }
        let roots = self.roots();
        let mut recorder = Recorder::new(toolbox.files, roots, started);
        let flags = Vec::from_iter(self.literal_flags().cloned());
        installation::pin_if_named(&mut recorder, &flags, product, toolbox.env)?;
        linker.parts.record(&mut recorder, &|path| roots.of_compilers(path))?;
        linker
            .parts
            .record_overrides(&mut recorder, &flags::tool_prefixes(self.literal_flags()))?;
        self.compiler.record_named_files(&mut recorder, self.flags.texts())?;
        let mut named = HashSet::new();
        for file in self.flags.files() {
            recorder.content(file.clone())?;
            named.insert(identity(&roots.path(file))?);
        }
        let locate = |folders: &[PathBuf]| {
            folders.iter().map(|it| self.flags.searched(it, roots)).collect::<Vec<_>>()
        };
        // Add the `-L` folders from files of options, which the driver passes on without reading.
        let indirect = flags::library_folders(&self.compiler.indirect.words);
        let (folders, other_folders) =
            (locate(&linker.folders), locate(&[&indirect[..], &linker.other_folders].concat()));
        for location in read.into_iter().map(Location::literal).collect::<BTreeSet<_>>() {
            let path = roots.path(&location);
            if starts_with_magic(&path, b"!<thin>") {
                return Err(Uncacheable::new(format!(
                    "`{}` is a thin archive, whose members cannot be tracked",
                    path.display()
                )));
            }
            let id = identity(&path)?;
            let names = candidate_names(&path, self.compiler.kind().platform);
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

fn identity(path: &Path) -> Result<FileId, Uncacheable> {
    Ok(Stamp::at(path)?.id)
}

/// The files that `-lNAME` can mean, as a prefix and a suffix for the name.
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
fn candidate_names(file: &Path, platform: Platform) -> Vec<PathBuf> {
    let own = file.file_name().unwrap_or_default();
    let bare =
        |(before, after): &(&str, &str)| own.to_str()?.strip_prefix(before)?.strip_suffix(after);
    let names = library_patterns(platform)
        .iter()
        .filter_map(bare)
        .flat_map(|name| library_names(name, platform));
    names.chain([own.into()]).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Records which of `names` exist in `folder`, and returns whether one is the file `id` that the
/// linker read.
fn record_search(
    recorder: &mut Recorder,
    folder: &Location,
    names: &[PathBuf],
    id: FileId,
) -> Result<bool, Uncacheable> {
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
