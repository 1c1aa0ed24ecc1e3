//! The compiler for each language of a request, with its flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_cache::Store;
use ferrule_prelude::Command;
use ferrule_sys::{Env, Platform};
use ferrule_toolchain::compilers::{Candidate, Search};
use ferrule_toolchain::cuda::Toolkit;
use ferrule_toolchain::response_files::{self, Expansion};
use ferrule_toolchain::rocm::Rocm;
use ferrule_toolchain::{Compiler, Language, Role, visual_studio};

use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::observer::Observer;
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::gpu::{cuda, hip, targets};
use crate::plan::recipe::Recipe;
use crate::request::dependency::Dependency;
use crate::request::host::Host;
use crate::request::spec::Spec;

#[derive(Clone)]
pub(crate) struct Tool {
    pub compiler: Compiler,
    pub flags: Vec<OsString>,
    /// The flags that choose GPU architectures.
    pub architectures: Vec<OsString>,
    pub native_gpus: String,
    pub warnings: Vec<String>,
    /// The warning that some of the targets were left out.
    pub retired_targets: Option<String>,
    /// The flag with the extension's name, if there is one.
    pub name_macro: Option<OsString>,
}

impl Tool {
    pub fn new(
        language: Language,
        recipe: &Recipe,
        store: &Store,
        observer: &mut dyn Observer,
    ) -> Result<Self, Error> {
        match &recipe.gpu {
            Some(Gpu::Cuda(toolkit)) if language.is_for_gpus() => {
                Self::nvcc(toolkit, recipe, store, observer)
            }
            Some(Gpu::Rocm(rocm)) if language.is_for_gpus() => {
                Self::hip(rocm, recipe, store, observer)
            }
            _ => Self::host(language, recipe, store),
        }
    }

    /// A compiler with the flags that another build system gave it.
    pub fn as_given(compiler: Compiler, flags: Vec<OsString>) -> Self {
        let (architectures, native_gpus, warnings, retired_targets, name_macro) =
            Default::default();
        Self { compiler, flags, architectures, native_gpus, warnings, retired_targets, name_macro }
    }

    pub fn flags_without_name(&self) -> impl Iterator<Item = &OsString> {
        self.flags.iter().filter(|flag| Some(*flag) != self.name_macro.as_ref())
    }

    /// The command as a prelude sees it, for a build that is no wheel's.
    pub fn command<'a>(
        &'a self,
        language: Language,
        workdir: &'a Path,
        host: &'a Host,
        installed: &'a [PathBuf],
    ) -> Command<'a> {
        Command {
            language,
            compiler: &self.compiler,
            flags: &self.flags,
            name_flag: self.name_macro.as_ref(),
            workdir,
            is_for_wheel: false,
            python_folders: &host.include_dirs,
            installed,
        }
    }

    pub fn host(language: Language, recipe: &Recipe, store: &Store) -> Result<Self, Error> {
        let Recipe { spec, host, env, .. } = *recipe;
        Self::of_host(host_compiler(language, spec, host, env, store)?, language, recipe)
    }

    pub fn of_host(compiler: Compiler, language: Language, recipe: &Recipe) -> Result<Self, Error> {
        let Recipe { spec, host, env, .. } = *recipe;
        let framework = host
            .framework
            .as_ref()
            .filter(|_| spec.uses(Dependency::Framework) && language == Language::Cpp);
        let flags = recipe.host_flags(language, compiler.kind());
        let compiler = compiler.for_flags(&flags, &recipe.workdir, env)?;
        let objection = framework.and_then(|it| it.objection_to(compiler.kind(), env));
        let (warnings, name_macro) = (Vec::from_iter(objection), recipe.needs.name_macro.clone());
        Ok(Self { warnings, name_macro, ..Self::as_given(compiler, flags) })
    }

    fn nvcc(
        toolkit: &Toolkit,
        recipe: &Recipe,
        store: &Store,
        observer: &mut dyn Observer,
    ) -> Result<Self, Error> {
        let Recipe { spec, host, env, .. } = *recipe;
        let own = toolkit.nvcc.clone().map(|nvcc| vec![nvcc.into()]);
        let words = cuda::nvcc_command(env)?
            .or(own)
            .ok_or_else(|| Error::setup("no nvcc was found", "set CUDA_HOME"))?;
        let variables = visual_studio::variables(host.platform, env);
        let found = Candidate { words, variables, ..Candidate::default() };
        let compiler = Compiler::new(found, Role::Nvcc, env, store)?;
        let mismatch = cuda::check_nvcc(&compiler, toolkit, host, env)?;
        let indirect = recipe.nvcc_variables.concat();
        let indirect = unless_variable_wins(indirect, FRAMEWORK.cuda_arch_variable, recipe);
        let choice = cuda::choose_architectures(
            spec.cuda_archs.as_deref(),
            (&recipe.nvcc_options, &indirect),
            toolkit.version,
            env,
            observer,
        )?;
        let fit = |flags: &[OsString]| {
            let (flags, retired) = targets::without_retired(flags, &compiler, env);
            (targets::narrowed(&flags, &recipe.all_nvcc_options(), env), retired)
        };
        let (flags, retired) = fit(&recipe.nvcc_flags(&choice.flags)?);
        let (architectures, _) = fit(&choice.flags);
        Ok(Self {
            compiler: compiler.for_flags(&flags, &recipe.workdir, env)?,
            flags,
            architectures,
            native_gpus: choice.native_gpus,
            name_macro: recipe.needs.name_macro.clone(),
            warnings: mismatch.into_iter().chain(choice.warning).collect(),
            retired_targets: retired,
        })
    }

    fn hip(
        rocm: &Rocm,
        recipe: &Recipe,
        store: &Store,
        observer: &mut dyn Observer,
    ) -> Result<Self, Error> {
        let Recipe { spec, host, env, .. } = *recipe;
        let (found, own_flags) = rocm.compiler(env)?;
        let compiler = Compiler::new(found, Role::Hip, env, store)?;
        let compiler = compiler.for_flags(&recipe.hip_flags(&[]), &recipe.workdir, env)?;
        let given = [&recipe.cflags[..], &recipe.cuda_flags].concat();
        let indirect = compiler.other_options().cloned().collect();
        let indirect = unless_variable_wins(indirect, FRAMEWORK.rocm_arch_variable, recipe);
        let choice = hip::choose_architectures(
            spec.cuda_archs.as_deref(),
            (&given, &indirect),
            host,
            env,
            observer,
        )?;
        Ok(Self {
            compiler,
            flags: [own_flags.clone(), recipe.hip_flags(&choice.flags)].concat(),
            architectures: [own_flags, choice.flags].concat(),
            native_gpus: choice.native_gpus,
            name_macro: recipe.needs.name_macro.clone(),
            warnings: Vec::from_iter(choice.warning),
            retired_targets: None,
        })
    }
}

/// The `options` from the compiler's variables. They are dropped if `variable` is set and the front
/// lets it choose the architectures in spite of them.
fn unless_variable_wins(
    mut options: Vec<OsString>,
    variable: &str,
    recipe: &Recipe,
) -> Vec<OsString> {
    if recipe.spec.conventions.arch_variable_wins && recipe.env.get(variable).is_some() {
        // Keep `native`, since the GPUs that it resolves to must still be in the key.
        options.retain(|option| option.to_string_lossy().ends_with("native"));
        options.iter_mut().for_each(|option| *option = "native".into());
    }
    options
}

pub(crate) fn host_compiler(
    language: Language,
    spec: &Spec,
    host: &Host,
    env: &Env,
    store: &Store,
) -> Result<Compiler, Error> {
    let mut found = with_search(language, spec, host, env, |search| search.run())?;
    found.words = response_files::expand(&found.words, &spec.workdir(env), Expansion::All)?;
    Ok(Compiler::new(found, Role::Host, env, store)?.with_target(&target_triple(host)))
}

pub(crate) fn with_search<T>(
    language: Language,
    spec: &Spec,
    host: &Host,
    env: &Env,
    act: impl FnOnce(&Search) -> T,
) -> T {
    let package = |name: &str| host.package(name).into_iter().next();
    act(&Search {
        env,
        language,
        platform: host.platform,
        for_triton: spec.conventions.has_own_compilers,
        package: &package,
        python_compiler: host.compiler.as_deref(),
        allows_zig: !spec.uses(Dependency::Framework),
    })
}

fn target_triple(host: &Host) -> String {
    let system = match (host.platform, &host.glibc) {
        (Platform::Linux, Some(version)) => format!("linux-gnu.{version}"),
        (Platform::Linux, None) => "linux-musl".into(),
        (Platform::MacOs, _) => "macos".into(),
        (Platform::Windows, _) => "windows-gnu".into(),
    };
    format!("{}-{system}", std::env::consts::ARCH)
}
