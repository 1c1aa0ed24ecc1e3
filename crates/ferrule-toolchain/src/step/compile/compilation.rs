//! One source file's compile: its key and its command.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{KeyBuilder, Location, Root, Roots};
use ferrule_sys::{Env, argv};

use crate::args::anchored::{Anchored, key_location};
use crate::args::outputs::OutputFlag;
use crate::args::settings::{Setting, settings};
use crate::args::{flags, host_flags};
use crate::compiler::Compiler;
use crate::discover::cuda::Toolkit;
use crate::discover::folders::SYSTEM_FOLDERS;
use crate::family::nvcc::clangd;
use crate::language::Language;
use crate::step::compile::paths::{RealPaths, is_installers_folder};

#[derive(Clone, Debug)]
pub struct Compilation {
    pub(crate) compiler: Compiler,
    pub(crate) language: Language,
    pub(crate) flags: Anchored,
    pub(crate) source: Location,
    /// The compiler's folder, if the compiler finds its tools and headers relative to it.
    pub(crate) compiler_folder: Option<Location>,
    /// Whether `__FILE__` must be the source's real path, since the source may use it to find
    /// files.
    pub(crate) names_own_path: bool,
    /// Whether the object is for a wheel. The build's folders will be gone when it runs, so their
    /// paths are left out even of debugging information.
    pub(crate) is_for_wheel: bool,
    /// Whether the command is another build system's, whose paths need not be anchored.
    pub(crate) is_as_given: bool,
    /// Files whose `__FILE__` must be their real path.
    pub(crate) files_naming_themselves: Vec<PathBuf>,
    /// `None` if the code is to hold no folder's path.
    pub(crate) real_paths: Option<RealPaths>,
    /// Goes before the names of the files that the compiler writes beside its object.
    pub output_prefix: String,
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
        let mut flags = compiler.driver().normalise_flags(flags);
        // To Microsoft's compiler, `-MD` and `-MT` choose the runtime.
        if !compiler.features().has_msvc_flags {
            flags = flags::without_dependency_flags(flags);
        }
        let flags = Anchored::new(flags, workdir, env);
        Self::with_anchored(compiler, language, flags, |flags| flags.add_file(source))
    }

    /// `locate_source` comes last, since anchors are numbered in the order in which they are added.
    pub(crate) fn with_anchored(
        compiler: &Compiler,
        language: Language,
        flags: Anchored,
        locate_source: impl FnOnce(&mut Anchored) -> Location,
    ) -> Self {
        let mut flags = flags.for_compiler_in(compiler.home());
        let compiler_folder = compiler
            .features()
            .has_host_compiler
            .then(|| flags.add_file(compiler.program()).folder());
        let source = locate_source(&mut flags);
        Self {
            compiler: compiler.clone(),
            language,
            flags,
            source,
            compiler_folder,
            names_own_path: false,
            is_for_wheel: false,
            is_as_given: false,
            files_naming_themselves: Vec::new(),
            real_paths: None,
            output_prefix: String::new(),
        }
    }

    pub fn is_for_wheel(&self) -> bool {
        self.is_for_wheel
    }

    /// The source's folder, and the folders that the flags name.
    pub fn folders(&self) -> Vec<PathBuf> {
        let (Roots { anchors, workdir, .. }, flags) = (self.roots(), self.literal_flags());
        let as_written = settings(&flags).filter_map(|(setting, _)| match setting {
            Setting::Folder { path, .. } => Some(path),
            _ => None,
        });
        let source = self.source();
        let others = as_written.chain(source.parent()).filter(|_| self.is_as_given);
        anchors
            .iter()
            .cloned()
            .chain(others.map(|it| workdir.join(it).components().collect()))
            .collect()
    }

    #[must_use]
    pub fn naming_own_path(self, names_own_path: bool) -> Self {
        Self { names_own_path, ..self }
    }

    #[must_use]
    pub fn for_wheel(self, is_for_wheel: bool) -> Self {
        Self { is_for_wheel, ..self }
    }

    /// Gives the code the paths that a plain compile would, except those of `installed` headers.
    /// `is_in_workdir` says that an inline source stands for a file in the working folder.
    #[must_use]
    pub fn with_real_paths(self, installed: Vec<PathBuf>, is_in_workdir: bool) -> Self {
        Self { real_paths: Some(RealPaths { installed, is_in_workdir }), ..self }
    }

    /// Puts the C++ standard `least` in the place of each older one.
    #[must_use]
    pub fn with_standard(mut self, least: u32) -> Self {
        self.flags.raise_standard(least);
        self
    }

    pub fn names_own_path(&self) -> bool {
        self.names_own_path
    }

    /// The key, which covers the command but none of the files that it names.
    pub fn key(&self, env: &Env) -> KeyBuilder {
        let key = self.compiler.key("compile", env);
        let key = match self.is_for_wheel {
            true => self.flags.key_without_mapped_folders(key, SYSTEM_FOLDERS),
            false => self.flags.key(key),
        };
        let key = self.compiler_folder.iter().fold(key_location(key, &self.source), key_location);
        let key = key.texts("word", self.is_for_wheel.then_some("(for a wheel)"));
        let key = key.texts("word", self.is_as_given.then_some("(as given)"));
        // The launcher's key for a wheel stands for omitted paths, and any other for real ones.
        let paths = match (&self.real_paths, self.is_as_given && self.is_for_wheel) {
            (Some(_), true) => Some("(with real paths)"),
            (None, false) => Some("(without paths)"),
            _ => None,
        };
        // An installer's folders are left out of the code, so such a result serves no other folder.
        let anchors = self.roots().anchors.iter().enumerate().filter(|_| self.real_paths.is_some());
        let installers = anchors.filter(|(_, it)| is_installers_folder(it));
        let installers = installers.map(|(index, _)| format!("(folder {index} is an installer's)"));
        let key = key.texts("word", paths).texts("word", installers);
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

    /// The source's language, as a value of gcc's `-x`. The C++ driver also takes Objective-C, by
    /// the source's suffix.
    pub fn input_language(&self) -> &'static str {
        match self.source.path.extension().and_then(|suffix| suffix.to_str()) {
            Some("m") => "objective-c",
            Some("mm" | "M") => "objective-c++",
            _ => self.language.name(),
        }
    }

    /// Whether a flag may put something before the source's first line, or change its language.
    pub fn has_flag_before_source(&self) -> bool {
        flags::precedes_source(&self.literal_flags())
    }

    /// The flag, if any, that asks the compiler to keep its intermediate files or to time its
    /// steps.
    pub fn flag_that_shows_steps(&self) -> Option<OsString> {
        let shows_steps = |flag: &OsString| {
            flags::saves_temps(flag)
                || ["-keep", "--keep", "-time", "--time"]
                    .iter()
                    .any(|it| argv::starts_with(flag, it))
        };
        self.literal_flags().into_iter().find(shows_steps)
    }

    pub fn output_flag(&self) -> Option<OutputFlag> {
        OutputFlag::among(&self.literal_flags(), self.compiler.features().has_known_flags)
    }

    /// Whether `text` is in one of the flags, or in an option from a file or a variable.
    pub fn mentions(&self, text: &str) -> bool {
        self.literal_flags().iter().any(|flag| flag.as_encoded_bytes().contains_str(text))
    }

    /// Whether a flag makes an error of a warning. Those in Debian's and Fedora's Python do not count,
    /// since they are about one call alone.
    pub fn has_warnings_as_errors(&self) -> bool {
        let usual = ["-Werror=format-security", "-Werror=implicit-function-declaration"];
        let mut flags =
            self.literal_flags().into_iter().filter(|flag| usual.iter().all(|it| flag != it));
        flags.any(|it| it.as_encoded_bytes().contains_str("-Werror"))
    }

    /// Whether the last `-O` flag turns optimisation on.
    pub fn is_optimised(&self) -> bool {
        flags::optimises(&self.literal_flags())
    }

    /// The command as a person would type it, without the flags that serve the cache.
    pub fn plain_command(&self) -> Vec<OsString> {
        let tail = self.tail(self.roots(), &self.object_name());
        [self.compiler.words(), &self.render_flags(self.roots()), &tail].concat()
    }

    /// The flags of that command.
    pub fn plain_flags(&self) -> Vec<OsString> {
        self.render_flags(self.roots())
    }

    /// The first flag, from anywhere, that may shape more than the code or the messages.
    pub fn unknown_host_flag(&self) -> Option<String> {
        let (compiler, ending) = (&self.compiler, argv::list(&["source", "-o", "object"]));
        host_flags::unknown_flag(
            &[compiler.words(), &compiler.indirect.words, &self.plain_flags(), &ending].concat(),
        )
    }

    /// The command for an editor. clangd takes none of nvcc's, so for CUDA this is one of clang's.
    pub fn editor_command(&self, toolkit: Option<&Toolkit>, stand_ins: &Path) -> Vec<OsString> {
        let Some(toolkit) = toolkit.filter(|_| self.language == Language::Cuda) else {
            return self.plain_command();
        };
        let flags = self.compiler.other_options().cloned().chain(self.flags.render(self.roots()));
        clangd::command(&Vec::from_iter(flags), &self.source(), toolkit, stand_ins)
    }

    /// The start of the command.
    pub(crate) fn program_words(&self, roots: &Roots) -> Vec<OsString> {
        let mut driver = self.compiler.words().to_vec();
        if let Some(folder) = &self.compiler_folder {
            let name = self.compiler.program().file_name().unwrap_or_default();
            driver[0] = roots.path(folder).join(name).into();
        }
        driver
    }

    /// The end of the command, which names the source and the product.
    pub(crate) fn tail(&self, roots: &Roots, product: &Path) -> Vec<OsString> {
        self.compiler.driver().compile_tail(self.language, &self.source_as_named(roots), product)
    }

    /// The source's path as the command has it.
    pub(crate) fn source_as_named(&self, roots: &Roots) -> PathBuf {
        match self.source.root {
            Root::Workdir => self.source.path.clone(),
            _ => roots.path(&self.source),
        }
    }

    pub(crate) fn render_flags(&self, roots: &Roots) -> Vec<OsString> {
        let flags = [self.compiler.own_flags.clone(), self.flags.render(roots)].concat();
        self.compiler.driver().compile_flags(self.compiler.kind(), flags)
    }

    /// The flags that are not anchored, wherever they came from.
    pub(crate) fn literal_flags(&self) -> Vec<OsString> {
        self.compiler.other_options().chain(self.flags.texts()).cloned().collect()
    }

    pub fn object_name(&self) -> PathBuf {
        Path::new(self.source.path.file_name().unwrap_or_default())
            .with_extension(if self.compiler.kind().has_msvc_abi { "obj" } else { "o" })
    }
}
