//! What a link will run, and where that will look for libraries.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Roots, find_program, os};
use serde::{Deserialize, Serialize};

use crate::answers::Answer;
use crate::link::library_folders;
use crate::listing::Listing;
use crate::probe::{Parts, tinycc_folders};
use crate::{Compiler, Error, Family, Platform, Runner, flags, toolbox, words};

#[derive(Serialize, Deserialize)]
pub(crate) struct Linker {
    pub parts: Parts,
    pub folders: Vec<PathBuf>,
    /// Searched too, but in an order that is not known.
    pub other_folders: Vec<PathBuf>,
    /// The driver has more to do than link.
    pub also_compiles: bool,
    pub listing: Listing,
}

impl Answer for Linker {
    fn parts(&self) -> &Parts {
        &self.parts
    }

    fn folders(&self) -> Vec<&PathBuf> {
        self.folders.iter().chain(&self.other_folders).collect()
    }
}

impl Linker {
    /// Microsoft's kind of linker is run by itself, and the others through their compiler.
    pub fn program(compiler: &Compiler, roots: &Roots) -> Vec<OsString> {
        let names: &[&str] = match compiler.kind().family {
            Family::Msvc => &["link"],
            Family::ClangCl => &["lld-link", "link"],
            _ => return compiler.words().into(),
        };
        // Git for Windows and coreutils have another `link`, so the compiler's folder comes first.
        let real = os::canonical(compiler.program()).unwrap_or(compiler.program().into());
        let folders: Vec<_> =
            real.parent().map(PathBuf::from).into_iter().chain(roots.programs.clone()).collect();
        let found = names.iter().find_map(|name| find_program(&folders, name.as_ref()));
        vec![found.map_or(names[0].into(), Into::into)]
    }

    pub fn probe(
        compiler: &Compiler,
        runner: &Runner,
        command: &[OsString],
        program_words: usize,
    ) -> Result<Option<Self>, Error> {
        let by_itself = |listing, folders, other_folders| {
            let parts = Parts { programs: vec![command[0].clone().into()], ..Parts::default() };
            Self { parts, folders, other_folders, also_compiles: false, listing }
        };
        let listed = |name| {
            compiler
                .variable(runner.env, name)
                .into_iter()
                .flat_map(std::env::split_paths)
                .collect()
        };
        let mut linker = match compiler.kind().family {
            Family::Other | Family::Nvcc => return Ok(None),
            Family::Msvc | Family::ClangCl => {
                let is_llvm =
                    Path::new(&command[0]).file_stem().is_some_and(|name| name == "lld-link");
                let listing = if is_llvm { Listing::LlvmLinker } else { Listing::MicrosoftLinker };
                let mut folders = vec![runner.workdir.into()];
                folders.extend(flags::folders_after(command, "/LIBPATH:"));
                let lib =
                    compiler.variable(runner.env, "LIB").unwrap_or_default().as_encoded_bytes();
                folders.extend(lib.split_str(";").filter(|it| !it.is_empty()).map(words::path));
                by_itself(listing, folders, Vec::new())
            }
            Family::TinyCc => {
                let system = tinycc_folders(runner, &command[..program_words], "libraries:")?;
                by_itself(Listing::Arrows, library_folders(command), system)
            }
            Family::Zig => {
                // Behind a wrapper, zig itself must still be on record.
                let version =
                    runner.run(&[compiler.words(), &["--version".into()]].concat())?.output;
                let folder = version.lines().find_map(|line| line.strip_prefix(b"InstalledDir: "));
                let mut linker = by_itself(
                    Listing::ZigCommand,
                    library_folders(command),
                    listed("LIBRARY_PATH"),
                );
                linker
                    .parts
                    .programs
                    .extend(find_program(&Vec::from_iter(folder.map(words::path)), "zig".as_ref()));
                linker
            }
            Family::Gcc | Family::Clang | Family::AppleClang => {
                let flavour = command.iter().rev().find_map(|flag| words::strip(flag, "-fuse-ld="));
                let name =
                    flavour.map_or("ld".into(), |flavour| format!("ld.{}", flavour.display()));
                let command = toolbox::fit(compiler, runner, command, program_words)?;
                return Self::behind_driver(
                    compiler,
                    runner,
                    &command,
                    &name,
                    listed("LIBRARY_PATH"),
                );
            }
        };
        linker.parts.add_what_they_read(runner)?;
        Ok(Some(linker))
    }

    /// The driver leaves out those of `other_folders` that do not exist yet.
    fn behind_driver(
        compiler: &Compiler,
        runner: &Runner,
        command: &[OsString],
        gcc_name: &str,
        mut other_folders: Vec<PathBuf>,
    ) -> Result<Option<Self>, Error> {
        let ask = |question: &str| {
            let outcome = runner.run(&[command, &[question.into()]].concat());
            outcome.map(|outcome| if outcome.was_killed() { Vec::new() } else { outcome.output })
        };
        let description = ask("-###")?;
        let line = description.lines().rfind(|line| line.starts_with(b" "));
        let argv: Vec<_> = line
            .and_then(shlex::bytes::split)
            .iter()
            .flatten()
            .map(|word| words::from_bytes(word))
            .collect();
        let Some(program) = argv.first().map(PathBuf::from) else { return Ok(None) };

        let mut parts = Parts::described_in(&description);
        let mut linker = program.clone();
        if program.file_stem().is_some_and(|name| name == "collect2") {
            linker = words::path(ask(&format!("-print-prog-name={gcc_name}"))?.trim_ascii());
            parts.files.push(program);
        }
        if linker.as_os_str().is_empty() {
            return Ok(None);
        }
        parts.programs = vec![linker.clone()];
        parts.add_what_they_read(runner)?;
        parts.files.extend(optimiser_parts(&argv));

        let kind = compiler.kind();
        let mut folders = library_folders(&argv);
        let listing = if kind.platform == Platform::MacOs {
            let root = argv
                .windows(2)
                .find(|pair| pair[0] == "-syslibroot")
                .map(|pair| Path::new(&pair[1]));
            other_folders.extend(
                ["usr/lib", "usr/local/lib"].map(|it| root.unwrap_or("/".as_ref()).join(it)),
            );
            Listing::AppleLinker
        } else if kind.has_msvc_abi {
            folders = flags::folders_after(&argv, "-libpath:");
            other_folders.extend(runner.env.raw("LIB").iter().flat_map(std::env::split_paths));
            let is_llvm = linker.file_stem().is_some_and(|name| name == "lld-link");
            if is_llvm { Listing::LlvmLinker } else { Listing::MicrosoftLinker }
        } else {
            let script = runner.run(&[linker.into(), "--verbose".into()])?.output;
            let built_in = script
                .split_str("SEARCH_DIR(\"")
                .skip(1)
                .filter_map(|rest| rest.split_once_str("\""));
            other_folders.extend(
                built_in
                    .map(|(folder, _)| words::path(folder.strip_prefix(b"=").unwrap_or(folder))),
            );
            Listing::LinkerDepfile
        };
        other_folders.retain(|folder| !folders.contains(folder));
        let is_step = |line: &&[u8]| line.starts_with(b" ") && line.contains_str("-o");
        let also_compiles = description.lines().filter(is_step).count() > 1;
        Ok(Some(Self { parts, folders, other_folders, also_compiles, listing }))
    }
}

/// With link-time optimisation, these generate the code.
fn optimiser_parts(argv: &[OsString]) -> impl Iterator<Item = PathBuf> {
    let plugins = argv.windows(2).filter(|pair| pair[0] == "-plugin");
    let wrappers = argv.iter().filter_map(|word| words::strip(word, "-plugin-opt="));
    let wrappers = wrappers.map(Path::new).filter(|path| path.ends_with("lto-wrapper"));
    plugins
        .map(|pair| PathBuf::from(&pair[1]))
        .chain(wrappers.flat_map(|wrapper| [wrapper.into(), wrapper.with_file_name("lto1")]))
        .filter(|path| path.is_file())
}
