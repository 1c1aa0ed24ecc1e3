//! The [`Compilation`] for another build system's command.

use std::path::{Path, PathBuf};

use ferrule_cache::{Location, Root};
use ferrule_sys::{Env, Platform};

use crate::args::anchored::Anchored;
use crate::args::{flags, outputs};
use crate::compiler::Compiler;
use crate::step::compile::as_given::command::CompileCommand;
use crate::step::compile::compilation::Compilation;
use crate::step::compile::paths::{self, Omit};

impl Compilation {
    /// The compile that another build system asks for. Its paths reach the compiler, and the key, as
    /// they were written.
    ///
    /// Unless `omit` is `Nothing` or the flags are for debugging, those that may differ in the next
    /// build are left out of the key.
    pub fn as_given(
        compiler: &Compiler,
        command: &CompileCommand,
        omit: Omit,
        workdir: &Path,
        env: &Env,
    ) -> Self {
        let CompileCommand { flags, source, language, .. } = command;
        let is_for_debugger = flags::keeps_paths(flags, true) && !flags::optimises(flags);
        let omits_paths = omit != Omit::Nothing && !is_for_debugger;
        // Meson reaches a temporary environment by a relative path that climbs out of the project.
        let may_respell =
            |path: &Path| omit == Omit::Everywhere || paths::is_installers_folder(path);
        let is_anchored = |path: &Path| {
            omits_paths && (path.is_absolute() || path.starts_with("../..") && may_respell(path))
        };
        let flags = Anchored::only_where(&is_anchored, flags.clone(), workdir, env);
        let locate_source = |flags: &mut Anchored| match is_anchored(source) {
            true => flags.add_file(&workdir.join(source)),
            false => Location::literal(source),
        };
        let plain = Self::with_anchored(compiler, *language, flags, locate_source);
        Self { is_for_wheel: omits_paths, is_as_given: true, ..plain }
    }

    /// Keeps the real path in each of these files' `__FILE__`. That does not change the key.
    pub fn keep_paths_of(&mut self, mut files: Vec<PathBuf>) {
        let source = self.source();
        files.retain(|file| *file != source || matches!(self.source.root, Root::Anchor(_)));
        self.files_naming_themselves = files;
    }

    /// Why another build system's compile cannot be cached, if its compiler or flags show that.
    pub fn obstacle_to_caching(&self) -> Option<String> {
        let (features, flags) = (self.compiler.features(), self.literal_flags());
        if !features.is_tracked || !(features.maps_paths || features.has_host_compiler) {
            return Some(format!("its compiler is {}", self.compiler.kind()));
        }
        if self.compiler.kind().platform == Platform::Windows {
            return Some("it is for Windows".into());
        }
        if features.has_host_compiler && flags::says_native(&flags) {
            return Some("it gives nvcc `native`".into());
        }
        // Ferrule would ignore the precompiled header, since it cannot know what went into it.
        let is_precompiled = |header: &PathBuf| {
            let folders = self.folders().into_iter().chain([self.roots().workdir.clone()]);
            let files = folders.flat_map(|it| {
                ["gch", "pch"].map(|suffix| it.join(header).with_added_extension(suffix))
            });
            files.into_iter().any(|file| file.exists())
        };
        let with_header = || flags::forced_includes_within(&flags).iter().any(is_precompiled);
        let unrepeatable = || outputs::unrepeatable(&flags).map(String::from);
        self.output_flag()
            .map(|flag| flag.to_string())
            .or_else(unrepeatable)
            .map(|flag| format!("it has `{flag}`"))
            .or_else(|| with_header().then(|| "it uses a precompiled header of its own".into()))
    }
}
