//! All that a plan needs from this machine: the sources' texts, the toolkit and the compilers.
//!
//! Discovery starts a process only to identify a compiler that the cache does not know yet.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrule_cache::Store;
use ferrule_sys::argv;
use ferrule_toolchain::{Compiler, DeviceLink, Language, Linking, library_folders};

use crate::error::Error;
use crate::observer::Observer;
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::gpu::{cuda, targets};
use crate::plan::recipe::Recipe;
use crate::plan::source::Unit;
use crate::plan::tool::{self, Tool};
use crate::request::Request;
use crate::request::spec::Source;

pub(crate) struct Discovery<'a> {
    pub recipe: Recipe<'a>,
    /// The sources in the caller's order, each with its compiler.
    pub sources: Vec<(Unit, Arc<Tool>)>,
    /// The flags by which Ferrule chose the GPU architectures.
    pub architectures: Vec<OsString>,
    pub device_link: Option<DeviceLink>,
    pub link: Linking,
    pub dll_folders: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

type Tools = Vec<(Language, Arc<Tool>)>;

impl<'a> Discovery<'a> {
    pub fn run(
        Request { spec, host, env, .. }: Request<'a>,
        store: &Store,
        observer: &mut dyn Observer,
    ) -> Result<Self, Error> {
        spec.validate()?;
        let read = |source: &Source| Unit::read(source, spec, host, env, store);
        let mut units = spec.sources.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        // Drop duplicates. Overlapping globs can name a file twice, and it would then fail to link.
        let mut named = HashSet::new();
        units.retain(|unit| named.insert(unit.path.clone()));
        let recipe = Recipe::new(spec, host, env)?;
        for path in &recipe.needs.sources {
            units.push(read(&Source::File(path.clone()))?);
        }
        let mut tools = Tools::new();
        for language in [Language::Cuda, Language::Hip, Language::Cpp, Language::C] {
            if units.iter().any(|unit| unit.language == language) {
                tools.push((language, Tool::new(language, &recipe, store, observer)?.into()));
            }
        }
        Self::with_tools(recipe, units, &tools, || {
            tool::host_compiler(Language::Cpp, spec, host, env, store)
        })
    }

    /// `cpp_compiler` is called only if the link needs one and no source is C++.
    fn with_tools(
        recipe: Recipe<'a>,
        units: Vec<Unit>,
        tools: &Tools,
        cpp_compiler: impl FnOnce() -> Result<Compiler, Error>,
    ) -> Result<Self, Error> {
        let Recipe { spec, env, ref workdir, .. } = recipe;
        let mut device_link = None;
        if let Some(nvcc) = tool_for(Language::Cuda, tools)
            && let Some(flags) = recipe.device_link_flags(&nvcc.architectures)?
        {
            let (flags, _) = targets::without_retired(&flags, &nvcc.compiler, env);
            let nvcc = nvcc.compiler.clone().for_link(&flags, workdir, env)?;
            device_link = Some(DeviceLink::new(&nvcc, flags, workdir, env));
        }
        let (linker, flags) = host_linker(&recipe, tools, device_link.is_some(), cpp_compiler)?;
        let product = spec.product_name(linker.kind().platform);
        let toolkit = recipe.gpu.as_ref().and_then(Gpu::cuda);
        let mismatch = toolkit.and_then(|it| cuda::version_warning(recipe.host, it));
        let with_tool =
            |unit: Unit| tool_for(unit.language, tools).cloned().map(|tool| (unit, tool));
        Ok(Self {
            sources: units.into_iter().filter_map(with_tool).collect(),
            architectures: tools.iter().flat_map(|(_, tool)| tool.architectures.clone()).collect(),
            dll_folders: dll_folders(&linker, &flags, workdir),
            link: Linking::new(&linker, flags, product, workdir, env),
            warnings: mismatch
                .into_iter()
                .chain(tools.iter().flat_map(|(_, tool)| tool.warnings.clone()))
                .collect(),
            recipe,
            device_link,
        })
    }
}

/// The compiler that drives the link of the product, with the link's flags.
fn host_linker(
    recipe: &Recipe,
    tools: &Tools,
    has_device_link: bool,
    cpp_compiler: impl FnOnce() -> Result<Compiler, Error>,
) -> Result<(Compiler, Vec<OsString>), Error> {
    let is_plain_c = tools.len() == 1
        && recipe.needs.link_flags.is_empty()
        && !recipe.spec.names_its_libraries();
    // HIP's compiler links relocatable device code as a part of the host's link.
    let hip = tool_for(Language::Hip, tools).filter(|hip| {
        recipe.cuda_flags.iter().chain(hip.compiler.other_options()).any(|it| it == "-fgpu-rdc")
    });
    let tool = hip
        .or(tool_for(Language::Cpp, tools))
        .or(tool_for(Language::C, tools).filter(|_| is_plain_c));
    let compiler = tool.map_or_else(cpp_compiler, |tool| Ok(tool.compiler.clone()))?;
    let mut flags = recipe.link_flags(compiler.kind(), has_device_link)?;
    flags.extend(hip.iter().flat_map(|hip| {
        [argv::list(&["-fgpu-rdc", "--hip-link"]), hip.architectures.clone()].concat()
    }));
    Ok((compiler.for_link(&flags, &recipe.workdir, recipe.env)?, flags))
}

fn dll_folders(linker: &Compiler, flags: &[OsString], workdir: &Path) -> Vec<PathBuf> {
    let libs = library_folders(flags).into_iter().map(|folder| workdir.join(folder));
    let folders = libs
        .flat_map(|lib| [lib.join("../bin"), lib.join("../../bin"), lib])
        .chain(linker.program().parent().map(PathBuf::from));
    folders.filter(|folder| cfg!(windows) && folder.is_dir()).collect()
}

fn tool_for(language: Language, tools: &Tools) -> Option<&Arc<Tool>> {
    tools.iter().find(|(own, _)| *own == language).map(|(_, tool)| tool)
}

#[cfg(test)]
#[cfg(unix)]
pub(crate) mod tests {
    use ferrule_cache::Digest;
    use ferrule_sys::Env;
    use ferrule_toolchain::{Kind, Role};

    use super::*;
    use crate::plan::steps::Plan;
    use crate::request::host::Host;
    use crate::request::policy::Policy;
    use crate::request::spec::Spec;

    /// The plan for files that all hold `text`, with a gcc. Neither the files nor the compiler
    /// exist.
    pub(crate) fn plan_for(spec: &Spec, variables: &[(&str, &str)], text: &str) -> Plan {
        let env = &Env::of(&Vec::from_iter(
            variables.iter().map(|(name, value)| (*name, value.as_ref())),
        ));
        let host = &Host::default();
        let recipe = Recipe::new(spec, host, env).unwrap();
        let unit = |source: &Source| {
            let Source::File(path) = source else { panic!("only files are planned here") };
            Unit {
                path: path.clone(),
                language: Language::of(path).unwrap(),
                digest: Digest::of(text.as_bytes()),
                digest_of_code: None,
                heavy_header: None,
                is_inline: false,
                names_own_path: false,
                looks_in_workdir: false,
            }
        };
        let units: Vec<_> = spec.sources.iter().map(unit).collect();
        let gcc = |program: &str| {
            Compiler::assumed(program.as_ref(), Role::Host, Kind::named("gcc", (12, 2)).unwrap())
        };
        let tools = [(Language::Cpp, "/tools/g++"), (Language::C, "/tools/gcc")]
            .into_iter()
            .filter(|(language, _)| units.iter().any(|unit| unit.language == *language));
        let tools = tools
            .map(|(language, program)| {
                (language, Tool::of_host(gcc(program), language, &recipe).unwrap().into())
            })
            .collect();
        let found = Discovery::with_tools(recipe, units, &tools, || Ok(gcc("/tools/g++")));
        Plan::new(found.unwrap(), &Policy::read(env).unwrap())
    }

    #[test]
    fn plain_c_needs_no_cpp_compiler_to_link() {
        let spec = Spec {
            name: "demo".into(),
            sources: vec![Source::File("/a.c".into())],
            ..Spec::default()
        };
        assert_eq!(plan_for(&spec, &[], "").link.compiler().program(), Path::new("/tools/gcc"));
    }
}
