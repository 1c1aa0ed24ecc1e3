//! The plan: each step's command and key. Making it starts no process.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use ferrule_cache::{Key, KeyBuilder, Roots, Store};
use ferrule_sys::{Env, argv};
use ferrule_toolchain::{Compilation, DeviceLink, Language, Linking, Omit, OutputFlag, standard};

use crate::error::Error;
use crate::plan::demand::Demand;
use crate::plan::discovery::Discovery;
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::recipe::Recipe;
use crate::plan::revision::Revision;
use crate::plan::source::Unit;
use crate::plan::tool::Tool;
use crate::request::dependency::Dependency;
use crate::request::policy::{NO_FAST_PATHS, Policy, STRICT, VERIFY};
use crate::request::spec::Spec;

pub(crate) struct Plan {
    pub compiles: Vec<Compile>,
    pub device_link: Option<DeviceLink>,
    pub link: Linking,
    /// The link's key without the objects' digests, which are not known yet.
    pub link_key: KeyBuilder,
    /// The key of the whole extension.
    pub key: Key,
    /// Where Windows may find the DLLs that the library needs.
    pub dll_folders: Vec<PathBuf>,
    /// The folders of headers and libraries that only a package manager changes.
    pub installed: Vec<PathBuf>,
    /// The folders of the GPU toolkit's headers and libraries.
    pub toolkit_folders: Vec<PathBuf>,
    /// The folders of the headers and archives of the libraries among the dependencies.
    pub library_folders: Vec<PathBuf>,
    pub gpu: Option<Gpu>,
    /// The flags by which Ferrule chose the GPU architectures.
    pub architectures: Vec<OsString>,
    /// Warnings to show only if there is something to build. A hit is silent.
    pub warnings: Vec<String>,
}

/// The step that compiles one source.
#[derive(Clone)]
pub(crate) struct Compile {
    pub compilation: Compilation,
    pub key: KeyBuilder,
    /// Identifies this compile across edits and renames. It covers the file's name, the compiler's
    /// path and the flags, but neither the text nor the extension's name.
    pub subject: Key,
    pub demand: Demand,
    pub tool: Arc<Tool>,
    pub unit: Unit,
    pub output_flag: Option<OutputFlag>,
}

impl Compile {
    fn new(unit: Unit, tool: Arc<Tool>, recipe: &Recipe, policy: &Policy) -> Self {
        let Recipe { spec, env, .. } = *recipe;
        let mut flags =
            Vec::from_iter(unit.looks_in_workdir.then(|| argv::joined("-iquote", &recipe.workdir)));
        flags.extend(recipe.needs.first_macro().filter(|_| !unit.language.is_for_gpus()).cloned());
        flags.extend_from_slice(&tool.flags);
        let compilation = Compilation::new(
            &tool.compiler,
            unit.language,
            flags,
            &unit.path,
            &recipe.workdir,
            env,
        )
        .naming_own_path(unit.names_own_path)
        .for_wheel(spec.is_for_a_wheel());
        let is_in_workdir = unit.is_inline && spec.build_folder.is_some();
        let compilation = match Omit::read(env) {
            Omit::Everywhere => compilation,
            _ => compilation.with_real_paths(recipe.installed_folders(), is_in_workdir),
        };
        let revision = match unit.language {
            Language::C if !spec.uses(Dependency::Framework) => {
                Revision::of_plain_c(&compilation, &tool.flags, &recipe.installed_folders())
            }
            language => Revision::latest(language),
        };
        Self::of(compilation, (unit, revision), tool, spec, env, policy)
    }

    pub fn of(
        compilation: Compilation,
        (unit, revision): (Unit, Revision),
        tool: Arc<Tool>,
        spec: &Spec,
        env: &Env,
        policy: &Policy,
    ) -> Self {
        // Leave out the extension's name and the text: generated extensions differ in both, yet
        // need much the same memory.
        let subject = Key::builder("source")
            .text("file", unit.shown_path())
            .texts("word", tool.compiler.words());
        let subject = subject
            .texts("word", tool.flags_without_name())
            .texts("header", unit.heavy_header)
            .finish();
        let has_framework = spec.uses(Dependency::Framework);
        let demand = Demand::of_compile(subject, unit.language, has_framework);
        // A result that was never verified must not serve someone who asks for that.
        let is_verified = policy.verifies && compilation.language() == Language::Cuda;
        let key = revised(compilation.key(env), revision, policy)
            .digest("source", unit.digest_of_code.unwrap_or(unit.digest))
            .text("gpus", &tool.native_gpus)
            .texts("variable", is_verified.then_some(VERIFY))
            // Without that switch, the result under this key may have been built with a raised standard.
            .texts("variable", (policy.is_strict && has_framework).then_some(STRICT));
        let output_flag = compilation.output_flag();
        Self { compilation, key, subject, demand, tool, unit, output_flag }
    }

    /// The same step, under the same key, with the C++ standard `least` in the place of an older one.
    pub fn with_standard(&self, least: u32) -> Self {
        let tool = Tool {
            flags: standard::all_raised(&self.tool.flags, least),
            ..Tool::clone(&self.tool)
        };
        Self {
            compilation: self.compilation.clone().with_standard(least),
            subject: Key::builder("raised standard")
                .digest("source", self.subject.digest())
                .finish(),
            tool: tool.into(),
            ..self.clone()
        }
    }

    /// Why the source must be compiled even if its object is cached.
    pub fn reason_to_rerun(&self, policy: &Policy) -> Option<String> {
        let flag = self.output_flag.as_ref().filter(|_| policy.may_build);
        let keeping = || flag.map(|it| format!("`{it}` asks for files that only a compile makes"));
        policy.is_forced.then(|| "`force` is set".into()).or_else(keeping)
    }
}

/// Adds the revision and `FERRULE_NO_FAST_PATHS` to a key. Someone who turns the fast paths off
/// must not get a cached result that one of them made.
fn revised(key: KeyBuilder, revision: Revision, policy: &Policy) -> KeyBuilder {
    key.text("revision", revision.text())
        .texts("variable", (!policy.has_fast_paths).then_some(NO_FAST_PATHS))
}

/// Compilers name files such as those of `--coverage` after the source. Two sources may share a name,
/// and so do all extensions' inline ones.
fn keep_outputs_apart(compiles: &mut [Compile], spec: &Spec) {
    let mut seen = HashSet::new();
    for (index, Compile { compilation, unit, .. }) in compiles.iter_mut().enumerate() {
        if unit.is_inline && spec.build_folder.is_none() {
            compilation.output_prefix = format!("{}-", spec.name);
        }
        if !seen.insert(compilation.object_name()) {
            compilation.output_prefix += &format!("{}-", index + 1);
        }
    }
}

impl Plan {
    pub fn new(found: Discovery, policy: &Policy) -> Self {
        let Discovery { recipe, sources, device_link, link, .. } = found;
        let Recipe { spec, env, .. } = recipe;
        // Keep the order of the sources: it is the link order, in which static initialisers run.
        let mut compiles: Vec<_> = sources
            .into_iter()
            .map(|(unit, tool)| Compile::new(unit, tool, &recipe, policy))
            .collect();
        keep_outputs_apart(&mut compiles, spec);

        // Only the framework's extensions get a fast linker.
        let revision =
            if spec.uses(Dependency::Framework) { Revision::Cut } else { Revision::First };
        let link_key = revised(link.key(env), revision, policy);
        let steps = compiles.iter().map(|compile| compile.key.finish());
        let steps = steps.chain(device_link.iter().map(|link| link.key(env).finish()));
        let key = link_key.clone().digests("compile", steps.map(Key::digest)).finish();

        let mut installed = recipe.installed_folders();
        installed.retain(|_| policy.has_fast_paths);
        let archives =
            recipe.needs.device_archives.iter().filter_map(|it| Some(it.parent()?.into()));
        Self {
            toolkit_folders: recipe.gpu.iter().flat_map(Gpu::folders).collect(),
            library_folders: archives.chain(recipe.needs.library_includes.clone()).collect(),
            architectures: found.architectures,
            compiles,
            device_link,
            link,
            link_key,
            key,
            dll_folders: found.dll_folders,
            installed,
            warnings: found.warnings,
            gpu: recipe.gpu,
        }
    }

    /// Why a step must run even if the extension is cached.
    pub fn reason_to_rerun(&self, policy: &Policy) -> Option<String> {
        self.compiles.iter().find_map(|it| it.reason_to_rerun(policy))
    }

    /// The steps' commands in order, as a person would type them.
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

    /// Each step's roots, in the order of the inputs in the whole extension's manifest.
    pub fn roots(&self) -> Vec<&Roots> {
        self.compiles
            .iter()
            .map(|compile| compile.compilation.roots())
            .chain(self.device_link.iter().map(DeviceLink::roots))
            .chain([self.link.roots()])
            .collect()
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::plan::discovery::tests::plan_for;
    use crate::request::spec::{Source, Spec};

    fn spec(folder: &str, cflags: &[&str]) -> Spec {
        let sources =
            ["b.c", "a.cpp"].map(|name| Source::File(Path::new(folder).join(name))).into();
        Spec { name: "demo".into(), sources, cflags: argv::list(cflags), ..Spec::default() }
    }

    #[test]
    fn each_language_gets_its_own_flags_and_the_link_keeps_the_order() {
        let plan = plan_for(&spec("/project", &["-std=c11", "-DA=1"]), &[], "text");
        assert_eq!(
            Vec::from_iter(plan.plain_commands().map(|it| argv::quote(&it))),
            [
                "/tools/gcc -fPIC -O2 -std=c11 -DA=1 -c /project/b.c -o b.o",
                "/tools/g++ -fPIC -std=c++17 -O2 -DA=1 -c /project/a.cpp -o a.o",
                "/tools/g++ b.o a.o -shared -o demo.so",
            ]
        );
    }

    #[test]
    fn a_chosen_optimisation_level_replaces_the_default() {
        let plan = plan_for(&spec("/project", &["-O0"]), &[], "text");
        assert!(
            plan.compiles
                .iter()
                .all(|it| it.compilation.mentions("-O0") && !it.compilation.mentions("-O2"))
        );
    }

    #[test]
    fn the_key_follows_text_flags_and_variables_but_not_the_folder() {
        let key =
            |folder, cflags, variables, text| plan_for(&spec(folder, cflags), variables, text).key;
        let usual = key("/project", &[], &[], "text");
        assert_eq!(key("/moved", &[], &[("EDITOR", "ed")], "text"), usual);
        let others = [
            usual,
            key("/project", &[], &[], "edited"),
            key("/project", &["-DA"], &[], "text"),
            key("/project", &[], &[("CPATH", "/headers")], "text"),
            key("/project", &[], &[(NO_FAST_PATHS, "1")], "text"),
        ];
        assert_eq!(HashSet::from(others).len(), others.len());
    }

    #[test]
    fn a_new_name_changes_the_link_alone() {
        let [old, new] = ["old", "new"].map(|name| {
            plan_for(&Spec { name: name.into(), ..spec("/project", &[]) }, &[], "text")
        });
        let objects = |plan: &Plan| Vec::from_iter(plan.compiles.iter().map(|it| it.key.finish()));
        assert_eq!(objects(&old), objects(&new));
        assert_ne!(old.key, new.key);
    }

    #[test]
    fn without_fast_paths_no_folder_is_trusted_to_stay_the_same() {
        assert!(!plan_for(&spec("/project", &[]), &[], "").installed.is_empty());
        assert!(plan_for(&spec("/project", &[]), &[(NO_FAST_PATHS, "1")], "").installed.is_empty());
    }
}
