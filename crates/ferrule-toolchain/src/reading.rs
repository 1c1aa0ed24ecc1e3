//! What one compile read: the flags that make that knowable, and the facts afterwards.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_cache::{Doubt, Fact, Inputs, Location, Moment, Recorder, Root, Roots, os};

use crate::headers::{SearchPath, Tracker};
use crate::pipeline::{Finished, Pipeline};
use crate::probe::{self, Probe};
use crate::step_cache::StepCache;
use crate::{
    Compilation, Error, Family, Kind, Language, Mode, NO_FAST_PATHS, Platform, Runner, Shortcuts,
    SpareJobs, Toolbox, flags, nvcc, words,
};

/// One run of a compilation. Its roots are aliases if nvcc cannot take the real paths.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub compilation: &'a Compilation,
    pub toolbox: &'a Toolbox<'a>,
    pub roots: &'a Roots,
    pub scratch: &'a Path,
    pub mode: Mode<'a>,
    pub shortcuts: Shortcuts<'a>,
    pub keeps_paths: bool,
    /// For nvcc, that of its host compiler.
    pub kind: Kind,
}

impl Run<'_> {
    pub fn cache_flags(&self) -> std::io::Result<Vec<OsString>> {
        let mut host = Vec::<OsString>::new();
        if self.kind.family == Family::Gcc {
            // Unique symbols would make a reloaded extension share its old version's static data.
            host.extend((self.kind.platform == Platform::Linux).then(|| "-fno-gnu-unique".into()));
            // Canonical paths would hide the links through which a header was reached.
            host.push("-fno-canonical-system-headers".into());
        }
        // Where folders nest, gcc applies the last match and clang the longest.
        let mut hidden: Vec<_> =
            self.anchors(true).iter().map(|anchor| self.roots.path(anchor)).collect();
        if self.compilation.leaves_its_folders && !hidden.is_empty() {
            // Debugging information names the working folder, and nvcc's and precompiled headers' files.
            host.push(
                [&*words::joined("-fdebug-prefix-map=", &self.roots.workdir), "=.".as_ref()]
                    .into_iter()
                    .collect(),
            );
            hidden.extend([self.toolbox.store.root(), self.scratch].map(PathBuf::from));
            hidden.retain(|folder| !folder.as_os_str().as_encoded_bytes().contains(&b'='));
        }
        hidden.sort_by_key(|folder| folder.as_os_str().len());
        host.extend(hidden.iter().map(|folder| {
            [&*words::joined("-ffile-prefix-map=", folder), "/=".as_ref()].into_iter().collect()
        }));

        if self.compilation.compiler.is_nvcc() {
            return Ok(host.iter().flat_map(|flag| nvcc::for_host(flag)).collect());
        }
        host.extend(self.header_flags()?);
        Ok(host)
    }

    pub fn shortcut_flags(&self) -> std::io::Result<Vec<OsString>> {
        let mut flags = Vec::from_iter(self.gains_by_a_pipe().then(|| "-pipe".into()));
        if let Some(overlay) = self.shortcuts.overlay {
            flags.push(overlay.write(self.scratch)?);
            flags.extend(
                (self.shortcuts.is_trial && !self.compilation.compiler.is_nvcc())
                    .then(|| "-Wfatal-errors".into()),
            );
        }
        Ok(flags)
    }

    /// For a small C file, starting the assembler is a twentieth of the compile.
    fn gains_by_a_pipe(&self) -> bool {
        let (compilation, env) = (self.compilation, self.toolbox.env);
        (self.kind.family, self.kind.platform) == (Family::Gcc, Platform::Linux)
            && compilation.language() == Language::C
            && self.shortcuts.launcher.is_none()
            && !env.is_on(NO_FAST_PATHS)
            // gcc would warn that it ignores the pipe.
            && !compilation.literal_flags().iter().any(flags::saves_temps)
    }

    /// `None` if nvcc must run `argv` itself.
    pub fn by_steps(
        &self,
        runner: Runner,
        probe: &Probe,
        spare_jobs: SpareJobs,
        argv: &[OsString],
        started: Moment,
    ) -> Result<Option<Finished>, Error> {
        let (compilation, toolbox) = (self.compilation, self.toolbox);
        // The tools, and whatever else the flags make them read, are in each step's key.
        let mut recorder = Recorder::new(toolbox.files, self.roots, started);
        let literal_flags = compilation.literal_flags();
        let recorded = probe.parts.record(&mut recorder, &|path| self.locate(path));
        let recorded = recorded.and_then(|()| {
            compilation.compiler.record_named_files(&mut recorder, compilation.flags.texts())
        });
        let Ok(tools) = recorded.and_then(|()| recorder.finish()) else { return Ok(None) };
        let base = compilation
            .compiler
            .key("step", toolbox.env)
            .digest("tools", Inputs::inline(tools).digest());
        let base = flags::key_processor(base, &literal_flags);
        // Debugging information names the working folder.
        let base = base
            .texts("workdir", flags::keeps_paths(&literal_flags, true).then_some(runner.workdir));
        let source = self.roots.path(&compilation.source);
        let is_inline = compilation.source().starts_with(toolbox.store.root());
        let is_hidden =
            self.anchors(true).iter().any(|anchor| anchor.root == compilation.source.root);
        let renamed = (is_inline && is_hidden)
            .then_some((source.as_path(), compilation.source.path.as_path()));
        let cache = StepCache { store: toolbox.store, scratch: self.scratch, base };
        let host_only_folders = self.shortcuts.host_only_folders;
        Pipeline {
            toolbox,
            runner,
            cache,
            spare_jobs,
            renamed,
            host_only_folders,
            host_family: self.kind.family,
        }
        .run(argv)
    }

    fn header_flags(&self) -> std::io::Result<Vec<OsString>> {
        Ok(match (self.mode, self.kind.family) {
            (_, Family::TinyCc | Family::Msvc | Family::ClangCl | Family::Other) => Vec::new(),
            // Only the first include may be precompiled. An empty one keeps gcc from picking up a
            // `.gch` that someone left beside a header, which it would use without checking.
            (Mode::Plain, _) | (Mode::Precompile, Family::Gcc) => {
                vec!["-include".into(), probe::empty_file(self.scratch)?.into()]
            }
            (Mode::Precompile, _) => {
                words::list(&["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"])
            }
            (Mode::Using(header), Family::Gcc) => {
                vec![
                    "-Winvalid-pch".into(),
                    "-include".into(),
                    header.file.with_extension("").into(),
                ]
            }
            (Mode::Using(header), _) => vec!["-include-pch".into(), header.file.clone().into()],
        })
    }

    /// The anchors whose paths are, or are not, kept out of the output. Only those may move.
    fn anchors(&self, hidden: bool) -> Vec<Location> {
        let compilation = self.compilation;
        let may_hide = self.kind.maps_paths()
            && !flags::keeps_paths(&compilation.literal_flags(), !compilation.leaves_its_folders);
        let is_hidden = |anchor: &Location| {
            let holds_source = compilation.source().starts_with(compilation.roots().path(anchor));
            let is_wanted = self.keeps_paths || (compilation.names_own_path && holds_source);
            let is_spellable =
                !self.roots.path(anchor).as_os_str().as_encoded_bytes().contains(&b'=');
            may_hide && is_spellable && !is_wanted
        };
        (0..self.roots.anchors.len() as u32)
            .map(Location::anchor)
            .filter(|anchor| is_hidden(anchor) == hidden)
            .collect()
    }

    pub fn record(
        &self,
        probe: &Probe,
        read: &[PathBuf],
        flags: &[OsString],
        started: Moment,
    ) -> Result<BTreeSet<Fact>, Doubt> {
        let (compilation, toolbox) = (self.compilation, self.toolbox);
        let _span = toolbox.env.span("record inputs");
        compilation.compiler.check_unchanged(toolbox.env, toolbox.files)?;
        let mut recorder = Recorder::new(toolbox.files, self.roots, started);
        for anchor in self.anchors(false) {
            let real = compilation.roots().path(&anchor);
            recorder.pin(anchor, &real);
        }
        probe.parts.record(&mut recorder, &|path| self.locate(path))?;
        let literal_flags = compilation.literal_flags();
        probe.parts.record_rivals(&mut recorder, &flags::tool_prefixes(&literal_flags))?;
        compilation.compiler.record_named_files(&mut recorder, compilation.flags.texts())?;

        let passed_on = flags::forced_includes_within(&literal_flags);
        let mut forced = flags::split_forced_includes(flags).0;
        forced.extend(passed_on.iter().map(PathBuf::as_path));
        forced.extend(compilation.nvcc_folder.iter().map(|_| Path::new("cuda_runtime.h")));
        let search = self.search_path(probe);
        let argv: Vec<_> = compilation.compiler.other_options().chain(flags).cloned().collect();
        Tracker::new(&mut recorder, &toolbox.scans, &search, read)?.record(
            &compilation.source,
            &forced,
            &argv,
        )?;
        recorder.finish()
    }

    /// `left_out` are the files that only the compile without its overlay would have read.
    pub fn files_read(
        &self,
        listed: Option<Vec<PathBuf>>,
        left_out: Vec<PathBuf>,
    ) -> Result<Vec<PathBuf>, Doubt> {
        let mut read = listed
            .ok_or_else(|| Doubt::new("the compiler did not list the files that it read".into()))?;
        if let Mode::Using(header) = self.mode {
            read.extend_from_slice(&header.headers);
            read.retain(|path| *path != header.prelude && path.parent() != header.file.parent());
        }
        read.extend(left_out.into_iter().filter(|path| path != Path::new(os::NULL_DEVICE)));
        if self.kind.has_msvc_flags() {
            read.push(self.compilation.source());
        }
        read.retain(|path| !path.starts_with(self.scratch));
        read.sort_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
        read.dedup();
        Ok(read)
    }

    /// Names a path that the toolchain itself came up with.
    fn locate(&self, path: &Path) -> Location {
        let under_nvcc =
            |folder: &Location| Some(folder.join(path.strip_prefix(self.roots.path(folder)).ok()?));
        self.compilation
            .nvcc_folder
            .as_ref()
            .and_then(under_nvcc)
            .unwrap_or_else(|| Location::literal(path))
    }

    fn search_path(&self, probe: &Probe) -> SearchPath {
        let by_flag = |folder: &PathBuf| {
            let location = self.compilation.flags.searched(folder, self.roots);
            if matches!(location.root, Root::Anchor(_)) { location } else { self.locate(folder) }
        };
        let list = |folders: &[PathBuf]| folders.iter().map(by_flag).collect::<Vec<_>>();
        let (quote, angle) = (list(&probe.quote), list(&probe.angle));
        // A folder that is on the path twice may be there by a flag and also in its own right.
        let by_itself = probe
            .duplicates
            .iter()
            .filter(|folder| !self.compilation.flags.repeats(folder, self.roots));
        let by_itself = by_itself
            .filter(|folder| probe.angle.contains(folder))
            .map(|folder| self.locate(folder));
        let dormant =
            list(&probe.missing).into_iter().chain(list(&probe.duplicates)).chain(by_itself);
        // A flag may name a file, which the compiler passes over without listing it.
        let unlisted = self.compilation.flags.folders().filter(|folder| !quote.contains(folder));
        let dormant: BTreeSet<_> = dormant.chain(unlisted).collect();
        let dormant = dormant.into_iter().filter(|folder| !angle.contains(folder)).collect();
        SearchPath { quote, angle, dormant, through_includers: self.kind.has_msvc_abi }
    }
}
