//! `ferrule run`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use ferrule_cache::Counts;
use ferrule_engine::{Env, RUN_COUNTS};
use ferrule_sys::{become_command, run_to_the_end};

use crate::interpreter::Interpreter;
use crate::terminal::{cannot_run, tell};
use crate::totals;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// Gives the command's exit status.
pub(crate) fn run(arguments: &Arguments, interpreter: &dyn Interpreter, env: &Env) -> i32 {
    let startup = interpreter.startup_folder();
    let Some(mut env) = with_startup(&startup, env) else {
        tell(&format!(
            "error: `{}` cannot be put on PYTHONPATH: install Ferrule elsewhere",
            startup.display()
        ));
        return 1;
    };
    if ferrule_engine::is_routing_on(&env) {
        let launcher =
            interpreter.launcher().ok_or(io::Error::other("ferrule-cc is not installed"));
        match launcher.and_then(|it| ferrule_engine::routed(&env, &it)) {
            Ok(routed) => env = routed,
            Err(error) => tell(&format!("note: Ferrule reaches only torch and Triton: {error}")),
        }
    }
    let command = &arguments.command;
    let shows_summary =
        cfg!(target_os = "linux") && io::stderr().is_terminal() && env.get(RUN_COUNTS).is_none();
    let ended = match shows_summary.then(tempfile::NamedTempFile::new).and_then(Result::ok) {
        Some(file) => run_to_the_end(command, &env.with(RUN_COUNTS, file.path()), move || {
            tell(&format!("ferrule: {}", totals::summary(&Counts::read(file.path()).into())));
        }),
        None => become_command(command, &env),
    };
    ended.unwrap_or_else(|error| cannot_run(&command[0], &error))
}

/// Puts `startup` on `PYTHONPATH`, so that each Python runs the `sitecustomize` there.
fn with_startup(startup: &PathBuf, env: &Env) -> Option<Env> {
    let others = env.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths);
    let path = [startup.clone()].into_iter().chain(others.filter(|it| it != startup));
    Some(env.with("PYTHONPATH", std::env::join_paths(path).ok()?))
}
