//! One run of a compile: the flags that make it cacheable, and the facts that are recorded after
//! it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use ferrule_cache::{Fact, Location, Moment, Recorder, Root, Roots, Uncacheable, os};
use ferrule_cxx::includes::unlisted;
use ferrule_sys::argv;

use crate::args::flags;
use crate::deps::headers::{SearchPath, Tracker};
use crate::family::interface::driver::PchUse;
use crate::family::interface::kind::Kind;
use crate::installation;
use crate::language::Language;
use crate::probe::search_path::Probe;
use crate::step::compile::compilation::Compilation;
use crate::step::compile::other_files;
use crate::step::compile::paths::{Evidence, RealPaths};
use crate::step::compile::shortcuts::{Mode, Precompiled, Shortcuts};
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
    /// The compiler writes other files beside its object, so that goes to the working folder first.
    pub writes_to_workdir: bool,
    /// The compiler's kind, or its host compiler's if it has one.
    pub kind: Kind,
}

impl Invocation<'_> {
    pub fn product(&self) -> PathBuf {
        let object = self.scratch.join(self.compilation.object_name());
        match self.shortcuts.mode {
            Mode::Precompile => object.with_extension("h.gch"),
            Mode::Making(name) => self.scratch.join(name),
            _ => object,
        }
    }

    /// Where the compiler is told to write the product. A relative path starts at the working folder.
    pub fn output(&self) -> PathBuf {
        match self.writes_to_workdir {
            true => {
                other_files::object_in_workdir(&self.product(), &self.compilation.output_prefix)
            }
            false => self.product(),
        }
    }

    /// The command after its program, without the flags that make it list its headers.
    pub fn arguments(&self) -> io::Result<Vec<OsString>> {
        let language = argv::list(if matches!(self.shortcuts.mode, Mode::Precompile) {
            &["-x", "c++-header"]
        } else {
            &[]
        });
        Ok([self.flags()?, language, self.compilation.tail(self.roots, &self.output())].concat())
    }

    /// The arguments that name neither the source nor the product.
    pub fn flags(&self) -> io::Result<Vec<OsString>> {
        let mut own = self.compilation.render_flags(self.roots);
        // gcc would put the files beside the object, in a folder that is deleted.
        if self.compilation.compiler.features().maps_paths
            && flags::has_option(&self.compilation.literal_flags(), &flags::KEEP_FILES)
        {
            own.push("-save-temps=cwd".into());
        }
        let pipe = Vec::from_iter(self.gains_by_a_pipe().then(|| "-pipe".into()));
        Ok([self.cache_flags()?, pipe, own].concat())
    }

    fn cache_flags(&self) -> io::Result<Vec<OsString>> {
        let mut host = self.kind.driver().reload_flags(self.kind);
        host.retain(|_| !self.compilation.is_as_given);
        host.extend(self.kind.driver().cache_flags(self.kind));
        host.extend(self.prefix_maps());

        let pch = match self.shortcuts.mode {
            Mode::Precompile => PchUse::Make,
            mode => mode.header().map_or(PchUse::None, |header| PchUse::Use(&header.file)),
        };
        let driver = self.compilation.compiler.driver();
        Ok([driver.for_host_compiler(host), driver.pch_flags(pch, self.scratch)?].concat())
    }

    /// The flags that take folders' paths out of the code, or only out of its debugging information.
    fn prefix_maps(&self) -> Vec<OsString> {
        let (hidden, real) = (self.anchors(true), self.anchors_with_real_paths());
        let kind_for = |anchor| if real.contains(anchor) { "debug" } else { "file" };
        let mut maps = Vec::from_iter(hidden.iter().map(|it| (kind_for(it), self.roots.path(it))));
        // Only a wheel has both debugging information and hidden folders.
        maps.retain(|(kind, _)| *kind == "file" || self.compilation.is_for_wheel);
        let mut flags = Vec::new();
        if self.hides_workdir() {
            // Debugging information also names the working folder, nvcc's files in the scratch
            // folder, and precompiled headers in the store.
            flags.push(map_flag("debug", self.roots.workdir.clone().into(), ".".as_ref()));
            maps.extend([self.toolbox.store.root(), self.scratch].map(|it| ("file", it.into())));
            maps.retain(|(_, folder)| can_be_mapped(folder));
        }
        let text_folder = self.shows_text_in_workdir().then(|| self.source_folder());
        if let Some(folder) =
            text_folder.as_ref().filter(|it| maps.iter().all(|(_, other)| other != *it))
        {
            maps.push(("macro", folder.clone()));
        }
        // Where folders nest, gcc applies the last match and clang the longest.
        maps.sort_by_key(|(_, folder)| folder.as_os_str().len());
        let with_slash = |folder: &Path| OsString::from_iter([folder.as_os_str(), "/".as_ref()]);
        flags.extend(maps.iter().map(|(kind, folder)| {
            let is_text = text_folder.as_ref() == Some(folder);
            let shown = if is_text { with_slash(&self.roots.workdir) } else { OsString::new() };
            map_flag(kind, with_slash(folder), &shown)
        }));
        flags
    }

    fn source_folder(&self) -> PathBuf {
        self.roots.path(&self.compilation.source.folder())
    }

    /// Whether an inline source's `__FILE__` has the working folder in place of the store's.
    fn shows_text_in_workdir(&self) -> bool {
        self.compilation.real_paths.as_ref().is_some_and(|it| it.is_in_workdir)
            && self.kind.features().maps_paths
            && !self.keeps_paths
            && can_be_mapped(&self.roots.workdir)
            && can_be_mapped(&self.source_folder())
    }

    /// Those of the hidden anchors whose real paths the code may hold nevertheless.
    fn anchors_with_real_paths(&self) -> Vec<Location> {
        let compilation = self.compilation;
        let Some(real_paths) = &compilation.real_paths else { return Vec::new() };
        let is_real = |anchor: &Location| {
            let folder = compilation.roots().path(anchor);
            let is_alias = folder != self.roots.path(anchor);
            real_paths.covers(&folder, &compilation.source())
                && !(is_alias || folder.starts_with(self.toolbox.store.root()))
                && compilation.compiler_folder.as_ref() != Some(anchor)
        };
        self.anchors(true).into_iter().filter(is_real).collect()
    }

    /// Ties the result to each folder whose path its code holds.
    fn pin_folders(&self, recorder: &mut Recorder, read: &[PathBuf]) -> io::Result<()> {
        let roots = self.compilation.roots();
        let (mut pinned, mut real) = (self.anchors(false), self.anchors_with_real_paths());
        let mut folders = Vec::from_iter(real.iter().map(|it| roots.path(it)));
        if self.shows_text_in_workdir() {
            real.push(Location::workdir());
            folders.push(self.source_folder());
        }
        if let Some(RealPaths { installed, .. }) =
            self.compilation.real_paths.as_ref().filter(|_| !real.is_empty())
        {
            let is_in = |file: &Path, all: &[PathBuf]| all.iter().any(|it| file.starts_with(it));
            let source = self.compilation.source();
            let own = read
                .iter()
                .filter(|it| **it == source || is_in(it, &folders) && !is_in(it, installed));
            let evidence = Evidence::gather(
                (self.compilation.language(), &self.compilation.literal_flags()),
                &self.product(),
                own,
            )?;
            pinned.extend(real.into_iter().filter(|it| evidence.may_hold(&roots.path(it))));
        }
        pinned.into_iter().for_each(|it| recorder.pin(it.clone(), &roots.path(&it)));
        Ok(())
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
        of_headers: Result<BTreeSet<Fact>, Uncacheable>,
    ) -> Result<BTreeSet<Fact>, Uncacheable> {
        let (compilation, toolbox) = (self.compilation, self.toolbox);
        compilation.compiler.check_unchanged(toolbox.env, toolbox.files)?;
        let mut recorder = Recorder::new(toolbox.files, self.roots, started);
        self.pin_folders(&mut recorder, read)?;
        let literal_flags = compilation.literal_flags();
        // Debugging information gives relative paths a meaning by naming the working folder.
        if compilation.is_as_given
            && flags::keeps_paths(&literal_flags, true)
            && !self.hides_workdir()
        {
            recorder.pin(Location::workdir(), &self.roots.workdir);
        }
        // A precompiled header has the compiler's folder in its key.
        if !matches!(self.shortcuts.mode, Mode::Precompile | Mode::Making(_)) {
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
        let mut facts = of_headers?;
        facts.extend(recorder.finish()?);
        Ok(facts)
    }

    /// The facts about the files that were `read`, and about those that would have been read in their place.
    pub fn record_headers(
        &self,
        probe: &Probe,
        read: &[PathBuf],
        started: Moment,
        check_clock: impl FnOnce() -> Result<(), Uncacheable>,
    ) -> Result<BTreeSet<Fact>, Uncacheable> {
        let (compilation, toolbox) = (self.compilation, self.toolbox);
        let _span = toolbox.env.span("record inputs");
        let (mut recorder, literal_flags) =
            (Recorder::new(toolbox.files, self.roots, started), compilation.literal_flags());
        let flags = &compilation.render_flags(self.roots);
        let passed_on = flags::forced_includes_within(&literal_flags);
        let mut forced = flags::split_forced_includes(flags).0;
        forced.extend(passed_on.iter().map(PathBuf::as_path));
        forced.extend(compilation.compiler.driver().implicit_headers().iter().map(Path::new));
        let search = self.search_path(probe);
        let argv: Vec<_> = compilation.compiler.other_options().chain(flags).cloned().collect();
        let tracker = Tracker::new(&mut recorder, &toolbox.scans, &search, read)?;
        let mut words = argv.iter().chain(&compilation.compiler.wrapped);
        if tracker.names_clock() || words.any(|it| unlisted::names_clock(it.as_encoded_bytes())) {
            check_clock()?;
        }
        tracker.record(&compilation.source, &forced, &argv)?;
        recorder.finish()
    }

    /// All the compile's input files.
    pub fn files_read(&self, listed: Option<Vec<PathBuf>>) -> Result<Vec<PathBuf>, Uncacheable> {
        let mut read = listed.ok_or_else(|| {
            Uncacheable::new("the compiler did not list the files that it read".into())
        })?;
        if let Some(header) = self.shortcuts.mode.header() {
            read.extend_from_slice(&header.headers);
            let is_precompiled = |path: &Path| {
                // The header is three folders deep in its bucket, which may be a layer's.
                header.file.ancestors().nth(3).is_some_and(|it| path.starts_with(it))
                    && ["prelude", "macros"]
                        .iter()
                        .any(|it| path.file_prefix().is_some_and(|name| name == *it))
            };
            let is_temporary =
                |path: &Path| path.file_prefix().is_some_and(|it| it == Precompiled::TEMPORARY);
            read.retain(|path| {
                *path != header.source && !is_precompiled(path) && !is_temporary(path)
            });
        }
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
        // The compiler does not report the folders of `#embed`.
        let for_embed = flags::embed_folders(&self.compilation.literal_flags());
        let for_embed = for_embed.into_iter().map(Location::literal);
        let ignored: BTreeSet<_> = ignored.chain(unlisted).chain(for_embed).collect();
        let ignored = ignored.into_iter().filter(|folder| !angle.contains(folder)).collect();
        SearchPath { quote, angle, ignored, through_includers: self.kind.has_msvc_abi }
    }
}

fn map_flag(kind: &str, folder: OsString, shown: &OsStr) -> OsString {
    OsString::from_iter([format!("-f{kind}-prefix-map=").as_ref(), &*folder, "=".as_ref(), shown])
}

/// Whether a prefix map can name this folder. gcc splits the flag at an `=`.
fn can_be_mapped(folder: &Path) -> bool {
    !folder.as_os_str().as_encoded_bytes().contains(&b'=')
}
