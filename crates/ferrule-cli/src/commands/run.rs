//! `ferrule run`

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;

use ferrule_engine::Env;

use crate::terminal::tell;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// Runs the command with `startup` on `PYTHONPATH`, so that each Python under it runs the
/// `sitecustomize` there. Gives the exit status.
pub(crate) fn run(Arguments { command }: &Arguments, startup: PathBuf, env: &Env) -> i32 {
    if let Some(note) = ferrule_wheels::isolation_note(command, env) {
        tell(&format!("note: {note}"));
    }
    let others = env.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths);
    let Ok(path) = std::env::join_paths(
        [startup.clone()].into_iter().chain(others.filter(|it| *it != startup)),
    ) else {
        tell(&format!(
            "error: `{}` cannot be put on PYTHONPATH: install Ferrule elsewhere",
            startup.display()
        ));
        return 1;
    };
    ferrule_engine::become_command(command, &env.with("PYTHONPATH", path)).unwrap_or_else(|error| {
        tell(&format!("error: cannot run `{}`: {error}", command[0].display()));
        // These are the statuses that a shell gives for a command that is missing or cannot be run.
        if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    })
}
