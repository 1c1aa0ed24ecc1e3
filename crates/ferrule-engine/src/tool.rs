//! The compiler for each language of a request, with its flags.

use std::ffi::OsString;

use ferrule_cache::Store;
use ferrule_toolchain::cuda::Toolkit;
use ferrule_toolchain::discover::{Candidate, Search};
use ferrule_toolchain::response_files::{self, Expansion};
use ferrule_toolchain::rocm::Rocm;
use ferrule_toolchain::{Compiler, Env, Language, Platform, Role, nvcc, visual_studio};

use crate::gpu::Gpu;
use crate::recipe::Recipe;
use crate::spec::Style;
use crate::{Dependency, Error, Front, Host, Spec, cuda, hip};

pub(crate) struct Tool {
    pub compiler: Compiler,
    pub flags: Vec<OsString>,
    /// Those of the flags that choose GPU architectures.
    pub architectures: Vec<OsString>,
    pub native_gpus: String,
    pub warnings: Vec<String>,
}

impl Tool {
    pub fn new(
        language: Language,
        recipe: &Recipe,
        store: &Store,
        front: &mut dyn Front,
    ) -> Result<Self, Error> {
        match &recipe.gpu {
            Some(Gpu::Cuda(toolkit)) if language.is_for_gpus() => {
                Self::nvcc(toolkit, recipe, store, front)
            }
            Some(Gpu::Rocm(rocm)) if language.is_for_gpus() => {
                Self::hip(rocm, recipe, store, front)
            }
            _ => Self::host(language, recipe, store),
        }
    }

    pub fn flags_without_name<'a>(
        &'a self,
        recipe: &'a Recipe,
    ) -> impl Iterator<Item = &'a OsString> {
        self.flags.iter().filter(|flag| Some(*flag) != recipe.needs.name_macro.as_ref())
    }

    pub fn host(language: Language, recipe: &Recipe, store: &Store) -> Result<Self, Error> {
        let Recipe { spec, host, env, .. } = *recipe;
        let compiler = host_compiler(language, spec, host, env, store)?;
        let torch = host
            .torch
            .as_ref()
            .filter(|_| spec.uses(Dependency::Torch) && language == Language::Cpp);
        let flags = recipe.host_flags(language, compiler.kind());
        let compiler = compiler.for_flags(&flags, &recipe.workdir, env)?;
        Ok(Self {
            flags,
            warnings: Vec::from_iter(
                torch.and_then(|torch| torch.objection_to(compiler.kind(), env)),
            ),
            compiler,
            architectures: Vec::new(),
            native_gpus: String::new(),
        })
    }

    fn nvcc(
        toolkit: &Toolkit,
        recipe: &Recipe,
        store: &Store,
        front: &mut dyn Front,
    ) -> Result<Self, Error> {
        let Recipe { spec, host, env, .. } = *recipe;
        let own = toolkit.nvcc.clone().map(|nvcc| vec![nvcc.into()]);
        let words = nvcc::command_from_env(env)?
            .or(own)
            .ok_or_else(|| Error::setup("no nvcc was found", "set CUDA_HOME"))?;
        let variables = visual_studio::variables(host.platform, env);
        let compiler = Compiler::new(
            Candidate { words, variables, ..Candidate::default() },
            Role::Nvcc,
            env,
            store,
        )?;
        let mismatch = cuda::check_nvcc(&compiler, toolkit, host, env)?;
        let choice = cuda::choose_architectures(
            spec.cuda_archs.as_deref(),
            (
                &recipe.nvcc_options,
                &unless_torch_ignores(recipe.nvcc_variables.concat(), cuda::ARCH_VARIABLE, recipe),
            ),
            toolkit.version,
            env,
            front,
        )?;
        let flags = recipe.nvcc_flags(&choice.flags)?;
        Ok(Self {
            compiler: compiler.for_flags(&flags, &recipe.workdir, env)?,
            flags,
            architectures: choice.flags,
            native_gpus: choice.native_gpus,
            warnings: mismatch.into_iter().chain(choice.warning).collect(),
        })
    }

    fn hip(
        rocm: &Rocm,
        recipe: &Recipe,
        store: &Store,
        front: &mut dyn Front,
    ) -> Result<Self, Error> {
        let Recipe { spec, host, env, .. } = *recipe;
        let (found, own_flags) = rocm.compiler(env)?;
        let compiler = Compiler::new(found, Role::Hip, env, store)?;
        let compiler = compiler.for_flags(&recipe.hip_flags(&[]), &recipe.workdir, env)?;
        let given = [&recipe.cflags[..], &recipe.cuda_flags].concat();
        let indirect = unless_torch_ignores(
            compiler.other_options().cloned().collect(),
            hip::ARCH_VARIABLE,
            recipe,
        );
        let choice = hip::choose_architectures(
            spec.cuda_archs.as_deref(),
            (&given, &indirect),
            host,
            env,
            front,
        )?;
        Ok(Self {
            compiler,
            flags: [own_flags.clone(), recipe.hip_flags(&choice.flags)].concat(),
            architectures: [own_flags, choice.flags].concat(),
            native_gpus: choice.native_gpus,
            warnings: Vec::from_iter(choice.warning),
        })
    }
}

/// torch builds for the architectures in its variable, whatever others the compiler's variables add.
fn unless_torch_ignores(
    mut options: Vec<OsString>,
    variable: &str,
    recipe: &Recipe,
) -> Vec<OsString> {
    if recipe.spec.follows_torch() && recipe.env.get(variable).is_some() {
        // What `native` means is still a part of the key.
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
    Ok(Compiler::new(found, Role::Host, env, store)?.with_zig_target(|| zig_target(host)))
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
        for_triton: matches!(spec.style, Style::Triton { .. }),
        package: &package,
        python_compiler: host.compiler.as_deref(),
        allows_zig: !spec.uses(Dependency::Torch),
    })
}

fn zig_target(host: &Host) -> String {
    let system = match (host.platform, &host.glibc) {
        (Platform::Linux, Some(version)) => format!("linux-gnu.{version}"),
        (Platform::Linux, None) => "linux-musl".into(),
        (Platform::MacOs, _) => "macos".into(),
        (Platform::Windows, _) => "windows-gnu".into(),
    };
    format!("{}-{system}", std::env::consts::ARCH)
}
