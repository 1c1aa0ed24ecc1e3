//! `ferrule run`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use ferrule_cache::Counts;
use ferrule_engine::{Env, Error, RUN_COUNTS, RUN_GPUS, RUN_TERMINAL, argv};
use ferrule_sys::{become_command, run_to_the_end};

use crate::interpreter::Interpreter;
use crate::terminal::{cannot_run, tell};
use crate::totals;

const CUDA_ARCHS: &str = "FERRULE_CUDA_ARCHS";
const ISOLATION_HINT: &str = "hint: if the build could not import torch, add `--no-build-isolation`. \
    Without that, a package is built in a new environment that lacks yours";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Compile only the CUDA targets that these GPUs would run, such as 8.9 or native [default: FERRULE_CUDA_ARCHS]
    #[arg(long, value_name = "LIST")]
    cuda_archs: Option<String>,
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// Gives the command's exit status.
pub(crate) fn run(
    arguments: &Arguments,
    interpreter: &mut dyn Interpreter,
    env: &Env,
) -> Result<i32, Error> {
    let startup = interpreter.startup_folder();
    let mut env =
        with_startup(&startup, &with_gpus(arguments, env)?).ok_or_else(|| Error::Setup {
            problem: format!("`{}` cannot be put on PYTHONPATH", startup.display()),
            hint: "install Ferrule elsewhere".into(),
        })?;
    if ferrule_engine::is_routing_on(&env) {
        let host = interpreter.describe(&[])?;
        let launcher =
            interpreter.launcher().ok_or(io::Error::other("ferrule-cc is not installed"));
        match launcher.and_then(|it| ferrule_engine::routed(&env, &it, &host)) {
            Ok(routed) => env = routed,
            Err(error) => tell(&format!("note: Ferrule reaches only torch and Triton: {error}")),
        }
    }
    let command = &arguments.command;
    let shows_summary =
        cfg!(target_os = "linux") && io::stderr().is_terminal() && env.get(RUN_COUNTS).is_none();
    let ended = match shows_summary.then(tempfile::NamedTempFile::new).and_then(Result::ok) {
        Some(file) => {
            let terminal = format!("/proc/{}/fd/2", std::process::id());
            let env = env.with(RUN_COUNTS, file.path()).with(RUN_TERMINAL, terminal);
            run_to_the_end(command, &env, move |has_succeeded| {
                let totals = Counts::read(file.path()).into();
                if !has_succeeded && !totals::has_any(&totals) && is_isolated_build(command) {
                    tell(ISOLATION_HINT);
                }
                tell(&format!("ferrule: {}", totals::summary(&totals)));
            })
        }
        None => become_command(command, &env),
    };
    Ok(ended.unwrap_or_else(|error| cannot_run(&command[0], &error)))
}

/// Passes on the GPUs to build for. pip and uv would keep such a wheel as if it were the whole one, so they get no cache.
fn with_gpus(Arguments { cuda_archs, command }: &Arguments, env: &Env) -> Result<Env, Error> {
    let list = cuda_archs.clone().or_else(|| Some(env.get(CUDA_ARCHS)?.to_string_lossy().into()));
    let Some(list) = list else { return Ok(env.clone()) };
    if is_installer(command) && command.iter().any(|it| argv::starts_with(it, "--cache-dir")) {
        return Err(Error::Invalid(
            "`--cache-dir` would keep a wheel for only these GPUs as if it were the whole one: remove it".into(),
        ));
    }
    let env = env.with(RUN_GPUS, ferrule_engine::gpus_in(&list, env)?);
    Ok(env.with("PIP_NO_CACHE_DIR", "1").with("UV_NO_CACHE", "1"))
}

fn is_installer(command: &[OsString]) -> bool {
    let is_pip = |word: &OsString| {
        Path::new(word).file_name().is_some_and(|it| argv::starts_with(it, "pip"))
    };
    command.iter().any(is_pip) && command.iter().any(|it| it == "install" || it == "wheel")
}

fn is_isolated_build(command: &[OsString]) -> bool {
    is_installer(command) && command.iter().all(|it| it != "--no-build-isolation")
}

/// Puts `startup` on `PYTHONPATH`, so that each Python runs the `sitecustomize` there.
fn with_startup(startup: &PathBuf, env: &Env) -> Option<Env> {
    let others = env.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths);
    let path = [startup.clone()].into_iter().chain(others.filter(|it| it != startup));
    Some(env.with("PYTHONPATH", std::env::join_paths(path).ok()?))
}
