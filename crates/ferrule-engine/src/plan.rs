//! Turns a spec into steps, each with its key. It starts no process.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_cache::{Digest, Key, KeyBuilder, LARGEST_SOURCE, Roots, Store};
use ferrule_toolchain::{
    Compilation, DeviceLink, Env, Family, Language, Linking, NO_FAST_PATHS, Platform,
    library_folders, sought_beside, words,
};

use crate::governor::Demand;
use crate::gpu::{self, Gpu};
use crate::pch::Prelude;
use crate::recipe::Recipe;
use crate::spec::is_identifier;
use crate::tool::{Tool, host_compiler};
use crate::torch::NAME_MACRO;
use crate::{Dependency, Error, Front, Host, Source, Spec, cuda, nameless};

/// A part of each key. When a release finds that earlier ones built some requests wrongly, it gives
/// those requests a new revision. The others keep theirs, and so their cached results.
#[derive(Clone, Copy)]
pub(crate) enum Revision {
    First,
    /// For sources that have torch, and for GPU code. Their fast paths could change a result.
    Corrected,
}

impl Revision {
    pub fn text(self) -> &'static str {
        match self {
            Self::First => "1",
            Self::Corrected => "2",
        }
    }
}

/// Only a package manager writes here.
pub(crate) const SYSTEM_FOLDERS: &[&str] = &[
    "/usr/include",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/include",
    "/lib",
    "/lib64",
    "/nix/store",
];

pub(crate) struct Plan {
    pub compiles: Vec<Compile>,
    pub device_link: Option<DeviceLink>,
    pub link: Linking,
    /// Lacks the objects, which are not known yet.
    pub link_key: KeyBuilder,
    /// Covers the whole extension.
    pub key: Key,
    /// Where Windows may find the DLLs that the library needs.
    pub dll_folders: Vec<PathBuf>,
    /// The folders of headers and libraries that only a package manager changes.
    pub installed: Vec<PathBuf>,
    /// Those of the GPU toolkit's headers and libraries.
    pub toolkit_folders: Vec<PathBuf>,
    /// Those of the headers and archives of the libraries among the dependencies.
    pub library_folders: Vec<PathBuf>,
    pub gpu: Option<Gpu>,
    /// The flags by which Ferrule chose the GPU architectures.
    pub architectures: Vec<OsString>,
    /// If the bindings are apart, the key of the note that says that this failed.
    pub split: Option<Key>,
    /// The sources that a split made.
    pub generated: Vec<Source>,
    /// Told only if there is something to build: a hit is silent.
    pub warnings: Vec<String>,
}

pub(crate) struct Compile {
    pub compilation: Compilation,
    pub key: KeyBuilder,
    pub demand: Demand,
    pub prelude: Option<Prelude>,
    pub is_inline: bool,
    /// It has failed with every shortcut already.
    pub is_plain: bool,
    /// The flag with the extension's name, if the object can be made without.
    name_macro: Option<OsString>,
    source: Digest,
    revision: Revision,
    native_gpus: String,
}

impl Compile {
    pub fn nameless(&self) -> Option<Compilation> {
        self.compilation.with_flag_replaced(self.name_macro.as_ref()?, nameless::flag())
    }

    pub fn object_key(&self, is_nameless: bool, env: &Env) -> Key {
        let nameless = is_nameless.then(|| self.nameless()).flatten();
        nameless.map_or_else(|| self.key.finish(), |it| self.key_of(&it, env).finish())
    }

    /// `compilation` is this one's own, or its nameless form.
    fn key_of(&self, compilation: &Compilation, env: &Env) -> KeyBuilder {
        revised(compilation.key(env), self.revision, env)
            .digest("source", self.source)
            .text("gpus", &self.native_gpus)
    }
}

/// Someone who switches the fast paths off wants nothing that came by one.
fn revised(key: KeyBuilder, revision: Revision, env: &Env) -> KeyBuilder {
    key.text("revision", revision.text())
        .texts("variable", env.is_on(NO_FAST_PATHS).then_some(NO_FAST_PATHS))
}

/// A source that is on disk and has been read.
struct Unit {
    path: PathBuf,
    language: Language,
    digest: Digest,
    heavy_header: Option<&'static str>,
    is_inline: bool,
    names_own_path: bool,
    uses_name: bool,
    /// Inline text is compiled from the store, but it includes files as if it stood in the workdir.
    looks_in_workdir: bool,
}

impl Plan {
    pub fn new(
        spec: &Spec,
        host: &Host,
        env: &Env,
        store: &Store,
        front: &mut dyn Front,
    ) -> Result<Self, Error> {
        let _span = env.span("plan");
        spec.validate()?;
        let (mut units, mut named) = (Vec::<Unit>::new(), HashSet::new());
        let halves = Self::split(spec, env, store);
        let rest = &spec.sources[usize::from(halves.is_some())..];
        for source in halves.iter().flat_map(|(_, halves)| halves).chain(rest) {
            let unit = Unit::read(source, spec, host, env, store)?;
            // Overlapping globs name a file twice, which could only fail to link.
            if named.insert(unit.path.clone()) {
                units.push(unit);
            }
        }
        let recipe = Recipe::new(spec, host, env)?;
        for path in &recipe.needs.sources {
            units.push(Unit::read(&Source::File(path.clone()), spec, host, env, store)?);
        }

        let toolkit = recipe.gpu.as_ref().and_then(Gpu::cuda);
        let mut warnings = Vec::from_iter(toolkit.and_then(|it| cuda::version_warning(host, it)));
        let (mut compiles, mut tools) = (Vec::new(), Vec::new());
        for language in [Language::Cuda, Language::Hip, Language::Cpp, Language::C] {
            if !units.iter().any(|unit| unit.language == language) {
                continue;
            }
            let mut tool = Tool::new(language, &recipe, store, front)?;
            let own = units.iter().enumerate().filter(|(_, unit)| unit.language == language);
            compiles
                .extend(own.map(|(index, unit)| (index, unit.compile(&tool, &recipe, spec, env))));
            warnings.append(&mut tool.warnings);
            tools.push((language, tool));
        }
        // Static initialisers run in the order of the link, which is the order of the sources.
        compiles.sort_by_key(|(index, _)| *index);
        let compiles: Vec<_> = compiles.into_iter().map(|(_, compile)| compile).collect();

        let tool_for =
            |wanted| tools.iter().find(|(language, _)| *language == wanted).map(|(_, tool)| tool);
        let device_link = match tool_for(Language::Cuda) {
            Some(nvcc) => match recipe.device_link_flags(&nvcc.architectures)? {
                Some(flags) => {
                    let compiler = nvcc.compiler.clone().for_flags(&flags, &recipe.workdir, env)?;
                    Some(DeviceLink::new(&compiler, flags, &recipe.workdir, env))
                }
                None => None,
            },
            None => None,
        };
        let is_plain_c =
            tools.len() == 1 && recipe.needs.link_flags.is_empty() && !spec.names_its_libraries();
        // HIP's compiler links relocatable device code as a part of the host's link.
        let hip = tool_for(Language::Hip).filter(|hip| {
            recipe.cuda_flags.iter().chain(hip.compiler.other_options()).any(|it| it == "-fgpu-rdc")
        });
        let driver = match hip
            .or(tool_for(Language::Cpp))
            .or(tool_for(Language::C).filter(|_| is_plain_c))
        {
            Some(tool) => tool.compiler.clone(),
            None => host_compiler(Language::Cpp, spec, host, env, store)?,
        };
        let mut flags = recipe.link_flags(driver.kind(), device_link.is_some())?;
        flags.extend(hip.iter().flat_map(|hip| {
            [words::list(&["-fgpu-rdc", "--hip-link"]), hip.architectures.clone()].concat()
        }));
        let driver = driver.for_flags(&flags, &recipe.workdir, env)?;
        let libs = library_folders(&flags).into_iter().map(|folder| recipe.workdir.join(folder));
        let dll_folders = libs
            .flat_map(|lib| [lib.join("../bin"), lib.join("../../bin"), lib])
            .chain(driver.program().parent().map(PathBuf::from));
        let dll_folders = dll_folders.filter(|folder| cfg!(windows) && folder.is_dir()).collect();
        let link = Linking::new(
            &driver,
            flags,
            spec.product_name(driver.kind().platform),
            &recipe.workdir,
            env,
        );
        let link_key = revised(link.key(env), Revision::First, env);
        let steps = compiles.iter().map(|compile| compile.key.finish());
        let steps = steps.chain(device_link.iter().map(|link| link.key(env).finish()));
        let key = link_key.clone().digests("compile", steps.map(Key::digest)).finish();
        let system = SYSTEM_FOLDERS.iter().map(PathBuf::from);
        let system: Vec<_> =
            system.chain(host.torch.iter().map(|it| it.root.join("lib"))).collect();
        let mut installed = [&recipe.needs.installed[..], &host.include_dirs, &system].concat();
        installed.retain(|_| !env.is_on(NO_FAST_PATHS));
        let archives =
            recipe.needs.device_archives.iter().filter_map(|it| Some(it.parent()?.into()));
        Ok(Self {
            toolkit_folders: recipe.gpu.iter().flat_map(Gpu::folders).collect(),
            library_folders: archives.chain(recipe.needs.library_includes.clone()).collect(),
            architectures: tools.into_iter().flat_map(|(_, tool)| tool.architectures).collect(),
            compiles,
            device_link,
            link,
            link_key,
            key,
            dll_folders,
            installed,
            split: halves.as_ref().map(|(note, _)| *note),
            generated: halves.into_iter().flat_map(|(_, it)| it).collect(),
            warnings,
            gpu: recipe.gpu,
        })
    }

    fn split(spec: &Spec, env: &Env, store: &Store) -> Option<(Key, [Source; 2])> {
        let (bindings, Source::Text { name, text }) =
            spec.bindings.as_ref().zip(spec.sources.first())?
        else {
            return None;
        };
        // These may bring casters or macros that the source itself does not show.
        let is_hidden = |flag: &OsString| {
            ["-include", "-imacros", "@", "-x", "/"].iter().any(|it| words::starts_with(flag, it))
        };
        if env.is_on(NO_FAST_PATHS) || cfg!(windows) || spec.cflags.iter().any(is_hidden) {
            return None;
        }
        let note =
            Key::builder("does not split").bytes("text", text).texts("word", &spec.cflags).finish();
        let [code, bindings] = bindings.split(text).filter(|_| store.note::<()>(note).is_none())?;
        Some((
            note,
            [(name.clone(), code), ("bindings.cpp".into(), bindings)]
                .map(|(name, text)| Source::Text { name, text }),
        ))
    }

    /// With link-time optimisation, linkers differ.
    pub fn has_intermediate_code(&self) -> bool {
        self.compiles.iter().any(|compile| compile.compilation.mentions("-flto"))
    }

    /// As a person would type them, in their order.
    pub fn plain_commands(&self) -> impl Iterator<Item = Vec<OsString>> {
        let compilations = || self.compiles.iter().map(|compile| &compile.compilation);
        let kernels = compilations().filter(|it| it.language() == Language::Cuda);
        let kernels: Vec<_> = kernels.map(Compilation::object_name).collect();
        let objects = compilations().map(Compilation::object_name);
        let objects: Vec<_> =
            objects.chain(self.device_link.iter().map(DeviceLink::object_name)).collect();
        let device_link = self.device_link.as_ref().map(|link| link.plain_command(&kernels));
        compilations()
            .map(Compilation::plain_command)
            .chain(device_link)
            .chain([self.link.plain_command(&objects)])
    }

    /// Whether a compiler has turned out to be of another kind than this plan was made for.
    pub fn is_outdated(&self, env: &Env, store: &Store) -> Result<bool, Error> {
        let all =
            self.compiles.iter().map(|it| it.compilation.compiler()).chain([self.link.compiler()]);
        let (mut seen, mut is_outdated) = (HashSet::new(), false);
        for compiler in all.filter(|compiler| seen.insert(compiler.words())) {
            is_outdated |= compiler.has_changed_kind(env, store)?;
        }
        Ok(is_outdated)
    }

    /// In the order of the inputs in the whole extension's manifest.
    pub fn roots(&self) -> Vec<&Roots> {
        self.compiles
            .iter()
            .map(|compile| compile.compilation.roots())
            .chain(self.device_link.iter().map(DeviceLink::roots))
            .chain([self.link.roots()])
            .collect()
    }
}

impl Unit {
    fn read(
        source: &Source,
        spec: &Spec,
        host: &Host,
        env: &Env,
        store: &Store,
    ) -> Result<Self, Error> {
        let (path, text, digest) = match source {
            Source::File(path) => {
                let path = env.absolute(path);
                let (text, digest, _) = store.files().read(&path).map_err(Error::Source)?;
                (path, Cow::from(text), digest)
            }
            Source::Text { name, text } if text.len() as u64 > LARGEST_SOURCE => {
                return Err(Error::Invalid(format!(
                    "`{name}` is larger than {} MiB",
                    LARGEST_SOURCE >> 20
                )));
            }
            Source::Text { name, text } => {
                let stored = store.add_text(name, text)?;
                (store.path(&stored), text.into(), stored.digest)
            }
        };
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return Err(Error::Invalid(format!(
                "`{}` is in UTF-16, which compilers do not read: save it as UTF-8",
                path.display()
            )));
        }
        let language = match Language::of(&path)? {
            Language::C
                if spec.torch_call().is_some()
                    && path.extension().is_some_and(|suffix| suffix == "c") =>
            {
                Language::Cpp
            }
            Language::Cuda if gpu::is_hip(spec, host) => Language::Hip,
            language => language,
        };
        let is_inline = matches!(source, Source::Text { .. });
        let sought = match is_inline {
            true => sought_beside(&text, &spec.workdir(env)),
            false => Some(Vec::new()),
        };
        Ok(Self {
            path,
            language,
            digest,
            heavy_header: Prelude::header_for(&text),
            is_inline,
            names_own_path: !is_inline && !spec.is_for_a_wheel() && text.contains_str("__FILE__"),
            uses_name: nameless::uses_name(&text),
            looks_in_workdir: sought.is_none_or(|all| all.iter().any(|it| it.is_file())),
        })
    }

    fn compile(&self, tool: &Tool, recipe: &Recipe, spec: &Spec, env: &Env) -> Compile {
        let mut flags = Vec::new();
        if self.looks_in_workdir {
            flags.push(words::joined("-iquote", &recipe.workdir));
        }
        if !self.language.is_for_gpus() {
            flags.extend(recipe.needs.first_macro().cloned());
        }
        flags.extend_from_slice(&tool.flags);
        let compilation = Compilation::new(
            &tool.compiler,
            self.language,
            flags,
            &self.path,
            &recipe.workdir,
            env,
        );
        let compilation = compilation
            .naming_own_path(self.names_own_path)
            .leaving_its_folders(spec.is_for_a_wheel());
        let header = self.heavy_header.filter(|_| compilation.can_use_precompiled());
        let prelude = header.map(|header| {
            let flags: Vec<_> = tool.flags_without_name(recipe).cloned().collect();
            Prelude::new(header, &tool.compiler, &flags, &recipe.workdir)
        });
        let hides_name = || {
            let mentions = |flag: &OsString| {
                [NAME_MACRO, "-flto"].iter().any(|it| flag.as_encoded_bytes().contains_str(it))
            };
            let kind = tool.compiler.kind();
            matches!(kind.family, Family::Gcc | Family::Clang | Family::Nvcc)
                && kind.platform == Platform::Linux
                && spec.package_call().is_none()
                && is_identifier(&spec.name)
                && !self.uses_name
                && !tool
                    .flags_without_name(recipe)
                    .chain(tool.compiler.other_options())
                    .any(mentions)
        };
        let mut compile = Compile {
            compilation,
            key: Key::builder(""),
            demand: self.demand(tool, recipe, spec),
            prelude,
            is_inline: self.is_inline,
            is_plain: false,
            name_macro: recipe.needs.name_macro.clone().filter(|_| hides_name()),
            source: self.digest,
            revision: match spec.uses(Dependency::Torch) || self.language.is_for_gpus() {
                true => Revision::Corrected,
                false => Revision::First,
            },
            native_gpus: tool.native_gpus.clone(),
        };
        compile.key = compile.key_of(&compile.compilation, env);
        compile
    }

    /// Generated extensions differ in name and text, yet need much the same memory.
    fn demand(&self, tool: &Tool, recipe: &Recipe, spec: &Spec) -> Demand {
        let file = if self.is_inline {
            self.path.file_name().unwrap_or_default()
        } else {
            self.path.as_os_str()
        };
        let flags = tool.flags_without_name(recipe);
        let subject =
            Key::builder("source").text("file", file).texts("word", tool.compiler.words());
        let subject = subject.texts("word", flags).texts("header", self.heavy_header).finish();
        Demand::of_compile(subject, self.language, spec.uses(Dependency::Torch))
    }
}
