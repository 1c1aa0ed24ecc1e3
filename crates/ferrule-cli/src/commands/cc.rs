//! `ferrule cc`, and the program `ferrule-cc`

use std::ffi::OsString;
use std::io::Write;

use ferrule_engine::{Env, Event, Language, Launched, Observer, argv, become_command};

use crate::terminal::{cannot_run, tell};

const USAGE: &str = "Usage: ferrule-cc COMPILER [ARGUMENTS...]

Runs a compiler's command through Ferrule's cache, as in `ferrule-cc gcc -c a.c`.
Put it before the compiler, as in CC=\"ferrule-cc gcc\" or CMAKE_C_COMPILER_LAUNCHER=ferrule-cc.";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The compiler, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    pub command: Vec<OsString>,
}

/// Runs `ferrule-cc` with these arguments, and gives its exit status.
pub fn launcher_main(arguments: &[OsString]) -> i32 {
    let answer = match arguments {
        [only] if only == "--help" || only == "-h" => USAGE,
        [only] if only == "--version" || only == "-V" => {
            concat!("ferrule-cc ", env!("CARGO_PKG_VERSION"))
        }
        _ => return run(arguments, &Env::capture(), &mut || false),
    };
    i32::from(writeln!(std::io::stdout(), "{answer}").is_err())
}

pub(crate) fn run(
    command: &[OsString],
    env: &Env,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> i32 {
    let is_argument = |word: &OsString| {
        argv::starts_with(word, "-")
            || argv::starts_with(word, "@")
            || Language::of(word.as_ref()).is_ok()
    };
    if command.first().is_none_or(is_argument) {
        let found = command.first().map(|it| format!(", and `{}` is not one", it.display()));
        let found = found.unwrap_or_default();
        tell(&format!(
            "ferrule-cc: error: the first argument must be a compiler{found}\n\n{USAGE}"
        ));
        return 2;
    }
    ferrule_sys::end_tools_on_signals();
    match ferrule_engine::launch(command, env, &mut Warnings(is_interrupted)) {
        Ok(Launched::Done(status, output)) => {
            let _ = std::io::stderr().write_all(&output);
            status
        }
        Ok(Launched::PassedThrough(command)) => {
            become_command(&command, env).unwrap_or_else(|error| cannot_run(&command[0], &error))
        }
        Err(_) => 130,
    }
}

/// Shows warnings, and nothing else.
struct Warnings<'a>(&'a mut dyn FnMut() -> bool);

impl Observer for Warnings<'_> {
    fn event(&mut self, event: Event) {
        if let Event::Warning(text) = event {
            tell(&format!("ferrule-cc: warning: {text}"));
        }
    }

    fn is_interrupted(&mut self) -> bool {
        self.0()
    }
}
