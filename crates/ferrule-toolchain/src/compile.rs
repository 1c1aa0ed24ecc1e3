//! One source file's compile: its key, its command, and the facts of its result.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bstr::ByteSlice;
use ferrule_cache::{Doubt, KeyBuilder, Location, Moment, Roots};

use crate::anchored::{Anchored, key_location};
use crate::listing::Listing;
use crate::probe::Probe;
use crate::reading::Run;
use crate::{
    Compiler, Env, Error, Family, Kind, Language, Launcher, Outcome, Overlay, Ran, Runner,
    SpareJobs, Toolbox, beside, dialect, flags, nvcc, overlay, words,
};

#[derive(Clone, Debug)]
pub struct Compilation {
    pub(crate) compiler: Compiler,
    language: Language,
    pub(crate) flags: Anchored,
    pub(crate) source: Location,
    /// nvcc finds its parts and headers relative to its own folder.
    pub(crate) nvcc_folder: Option<Location>,
    /// The source may find files through `__FILE__`, so that must be its real path.
    pub(crate) names_own_path: bool,
    /// Its folders will be gone when it runs, so even debugging information goes without them.
    pub(crate) leaves_its_folders: bool,
}

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    Plain,
    /// Make a precompiled header of the source.
    Precompile,
    Using(&'a Precompiled),
}

/// Ways to the same object that are quicker, but may fail where the plain compile would not.
#[derive(Clone, Copy, Default)]
pub struct Shortcuts<'a> {
    pub overlay: Option<&'a Overlay>,
    /// Run nvcc's steps one by one.
    pub by_steps: bool,
    /// For those steps, and for the overlay's check.
    pub spare_jobs: Option<SpareJobs<'a>>,
    /// Where the headers are whose plain functions launch no kernel. It serves those steps.
    pub host_only_folders: &'a [PathBuf],
    pub launcher: Option<&'a Launcher>,
    /// A failure will be tried again plainly, so it may as well come early.
    pub is_trial: bool,
}

pub struct Precompiled {
    pub file: PathBuf,
    /// All that went into it. gcc does not list these again.
    pub headers: Vec<PathBuf>,
    /// The file that it was made from, which is no input of the sources that use it.
    pub prelude: PathBuf,
    /// From before the headers were checked.
    pub checked_from: Moment,
}

impl Compilation {
    pub fn new(
        compiler: &Compiler,
        language: Language,
        flags: Vec<OsString>,
        source: &Path,
        workdir: &Path,
        env: &Env,
    ) -> Self {
        // To Microsoft's compiler, `-MD` and `-MT` choose the runtime.
        let flags = match compiler.kind().has_msvc_flags() {
            true => dialect::adopt(compiler.kind(), flags),
            false => flags::without_dependency_flags(flags),
        };
        let mut flags = Anchored::new(flags, workdir, env);
        let nvcc_folder = compiler.is_nvcc().then(|| flags.add_file(compiler.program()).folder());
        let source = flags.add_file(source);
        Self {
            compiler: compiler.clone(),
            language,
            flags,
            source,
            nvcc_folder,
            names_own_path: false,
            leaves_its_folders: false,
        }
    }

    #[must_use]
    pub fn naming_own_path(self, names_own_path: bool) -> Self {
        Self { names_own_path, ..self }
    }

    #[must_use]
    pub fn leaving_its_folders(self, leaves_its_folders: bool) -> Self {
        Self { leaves_its_folders, ..self }
    }

    pub fn names_own_path(&self) -> bool {
        self.names_own_path
    }

    /// Covers the command, but none of the files that it names.
    pub fn key(&self, env: &Env) -> KeyBuilder {
        let key = self.flags.key(self.compiler.key("compile", env));
        let key = self.nvcc_folder.iter().fold(key_location(key, &self.source), key_location);
        let key = key.texts("word", self.leaves_its_folders.then_some("(for a wheel)"));
        flags::key_processor(key, &self.literal_flags())
    }

    pub fn roots(&self) -> &Roots {
        &self.flags.roots
    }

    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    pub fn language(&self) -> Language {
        self.language
    }

    pub fn source(&self) -> PathBuf {
        self.roots().path(&self.source)
    }

    /// As gcc's `-x` has it. The C++ driver also takes Objective-C, by the source's suffix.
    pub(crate) fn input_language(&self) -> &'static str {
        match self.source.path.extension().and_then(|suffix| suffix.to_str()) {
            Some("m") => "objective-c",
            Some("mm" | "M") => "objective-c++",
            _ => self.language.name(),
        }
    }

    /// Whether a precompiled header can stand in for the source's first line.
    pub fn can_use_precompiled(&self) -> bool {
        self.input_language() == "c++"
            && matches!(
                self.compiler.kind().family,
                Family::Gcc | Family::Clang | Family::AppleClang
            )
            && !flags::precedes_source(&self.literal_flags())
    }

    pub fn can_take_overlay(&self) -> bool {
        let kind = self.compiler.kind();
        matches!(kind.family, Family::Gcc | Family::Clang | Family::AppleClang | Family::Nvcc)
            && matches!(self.input_language(), "c++" | "cuda")
            && !kind.has_msvc_abi
    }

    /// Only the releases whose steps are known, with nothing in between.
    pub fn can_run_by_steps(&self) -> bool {
        let keeps_files = |flag: &OsString| {
            flags::saves_temps(flag)
                || ["-keep", "--keep", "-time", "--time"]
                    .iter()
                    .any(|it| words::starts_with(flag, it))
        };
        cfg!(target_os = "linux")
            && self.compiler.is_bare_nvcc()
            && matches!(self.compiler.kind().version.0, 12 | 13)
            && !self.literal_flags().iter().any(keeps_files)
    }

    /// Whether `text` is in one of its flags, or in an option from a file or a variable.
    pub fn mentions(&self, text: &str) -> bool {
        self.literal_flags().iter().any(|flag| flag.as_encoded_bytes().contains_str(text))
    }

    /// `None` if it has no such flag.
    pub fn with_flag_replaced(&self, old: &OsString, new: OsString) -> Option<Self> {
        let mut changed = self.clone();
        changed.flags.replace(old, new).then_some(changed)
    }

    /// The command as a person would type it, without the flags that serve the cache.
    pub fn plain_command(&self) -> Vec<OsString> {
        let tail = self.tail(self.roots(), self.product_name(Mode::Plain).as_ref(), Mode::Plain);
        [self.compiler.words(), &self.render_flags(self.roots()), &tail].concat()
    }

    pub fn run(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
        mode: Mode,
        shortcuts: Shortcuts,
    ) -> Result<Ran, Error> {
        let ran = self.run_once(toolbox, scratch, mode, shortcuts, false)?;
        // `#include __FILE__` may need the folders that were left out of that macro.
        let says = |text: &str| ran.outcome.output.contains_str(text);
        if !ran.succeeded()
            && !shortcuts.is_trial
            && says("__FILE__")
            && (says("No such file") || says("not found"))
        {
            return self.run_once(toolbox, scratch, mode, shortcuts, true);
        }
        Ok(ran)
    }

    /// Finds out now what would otherwise fail only once other compiles are under way.
    pub fn check_toolchain(&self, toolbox: &Toolbox, scratch: &Path) -> Result<(), Error> {
        let Some(aliases) = self.aliases(scratch)? else { return Ok(()) };
        let runner = toolbox.runner_for(&self.compiler, &aliases.roots.workdir, &aliases.scratch);
        self.probe(toolbox, &runner, &aliases.roots).map(drop)
    }

    fn aliases(&self, scratch: &Path) -> Result<Option<nvcc::Aliases>, Error> {
        let aliases = || nvcc::Aliases::new(self.roots(), scratch, &self.source);
        self.compiler.is_nvcc().then(aliases).transpose()
    }

    fn run_once(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
        mode: Mode,
        shortcuts: Shortcuts,
        keeps_paths: bool,
    ) -> Result<Ran, Error> {
        let aliases = self.aliases(scratch)?;
        let (roots, scratch) =
            aliases.as_ref().map_or((self.roots(), scratch), |it| (&it.roots, &it.scratch));
        let started =
            if let Mode::Using(header) = mode { header.checked_from } else { Moment::mark() };
        let runner = toolbox.runner_for(&self.compiler, &roots.workdir, scratch);
        let probe = || self.probe(toolbox, &runner, roots);
        let kind = match self.compiler.is_nvcc() {
            true => probe()?.map(|probe| nvcc::host_kind(&probe)).unwrap_or_default(),
            false => self.compiler.kind(),
        };
        let run =
            Run { compilation: self, toolbox, roots, scratch, mode, shortcuts, keeps_paths, kind };
        let listing = self.listing(kind);
        let (flags, product) = (self.render_flags(roots), scratch.join(self.product_name(mode)));
        let launcher = shortcuts.launcher.map(|it| it.program.clone());
        let mut argv: Vec<_> = launcher.into_iter().chain(self.driver(roots)).collect();
        let program_words = argv.len();
        let listing_flags = listing.map(|it| it.prepare(scratch)).transpose()?.unwrap_or_default();
        let shortcut_flags = run.shortcut_flags()?;
        let rest = [
            run.cache_flags()?,
            shortcut_flags.clone(),
            flags.clone(),
            self.tail(roots, &product, mode),
        ]
        .concat();
        let unlisted = [&argv[..], &rest].concat();
        argv.extend([listing_flags, rest].concat());
        // An earlier attempt's product must not pass for this one's.
        let _ = fs_err::remove_file(&product);

        let mut variables = listing.map(|it| it.variables(scratch)).unwrap_or_default();
        variables.extend(shortcuts.launcher.iter().flat_map(|it| it.variables(toolbox.env)));
        let (has_ended, spare_jobs) =
            (AtomicBool::new(false), shortcuts.spare_jobs.unwrap_or(&|_| false));
        let stop = toolbox.cancel.for_part();
        let compile = || {
            let runner = Runner { cancel: &stop, ..runner };
            let make = || -> Result<_, Error> {
                if shortcuts.by_steps
                    && let Some(probe) = probe()?
                    && let Some((outcome, read)) =
                        run.by_steps(runner, &probe, spare_jobs, &unlisted, started)?
                {
                    return Ok((outcome, Some(read)));
                }
                let mut outcome =
                    toolbox.make(&self.compiler, &runner, (&argv, program_words), &variables)?;
                let listed =
                    listing.and_then(|it| it.take(scratch, runner.workdir, &mut outcome.output));
                Ok((outcome, listed))
            };
            (make(), has_ended.store(true, Relaxed)).0
        };
        // For a small source, these take a good part of the compile's time.
        let look_around = || {
            let probe = probe()?;
            let folders = probe.iter().flat_map(|it| it.quote.iter().chain(&it.angle));
            let folders: Vec<_> = folders.map(|folder| runner.workdir.join(folder)).collect();
            toolbox.scans.read_ahead(
                toolbox.files,
                &roots.path(&self.source),
                &folders,
                &has_ended,
            );
            Ok::<_, Error>(probe)
        };
        let check = |overlay: &Overlay| {
            let plain = Run { mode: Mode::Plain, ..run };
            let tail = self.tail(roots, &product, Mode::Plain);
            let argv = [
                self.driver(roots),
                plain.cache_flags()?,
                shortcut_flags.clone(),
                flags.clone(),
                tail,
            ];
            overlay.check(toolbox, runner, &argv.concat(), self.compiler.is_nvcc())
        };
        let (verdict, (made, probe)) = match shortcuts.overlay {
            Some(it) => overlay::with_check(
                spare_jobs,
                &stop,
                || check(it),
                || beside(compile, look_around),
            ),
            None => (Ok(Ok(Vec::new())), beside(compile, look_around)),
        };
        let (left_out, (outcome, listed)) = match verdict? {
            Ok(files) => (files, made?),
            Err(loss) => {
                // With no product, the trial counts as failed.
                let _ = fs_err::remove_file(&product);
                (Vec::new(), (Outcome { status: ExitStatus::default(), output: loss.into() }, None))
            }
        };
        let probe = probe?;
        let read = run.files_read(listed, left_out);
        let facts = match probe {
            Some(probe) => read
                .as_deref()
                .map_err(Doubt::clone)
                .and_then(|read| run.record(&probe, read, &flags, started)),
            None => Err(Doubt::new(format!(
                "`{}` does not say what it reads",
                self.compiler.program().display()
            ))),
        };
        let files_read = read.into_iter().flatten().map(|file| runner.workdir.join(file)).collect();
        let ran = Ran { argv, outcome, product, facts, files_read };
        Ok(match aliases {
            Some(aliases) => aliases.undo(ran),
            None => ran,
        })
    }

    fn listing(&self, kind: Kind) -> Option<Listing> {
        (kind.family != Family::Other)
            .then(|| Listing::of_compiler(kind, self.language == Language::Hip))
    }

    fn driver(&self, roots: &Roots) -> Vec<OsString> {
        let mut driver = self.compiler.words().to_vec();
        if let Some(folder) = &self.nvcc_folder {
            let name = self.compiler.program().file_name().unwrap_or_default();
            driver[0] = roots.path(folder).join(name).into();
        }
        driver
    }

    /// The end of the command, which names the source and the product.
    fn tail(&self, roots: &Roots, product: &Path, mode: Mode) -> Vec<OsString> {
        let source = roots.path(&self.source);
        if self.compiler.kind().has_msvc_flags() {
            let source =
                words::joined(if self.language == Language::C { "/Tc" } else { "/Tp" }, source);
            return vec!["/nologo".into(), "/c".into(), source, words::joined("/Fo", product)];
        }
        let language = match (mode, self.language) {
            (Mode::Precompile, _) => words::list(&["-x", "c++-header"]),
            (_, Language::Hip) => words::list(&["-x", "hip"]),
            _ => Vec::new(),
        };
        [language, vec!["-c".into(), source.into(), "-o".into(), product.into()]].concat()
    }

    fn probe(
        &self,
        toolbox: &Toolbox,
        runner: &Runner,
        roots: &Roots,
    ) -> Result<Option<Arc<Probe>>, Error> {
        let driver = self.driver(roots);
        let command =
            [&driver[..], &flags::split_forced_includes(&self.render_flags(roots)).1].concat();
        let subject = [&command[..], &[self.input_language().into()]].concat();
        toolbox.probe(subject, || {
            // Those that read the flags themselves need them in the open.
            let fitted = match self.compiler.kind().family {
                Family::Msvc | Family::TinyCc => command.clone(),
                _ => crate::toolbox::fit(&self.compiler, runner, &command, driver.len())?,
            };
            let ask = || Probe::of(&self.compiler, runner, fitted, self.input_language());
            toolbox.recall_or_ask(self.input_language(), (&self.compiler, runner, &command), ask)
        })
    }

    fn render_flags(&self, roots: &Roots) -> Vec<OsString> {
        let flags = [self.compiler.own_flags.clone(), self.flags.render(roots)].concat();
        if self.compiler.is_nvcc() {
            return nvcc::with_quote_folders(flags);
        }
        dialect::for_compile(self.compiler.kind(), flags)
    }

    /// The flags that are not anchored, wherever they came from.
    pub(crate) fn literal_flags(&self) -> Vec<OsString> {
        self.compiler.other_options().chain(self.flags.texts()).cloned().collect()
    }

    pub fn object_name(&self) -> PathBuf {
        self.product_name(Mode::Plain).into()
    }

    fn product_name(&self, mode: Mode) -> OsString {
        let suffix = match mode {
            Mode::Precompile => "h.gch",
            _ if self.compiler.kind().has_msvc_abi => "obj",
            _ => "o",
        };
        self.source.path.with_extension(suffix).into()
    }
}
