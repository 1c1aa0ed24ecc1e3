//! Asks gcc or clang which linker it will run, and where that will look for libraries.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::{Error, Platform, argv};

use crate::args::command_limit::ResponseSyntax;
use crate::args::flags;
use crate::deps::dep_format::DepFormat;
use crate::family::interface::kind::Kind;
use crate::probe::linker::{self, Linker};
use crate::probe::parts::Parts;
use crate::probe::question::Question;

pub(super) fn probe(kind: Kind, question: &Question) -> Result<Option<Linker>, Error> {
    let runner = question.runner;
    let flavour = question.command.iter().rev().find_map(|flag| argv::strip(flag, "-fuse-ld="));
    let gcc_name = flavour.map_or("ld".into(), |flavour| format!("ld.{}", flavour.display()));
    let command = &question.fitted(ResponseSyntax::Gnu)?[..];
    // Add `LIBRARY_PATH` here, since the driver leaves out its folders that do not exist yet.
    let mut other_folders = linker::library_path(runner);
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
        .map(|word| argv::from_bytes(word))
        .collect();
    let Some(program) = argv.first().map(PathBuf::from) else { return Ok(None) };

    let mut parts = Parts::described_in(&description);
    let mut linker = program.clone();
    if program.file_stem().is_some_and(|name| name == "collect2") {
        linker = argv::path(ask(&format!("-print-prog-name={gcc_name}"))?.trim_ascii());
        parts.files.push(program);
    }
    if linker.as_os_str().is_empty() {
        return Ok(None);
    }
    parts.programs = vec![linker.clone()];
    parts.add_what_they_read(runner)?;
    parts.files.extend(optimiser_parts(&argv));

    let mut folders = flags::library_folders(&argv);
    let dep_format = if kind.platform == Platform::MacOs {
        let root =
            argv.windows(2).find(|pair| pair[0] == "-syslibroot").map(|pair| Path::new(&pair[1]));
        other_folders
            .extend(["usr/lib", "usr/local/lib"].map(|it| root.unwrap_or("/".as_ref()).join(it)));
        DepFormat::AppleLinker
    } else if kind.has_msvc_abi {
        folders = flags::folders_after(&argv, "-libpath:");
        other_folders.extend(runner.env.raw("LIB").iter().flat_map(std::env::split_paths));
        let is_llvm = linker.file_stem().is_some_and(|name| name == "lld-link");
        if is_llvm { DepFormat::LlvmLinker } else { DepFormat::MicrosoftLinker }
    } else {
        let script = runner.run(&[linker.into(), "--verbose".into()])?.output;
        let built_in =
            script.split_str("SEARCH_DIR(\"").skip(1).filter_map(|rest| rest.split_once_str("\""));
        other_folders.extend(
            built_in.map(|(folder, _)| argv::path(folder.strip_prefix(b"=").unwrap_or(folder))),
        );
        DepFormat::LinkerDepfile
    };
    other_folders.retain(|folder| !folders.contains(folder));
    let is_step = |line: &&[u8]| line.starts_with(b" ") && line.contains_str("-o");
    let also_compiles = description.lines().filter(is_step).count() > 1;
    Ok(Some(Linker { parts, folders, other_folders, also_compiles, dep_format }))
}

/// The linker plugins and the programs that generate the code under link-time optimisation.
fn optimiser_parts(argv: &[OsString]) -> impl Iterator<Item = PathBuf> {
    let plugins = argv.windows(2).filter(|pair| pair[0] == "-plugin");
    let wrappers = argv.iter().filter_map(|word| argv::strip(word, "-plugin-opt="));
    let wrappers = wrappers.map(Path::new).filter(|path| path.ends_with("lto-wrapper"));
    plugins
        .map(|pair| PathBuf::from(&pair[1]))
        .chain(wrappers.flat_map(|wrapper| [wrapper.into(), wrapper.with_file_name("lto1")]))
        .filter(|path| path.is_file())
}
