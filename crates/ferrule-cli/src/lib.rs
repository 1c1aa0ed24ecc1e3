//! The `ferrule` command, and progress on terminals.

mod answer;
mod commands;
mod interpreter;
mod options;
mod progress;
mod terminal;
mod totals;

use std::ffi::OsString;
use std::io::Write;

use clap::{Parser, Subcommand};
use ferrule_engine::{Env, Error};

use crate::commands::{build, cache, cc, doctor, explain, inspect, run, warm, wheels};
use crate::terminal::{Terminal, tell};

pub use commands::cc::launcher_main;
pub use interpreter::Interpreter;
pub use progress::Progress;

#[derive(Parser)]
#[command(
    name = "ferrule",
    bin_name = "ferrule",
    version,
    about = "Compile and cache native Python extensions"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print each command, and what it prints
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Build an extension, or find it in the cache, and print its path
    Build(Box<build::Arguments>),
    /// Run a command, with the builds that it starts going through Ferrule
    Run(run::Arguments),
    /// Run a compiler's command through the cache. The program ferrule-cc starts sooner
    Cc(cc::Arguments),
    /// Precompile headers ahead of the first build, as for an image
    Warm(warm::Arguments),
    /// Check the compilers and toolkits, and say how to fix what is wrong
    Doctor(doctor::Arguments),
    /// Say why an extension was last built, and which fast paths it took
    Explain(explain::Arguments),
    /// Say what a library or wheel needs, whether it would load, and what its kernels use
    Inspect(inspect::Arguments),
    /// Look at the cache, check it, free its space, or carry it elsewhere
    Cache(cache::Arguments),
    /// Publish prebuilt wheels
    #[command(subcommand)]
    Wheels(wheels::Action),
}

/// Runs the command with `argv`, which starts with the program's name, and gives its exit status.
pub fn main(argv: Vec<OsString>, env: &Env, interpreter: &mut dyn Interpreter) -> i32 {
    let arguments = match Arguments::try_parse_from(argv) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return error.exit_code();
        }
    };
    let name = match &arguments.command {
        Command::Build(build) => build.name.as_str(),
        Command::Warm(_) => warm::NAME,
        _ => "",
    };
    let mut terminal =
        Terminal { interpreter, progress: Progress::new(name, false), verbose: arguments.verbose };
    let result = match &arguments.command {
        Command::Build(build) => build::run(build, env, &mut terminal),
        Command::Run(run) => match run::run(run, terminal.interpreter, env) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Command::Cc(cc) => {
            return cc::run(&cc.command, env, &mut || terminal.interpreter.is_interrupted());
        }
        Command::Wheels(action) => wheels::run(action, env),
        Command::Warm(warm) => warm::run(warm, env, &mut terminal),
        Command::Doctor(doctor) => doctor::run(doctor, env, &mut terminal),
        Command::Explain(explain) => explain::run(explain, arguments.verbose, env),
        Command::Inspect(inspect) => inspect::run(inspect, env, &mut terminal),
        Command::Cache(cache) => cache::run(cache, env, &mut terminal),
    };
    drop(terminal);
    let (message, status) = match result {
        Ok(answer) => {
            let written =
                std::io::stdout().write_all(&[answer.text.as_encoded_bytes(), b"\n"].concat());
            return i32::from(written.is_err() || !answer.is_success);
        }
        Err(Error::Interrupted) => return 130,
        Err(error @ (Error::Invalid(_) | Error::Source(_))) => (format!("error: {error}"), 2),
        Err(error) if name.is_empty() => (format!("error: {}", error.report(name)), 1),
        Err(error) => (error.report(name), 1),
    };
    tell(&message);
    status
}
