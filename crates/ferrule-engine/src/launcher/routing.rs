//! The environment in which a command's compilers run through the launcher.
//!
//! Most build systems find their compiler by name, so small scripts with those names go first on
//! `PATH`. CMake writes their paths into its build folder. So they are kept outside the cache, and
//! still work once Ferrule is gone.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use ferrule_cache::{Key, os, write_atomically};
use ferrule_sys::{Env, argv, wrappers};
use ferrule_toolchain::compilers::locate;
use ferrule_toolchain::{OMIT_PATHS, Omit};

use crate::launcher::toolkit::ToolkitFolder;
use crate::plan::gpu::targets::RUN_GPUS;
use crate::request::host::Host;

const COMPILERS: [&str; 6] = ["cc", "c++", "gcc", "g++", "clang", "clang++"];
const COMPILER_VARIABLES: [&str; 2] = ["CC", "CXX"];
const LAUNCHER_VARIABLES: [&str; 3] =
    ["CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER", "CMAKE_CUDA_COMPILER_LAUNCHER"];
const OTHER_LAUNCHERS: [&str; 5] = ["ccache", "sccache", "distcc", "icecc", "buildcache"];

/// Whether other builders' compilers are to be sent through the launcher.
pub fn is_routing_on(env: &Env) -> bool {
    cfg!(target_os = "linux") && !env.is_on("FERRULE_NO_CC")
}

/// What goes before a compiler in a shell's command. `launcher` is the path of `ferrule-cc`.
pub fn command_prefix(launcher: &Path, env: &Env) -> Option<String> {
    launcher.to_str().filter(|it| is_routing_on(env) && !it.contains('\n'))?;
    let setting =
        env.get(OMIT_PATHS).map_or(format!("{OMIT_PATHS}={} ", Omit::DEBUG), |_| String::new());
    // ninja then sees another command, and does not take a narrowed object for the whole one.
    let gpus = env.get(RUN_GPUS).map(|it| format!("{RUN_GPUS}={} ", argv::quote(&[it.into()])));
    Some(setting + &gpus.unwrap_or_default() + &argv::quote(&[launcher.into()]))
}

/// `env`, with its compilers behind `launcher`, which is the path of `ferrule-cc`. If the user has set
/// up another launcher, the compilers are left to that.
pub fn routed(env: &Env, launcher: &Path, host: &Host) -> io::Result<Env> {
    let chosen = COMPILER_VARIABLES.map(|name| first_word(env.get(name)?));
    let on_path = compilers_on_path(env, chosen.iter().flatten());
    if has_other_launcher(env, chosen.iter().flatten(), &on_path) {
        return Ok(env.clone());
    }
    let root =
        env.user_data().ok_or(io::Error::other("there is no home folder"))?.join(wrappers::FOLDER);
    let write = |compilers: &[PathBuf]| write_folder(&root, launcher, compilers);
    let path = env.raw("PATH").map_or(env.programs(), |it| std::env::split_paths(it).collect());
    let (mut path, mut routed) = ([vec![write(&on_path)?], path].concat(), env.clone());
    if let Some(toolkit) = ToolkitFolder::write(&root, launcher, host, env)? {
        write_script(&toolkit.path.join("bin/nvcc"), launcher, Some(&toolkit.nvcc))?;
        // No new variable is set, since the command may yet choose a toolkit of its own.
        match toolkit.variable {
            Some(name) => routed = routed.with(name, toolkit.path),
            None => path
                .insert(if toolkit.is_on_path { 0 } else { path.len() }, toolkit.path.join("bin")),
        }
    }
    routed = routed.with("PATH", std::env::join_paths(path).map_err(io::Error::other)?);

    // Variables are split at spaces, and CMake's also at semicolons.
    let is_one_word = |path: &Path| !path.to_string_lossy().contains([' ', ';']);
    for (name, program) in COMPILER_VARIABLES.iter().zip(chosen) {
        let by_path = program.filter(|it| Path::new(it).is_absolute() && is_one_word(&root));
        let found = by_path
            .and_then(|it| Some((locate(env, &it)?, argv::strip(env.get(name)?, it.to_str()?)?)));
        if let Some((compiler, flags)) = found {
            let wrapper = write(std::slice::from_ref(&compiler))?
                .join(compiler.file_name().unwrap_or_default());
            routed = routed.with(name, OsString::from_iter([wrapper.as_os_str(), flags]));
        }
    }
    let general = write(&[])?.join("ferrule-cc");
    write_script(&general, launcher, None)?;
    for name in LAUNCHER_VARIABLES.iter().filter(|_| is_one_word(&general)) {
        routed = routed.with(name, &general);
    }
    Ok(if env.get(OMIT_PATHS).is_some() { routed } else { routed.with(OMIT_PATHS, Omit::DEBUG) })
}

fn first_word(command: &OsStr) -> Option<OsString> {
    argv::split(command).ok()?.into_iter().next()
}

/// The compilers that are found by the usual names, by Debian's Python, or by a name in `chosen`.
fn compilers_on_path<'a>(env: &Env, chosen: impl Iterator<Item = &'a OsString>) -> Vec<PathBuf> {
    let debians = ["gcc", "g++"].map(|name| format!("{}-linux-gnu-{name}", std::env::consts::ARCH));
    let bare = chosen.filter(|it| Path::new(it).components().count() == 1).cloned();
    let names = argv::list(&COMPILERS).into_iter().chain(debians.map(Into::into)).chain(bare);
    let mut found = Vec::from_iter(names.filter_map(|name| locate(env, &name)));
    found.sort();
    found.dedup();
    found
}

fn has_other_launcher<'a>(
    env: &Env,
    chosen: impl Iterator<Item = &'a OsString>,
    on_path: &[PathBuf],
) -> bool {
    let is_launcher = |program: PathBuf| {
        let real = os::canonical(&program).unwrap_or(program);
        real.file_stem().is_some_and(|name| {
            name == "ferrule-cc" || OTHER_LAUNCHERS.iter().any(|it| name == *it)
        })
    };
    LAUNCHER_VARIABLES.iter().filter_map(|name| env.get(name)).any(|it| !wrappers::is_named_in(it))
        || chosen.filter_map(|it| locate(env, it)).chain(on_path.iter().cloned()).any(is_launcher)
}

/// Writes a wrapper for each compiler, in a folder that is always the same for these compilers.
fn write_folder(root: &Path, launcher: &Path, compilers: &[PathBuf]) -> io::Result<PathBuf> {
    let key = Key::builder("wrappers").text("launcher", launcher).texts("compiler", compilers);
    let folder = root.join(&key.finish().to_string()[..16]);
    for compiler in compilers {
        write_script(
            &folder.join(compiler.file_name().unwrap_or_default()),
            launcher,
            Some(compiler),
        )?;
    }
    Ok(folder)
}

/// Without a `compiler`, the script takes one as its first argument.
fn write_script(file: &Path, launcher: &Path, compiler: Option<&Path>) -> io::Result<()> {
    let quote = |path: &Path| match path.to_str() {
        Some(_) => Ok(argv::quote(&[path.into()])),
        None => Err(io::Error::other(format!("`{}` is not in UTF-8", path.display()))),
    };
    // ccache knows a compiler by the size and time of its file, so the script changes with those.
    let stamp =
        compiler.map(fs_err::metadata).transpose()?.map(|it| (it.len(), it.modified().ok()));
    let stamp =
        Key::builder("stamp").bytes("stamp", &postcard::to_stdvec(&stamp).unwrap_or_default());
    let (launcher, command) =
        (quote(launcher)?, compiler.map(quote).transpose()?.unwrap_or_default());
    let text = format!(
        "#!/bin/sh\n# Written by `ferrule run`. {}\n\
         [ -x {launcher} ] && exec {launcher} {command} \"$@\"\nexec {command} \"$@\"\n",
        stamp.finish()
    );
    if !fs_err::read(file).is_ok_and(|found| found == text.as_bytes()) {
        let record = compiler.map(|it| it.as_os_str().as_encoded_bytes());
        record.map(|it| write_atomically(&wrappers::record_of(file), it)).transpose()?;
        ferrule_cache::write_program(file, text.as_bytes())?;
    }
    match os::allows_execution(file) {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "`{}` is on a disk that is mounted noexec",
            file.display()
        ))),
    }
}
