//! One run of a compile: the flags that make it cacheable, and the facts that are recorded after
//! it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use ferrule_cache::{Fact, Location, Moment, Recorder, Root, Roots, Uncacheable, os};
use ferrule_sys::argv;

use crate::args::flags;
use crate::deps::headers::{SearchPath, Tracker};
use crate::family::interface::driver::PchUse;
use crate::family::interface::kind::Kind;
use crate::installation;
use crate::language::Language;
use crate::probe::search_path::Probe;
use crate::step::compile::compilation::Compilation;
use crate::step::compile::overlay;
use crate::step::compile::shortcuts::{Mode, Shortcuts};
use crate::step::toolbox::Toolbox;

/// One run of a compile. `roots` has aliases if the compiler cannot accept the real paths.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub compilation: &'a Compilation,
    pub toolbox: &'a Toolbox<'a>,
    pub roots: &'a Roots,
    pub scratch: &'a Path,
    pub shortcuts: Shortcuts<'a>,
    /// `__FILE__` must have the source's real path.
    pub keeps_paths: bool,
    /// The compiler's kind, or its host compiler's if it has one.
    pub kind: Kind,
}

impl Invocation<'_> {
    pub fn product(&self) -> PathBuf {
        let object = self.scratch.join(self.compilation.object_name());
        match self.shortcuts.mode {
            Mode::Precompile => object.with_extension("h.gch"),
            Mode::MakingPart(recipe) => self.scratch.join(recipe.part.file_name()),
            _ => object,
        }
    }

    /// The command after its program, without the flags that make it list its headers.
    pub fn arguments(&self) -> io::Result<Vec<OsString>> {
        let language = argv::list(if matches!(self.shortcuts.mode, Mode::Precompile) {
            &["-x", "c++-header"]
        } else {
            &[]
        });
        Ok([self.flags()?, language, self.compilation.tail(self.roots, &self.product())].concat())
    }

    /// The arguments that name neither the source nor the product.
    pub fn flags(&self) -> io::Result<Vec<OsString>> {
        let mut own = self.compilation.render_flags(self.roots);
        // gcc would put the files beside the object, in a folder that is deleted.
        if self.compilation.compiler.features().maps_paths
            && self.compilation.flag_that_keeps_files().is_some()
        {
            own.push("-save-temps=cwd".into());
        }
        Ok([self.cache_flags()?, self.shortcut_flags(), own].concat())
    }

    fn cache_flags(&self) -> io::Result<Vec<OsString>> {
        let mut host = self.kind.driver().reload_flags(self.kind);
        host.retain(|_| !self.compilation.is_as_given);
        host.extend(self.kind.driver().cache_flags(self.kind));
        // Where folders nest, gcc applies the last match and clang the longest.
        let mut hidden: Vec<_> =
            self.anchors(true).iter().map(|anchor| self.roots.path(anchor)).collect();
        if self.hides_workdir() {
            // Debugging information also names the working folder, nvcc's files in the scratch
            // folder, and precompiled headers in the store.
            host.push(
                [&*argv::joined("-fdebug-prefix-map=", &self.roots.workdir), "=.".as_ref()]
                    .into_iter()
                    .collect(),
            );
            hidden.extend([self.toolbox.store.root(), self.scratch].map(PathBuf::from));
            hidden.retain(|folder| can_be_mapped(folder));
        }
        hidden.sort_by_key(|folder| folder.as_os_str().len());
        host.extend(hidden.iter().map(|folder| {
            [&*argv::joined("-ffile-prefix-map=", folder), "/=".as_ref()].into_iter().collect()
        }));

        let pch = match self.shortcuts.mode {
            Mode::Precompile => PchUse::Make,
            mode => mode.header().map_or(PchUse::None, |header| PchUse::Use(&header.file)),
        };
        let driver = self.compilation.compiler.driver();
        Ok([driver.for_host_compiler(host), driver.pch_flags(pch, self.scratch)?].concat())
    }

    fn shortcut_flags(&self) -> Vec<OsString> {
        let mut flags = Vec::from_iter(self.gains_by_a_pipe().then(|| "-pipe".into()));
        if self.shortcuts.overlay.is_some() {
            flags.push(overlay::flag(self.scratch));
            let fail_early = self.compilation.compiler.driver().fail_early_flag();
            flags.extend(fail_early.filter(|_| self.shortcuts.is_trial).map(OsString::from));
        }
        flags
    }

    /// Whether to pass `-pipe`. For a small C file, starting the assembler takes a twentieth of the
    /// compile.
    fn gains_by_a_pipe(&self) -> bool {
        let compilation = self.compilation;
        self.kind.features().gains_by_a_pipe
            && compilation.language() == Language::C
            && self.shortcuts.launcher.is_none()
            && self.toolbox.has_fast_paths
            // gcc would warn that it ignores the pipe.
            && !compilation.literal_flags().iter().any(flags::saves_temps)
    }

    /// The anchors whose paths are kept out of the output if `hidden`, or else the other anchors.
    /// Only a hidden anchor may move without a rebuild.
    pub fn anchors(&self, hidden: bool) -> Vec<Location> {
        let compilation = self.compilation;
        let may_hide = self.may_hide_paths();
        let is_hidden = |anchor: &Location| {
            let holds = |file: &PathBuf| file.starts_with(compilation.roots().path(anchor));
            let is_wanted = self.keeps_paths
                || compilation.names_own_path && holds(&compilation.source())
                || compilation.files_naming_themselves.iter().any(holds);
            may_hide && can_be_mapped(&self.roots.path(anchor)) && !is_wanted
        };
        (0..self.roots.anchors.len() as u32)
            .map(Location::anchor)
            .filter(|anchor| is_hidden(anchor) == hidden)
            .collect()
    }

    fn may_hide_paths(&self) -> bool {
        let compilation = self.compilation;
        self.kind.features().maps_paths
            && !flags::keeps_paths(&compilation.literal_flags(), !compilation.is_for_wheel)
    }

    fn hides_workdir(&self) -> bool {
        self.compilation.is_for_wheel
            && match self.compilation.is_as_given {
                true => self.may_hide_paths() && can_be_mapped(&self.roots.workdir),
                false => !self.anchors(true).is_empty(),
            }
    }

    pub fn record(
        &self,
        probe: &Probe,
        read: &[PathBuf],
        started: Moment,
    ) -> Result<BTreeSet<Fact>, Uncacheable> {
        let (compilation, toolbox) = (self.compilation, self.toolbox);
        let _span = toolbox.env.span("record inputs");
        compilation.compiler.check_unchanged(toolbox.env, toolbox.files)?;
        let mut recorder = Recorder::new(toolbox.files, self.roots, started);
        for anchor in self.anchors(false) {
            let real = compilation.roots().path(&anchor);
            recorder.pin(anchor, &real);
        }
        let literal_flags = compilation.literal_flags();
        // Debugging information gives relative paths a meaning by naming the working folder.
        if compilation.is_as_given
            && flags::keeps_paths(&literal_flags, true)
            && !self.hides_workdir()
        {
            recorder.pin(Location::workdir(), &self.roots.workdir);
        }
        // A precompiled header has the compiler's folder in its key.
        if !matches!(self.shortcuts.mode, Mode::Precompile | Mode::MakingPart(_)) {
            installation::pin_if_named(
                &mut recorder,
                &literal_flags,
                &self.product(),
                toolbox.env,
            )?;
        }
        probe.parts.record(&mut recorder, &|path| self.locate(path))?;
        probe.parts.record_overrides(&mut recorder, &flags::tool_prefixes(&literal_flags))?;
        compilation.compiler.record_named_files(&mut recorder, compilation.flags.texts())?;

        let flags = &compilation.render_flags(self.roots);
        let passed_on = flags::forced_includes_within(&literal_flags);
        let mut forced = flags::split_forced_includes(flags).0;
        forced.extend(passed_on.iter().map(PathBuf::as_path));
        forced.extend(compilation.compiler.driver().implicit_headers().iter().map(Path::new));
        let search = self.search_path(probe);
        let argv: Vec<_> = compilation.compiler.other_options().chain(flags).cloned().collect();
        Tracker::new(&mut recorder, &toolbox.scans, &search, read)?.record(
            &compilation.source,
            &forced,
            &argv,
        )?;
        recorder.finish()
    }

    /// All the compile's input files. `left_out` are those that it would have read only without its
    /// overlay.
    pub fn files_read(
        &self,
        listed: Option<Vec<PathBuf>>,
        left_out: Vec<PathBuf>,
    ) -> Result<Vec<PathBuf>, Uncacheable> {
        let mut read = listed.ok_or_else(|| {
            Uncacheable::new("the compiler did not list the files that it read".into())
        })?;
        if let Some(header) = self.shortcuts.mode.header() {
            read.extend_from_slice(&header.headers);
            let is_precompiled = |path: &Path| {
                path.starts_with(self.toolbox.store.root())
                    && ["prelude", "macros"]
                        .iter()
                        .any(|it| path.file_prefix().is_some_and(|name| name == *it))
            };
            read.retain(|path| *path != header.prelude && !is_precompiled(path));
        }
        read.extend(left_out);
        if self.kind.features().has_msvc_flags {
            read.push(self.compilation.source());
        }
        read.retain(|path| !path.starts_with(self.scratch) && path != Path::new(os::NULL_DEVICE));
        read.sort_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
        read.dedup();
        Ok(read)
    }

    /// The location of a path that the toolchain reported, and that no flag names.
    pub fn locate(&self, path: &Path) -> Location {
        let under_compiler =
            |folder: &Location| Some(folder.join(path.strip_prefix(self.roots.path(folder)).ok()?));
        self.compilation
            .compiler_folder
            .as_ref()
            .and_then(under_compiler)
            .unwrap_or_else(|| self.roots.of_compilers(path))
    }

    fn search_path(&self, probe: &Probe) -> SearchPath {
        let by_flag = |folder: &PathBuf| {
            let location = self.compilation.flags.searched(folder, self.roots);
            if matches!(location.root, Root::Anchor(_)) { location } else { self.locate(folder) }
        };
        let list = |folders: &[PathBuf]| folders.iter().map(by_flag).collect::<Vec<_>>();
        let (quote, angle) = (list(&probe.quote), list(&probe.angle));
        // A duplicate folder may come from a flag and also be one of the compiler's defaults.
        let by_itself = probe
            .duplicates
            .iter()
            .filter(|folder| !self.compilation.flags.repeats(folder, self.roots));
        let by_itself = by_itself
            .filter(|folder| probe.angle.contains(folder))
            .map(|folder| self.locate(folder));
        let ignored =
            list(&probe.missing).into_iter().chain(list(&probe.duplicates)).chain(by_itself);
        // A search flag may name a file, which the compiler skips without listing it.
        let unlisted = self.compilation.flags.folders().filter(|folder| !quote.contains(folder));
        let ignored: BTreeSet<_> = ignored.chain(unlisted).collect();
        let ignored = ignored.into_iter().filter(|folder| !angle.contains(folder)).collect();
        SearchPath { quote, angle, ignored, through_includers: self.kind.has_msvc_abi }
    }
}

/// Whether a prefix map can name this folder. gcc splits the flag at an `=`.
fn can_be_mapped(folder: &Path) -> bool {
    !folder.as_os_str().as_encoded_bytes().contains(&b'=')
}
