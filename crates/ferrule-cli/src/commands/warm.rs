//! `ferrule warm`

use std::ffi::OsString;

use ferrule_engine::{Dependency, Env, Error};

use crate::answer::Answer;
use crate::options::CompileOptions;
use crate::terminal::Terminal;

pub(crate) const NAME: &str = "prelude";

#[derive(clap::Args)]
#[command(
    after_help = "Give the options that the builds will have. With no --dep but cuda, torch is assumed. With no flags, torch's usual ones are covered too."
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    compile: CompileOptions,
}

pub(crate) fn run(
    arguments: &Arguments,
    env: &Env,
    terminal: &mut Terminal,
) -> Result<Answer, Error> {
    let mut spec = arguments.compile.spec(NAME)?;
    if spec.deps.iter().all(|dependency| matches!(dependency, Dependency::Cuda | Dependency::Hip)) {
        spec.deps.push(Dependency::Framework);
    }
    let host = terminal.interpreter.describe(&spec.deps)?;
    let paths: Vec<OsString> =
        ferrule_engine::warm(&spec, !arguments.compile.has_flags(), &host, env, terminal)?
            .into_iter()
            .map(Into::into)
            .collect();
    Ok(Answer::plain(paths.join("\n".as_ref())))
}
