//! `ferrule build`

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use ferrule_engine::{Env, Error, Source, Spec, argv};

use crate::answer::Answer;
use crate::options::CompileOptions;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The module's name, as in its PyInit function
    pub name: String,
    /// C, C++, CUDA and HIP files
    #[arg(required = true)]
    sources: Vec<PathBuf>,
    #[command(flatten)]
    compile: CompileOptions,
    /// Flags for the link, split as by a shell
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    ldflags: Vec<OsString>,
    /// Copy the library into this folder, and print that path
    #[arg(short, long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Write a compilation database, even if the build then fails
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "compile_commands.json")]
    compile_commands: Option<PathBuf>,
    /// Import the module, and write NAME.pyi into the output folder or else the current one
    #[arg(long)]
    stub: bool,
    /// Compile and link everything, whatever the cache holds
    #[arg(long)]
    force: bool,
    /// Write a timeline of the build, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print {"path": ..., "cached": ...}
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(
    arguments: &Arguments,
    env: &Env,
    terminal: &mut Terminal,
) -> Result<Answer, Error> {
    let env = &match &arguments.trace {
        Some(file) => {
            fs_err::write(file, "").map_err(unwritable(file))?;
            env.clone().tracing_to(env.absolute(file))
        }
        None => env.clone(),
    };
    let spec = Spec {
        sources: arguments.sources.iter().cloned().map(Source::File).collect(),
        ldflags: argv::split_all(&arguments.ldflags)?,
        is_forced: arguments.force,
        ..arguments.compile.spec(&arguments.name)?
    };
    let host = terminal.interpreter.describe(&spec.deps)?;
    if let Some(file) = &arguments.compile_commands {
        let database = ferrule_engine::compile_commands(&spec, &host, env, terminal)?;
        fs_err::write(file, database).map_err(unwritable(file))?;
    }
    let built = ferrule_engine::build(&spec, &host, env, terminal)?;
    let mut path = built.path.clone();
    if let Some(folder) = &arguments.output_dir {
        path = env.absolute(folder).join(built.path.file_name().unwrap_or_default());
        ferrule_engine::place_copy(&built.path, &path).map_err(unwritable(&path))?;
    }
    if arguments.stub {
        let unloadable = |problem| Error::Load { path: built.path.clone(), problem, hint: None };
        let stub = terminal.interpreter.stub(&spec.name, &built.path).map_err(unloadable)?;
        let name = format!("{}.pyi", spec.name.rsplit('.').next().unwrap_or_default());
        let file = arguments.output_dir.clone().unwrap_or_default().join(name);
        fs_err::write(&file, stub).map_err(unwritable(&file))?;
    }
    let value = serde_json::json!({"path": path.to_string_lossy(), "cached": built.cached});
    Ok(Answer::choose(arguments.json, path, &value))
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Invalid(format!("cannot write `{}`: {error}", path.display()))
}
