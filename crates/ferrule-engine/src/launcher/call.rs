//! Makes a request, with one compile, from a compiler's command line.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Stamp, Store};
use ferrule_sys::{Env, wrappers};
use ferrule_toolchain::compilers::Candidate;
use ferrule_toolchain::response_files::{self, Expansion};
use ferrule_toolchain::{
    Compilation, CompileCommand, Compiler, Omit, Product, Role, SYSTEM_FOLDERS, nvcc, own_files,
};

use crate::error::Error;
use crate::launcher::library::LibraryStep;
use crate::plan::gpu::targets;
use crate::plan::revision::Revision;
use crate::plan::source::Unit;
use crate::plan::steps::Compile;
use crate::plan::tool::Tool;
use crate::request::conventions::Conventions;
use crate::request::dependency::Dependency;
use crate::request::host::{Framework, Host};
use crate::request::policy::Policy;
use crate::request::spec::{Source, Spec};

const CONVENTIONS: Conventions =
    Conventions { name: "launcher", is_launcher: true, ..Conventions::PLAIN };

pub(crate) struct Call {
    pub command: CompileCommand,
    /// Its name is that of the source's file.
    pub spec: Spec,
    pub host: Host,
    pub compile: Compile,
    pub link: Option<LibraryStep>,
    /// The folders of headers that only a package manager changes.
    pub installed: Vec<PathBuf>,
}

impl Call {
    pub fn new(
        program: &Path,
        mut command: CompileCommand,
        store: &Store,
        env: &Env,
        policy: &Policy,
    ) -> Result<Self, Error> {
        let workdir = &workdir(env);
        let found = Candidate { words: vec![program.into()], ..Candidate::default() };
        let compiler = Compiler::new(found, command.role, env, store)?;
        let mut retired_targets = None;
        if command.role == Role::Nvcc {
            (command.flags, retired_targets) =
                targets::without_retired(&command.flags, &compiler, env);
            let [before, after] = nvcc::options_from_variables(env, workdir)?;
            let own = response_files::expand(&command.flags, workdir, Expansion::NvccsOwn)?;
            command.flags = targets::narrowed(&command.flags, &[before, own, after].concat(), env);
        }
        let compiler = compiler.for_flags(&command.flags, workdir, env)?;
        if let Product::Library(link) = &mut command.product {
            command.flags.extend(compiler.flags_for_one_step());
            link.flags.extend(compiler.flags_for_one_step());
        }
        let omit = Omit::read(env);
        let mut compilation = Compilation::as_given(&compiler, &command, omit, workdir, env);

        let folders = compilation.folders();
        let host = Host {
            include_dirs: folders
                .iter()
                .filter(|it| it.join("Python.h").is_file())
                .cloned()
                .collect(),
            framework: folders.iter().find_map(|it| Framework::with_headers_in(it)),
            ..Host::default()
        };
        let spec = Spec {
            name: command.source.file_name().unwrap_or_default().display().to_string(),
            deps: Vec::from_iter(host.framework.as_ref().map(|_| Dependency::Framework)),
            conventions: &CONVENTIONS,
            ..Spec::default()
        };
        let unit = Unit::read(&Source::File(compilation.source()), &spec, &host, env, store)?;
        // Debugging information may hold a checksum of the whole source.
        let digest_of_code = unit.digest_of_code.filter(|_| compilation.is_for_wheel());
        let mut installed = installed_folders(&compiler, folders, &host);
        if omit != Omit::Everywhere || !compilation.is_for_wheel() {
            compilation = compilation.with_real_paths(installed.clone(), false);
        }
        installed.retain(|it| policy.has_fast_paths && !unit.path.starts_with(it));
        let (unit, tool) = (
            Unit { language: command.language, digest_of_code, ..unit },
            Tool { retired_targets, ..Tool::as_given(compiler, command.flags.clone()) },
        );
        let link = LibraryStep::new(&command.product, &compilation, env)?;
        let revision = Revision::latest(unit.language);
        let compile = Compile::of(compilation, (unit, revision), tool.into(), &spec, env, policy);
        Ok(Self { command, spec, host, compile, link, installed })
    }

    /// Reads the project's own files, which a hit has no need to do.
    pub fn prepare_to_compile(&mut self) {
        let compilation = &mut self.compile.compilation;
        let files = own_files(&compilation.source(), &compilation.folders(), &self.installed);
        // Code may rely on how `__FILE__` starts.
        let files = files.filter(|(_, text)| text.contains_str("__FILE__"));
        compilation.keep_paths_of(files.map(|(path, _)| path).collect());
    }
}

/// The working folder as compilers write it into debugging information: by `PWD`, if that leads to it.
fn workdir(env: &Env) -> PathBuf {
    let id = |folder: &Path| Stamp::at(folder).ok().map(|it| it.id);
    let named =
        env.get("PWD").map(Path::new).filter(|it| it.is_absolute() && id(it) == id(env.cwd()));
    named.unwrap_or(env.cwd()).into()
}

fn installed_folders(compiler: &Compiler, mut named: Vec<PathBuf>, host: &Host) -> Vec<PathBuf> {
    let is_packages =
        |it: &Path| it.iter().any(|name| name == "site-packages" || name == "dist-packages");
    named.retain(|it| is_packages(it) || wrappers::is_named_in(it));
    let toolkit = compiler.program().parent().and_then(Path::parent);
    let toolkit = toolkit.filter(|_| compiler.features().has_host_compiler);
    let toolkit = toolkit
        .into_iter()
        .flat_map(|it| ["include", "targets", "bin/.."].map(|name| it.join(name)));
    named
        .into_iter()
        .chain(host.include_dirs.clone())
        .chain(host.framework.iter().map(Framework::include_folder))
        .chain(toolkit)
        .chain(SYSTEM_FOLDERS.iter().map(PathBuf::from))
        .collect()
}
