//! `ferrule run`

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;

use ferrule_engine::Env;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// `startup` has the `sitecustomize` that each Python under the command is to run. Gives the status.
pub(crate) fn run(Arguments { command }: &Arguments, startup: PathBuf, env: &Env) -> i32 {
    if let Some(note) = ferrule_wheels::isolation_note(command, env) {
        crate::tell(&format!("note: {note}"));
    }
    let others = env.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths);
    let Ok(path) = std::env::join_paths(
        [startup.clone()].into_iter().chain(others.filter(|it| *it != startup)),
    ) else {
        crate::tell(&format!(
            "error: `{}` cannot be put on PYTHONPATH: install Ferrule elsewhere",
            startup.display()
        ));
        return 1;
    };
    ferrule_engine::become_command(command, &env.with("PYTHONPATH", path)).unwrap_or_else(|error| {
        crate::tell(&format!("error: cannot run `{}`: {error}", command[0].display()));
        // As in a shell.
        if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    })
}
