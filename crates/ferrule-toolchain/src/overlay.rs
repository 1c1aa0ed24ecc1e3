//! Leaner headers that stand in for a library's, and the check that a source cannot tell.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::cut::{Lean, Library};
use crate::nvcc::Steps;
use crate::{Cancel, Error, Runner, SpareJobs, Toolbox, depfile, large, words};

pub struct Overlay {
    /// Each one's name, as it is included, and its text.
    pub headers: Vec<(PathBuf, Vec<u8>)>,
    /// The folder of the library's own headers.
    pub library: PathBuf,
    /// The namespaces that any source reaches, as through the types of its arguments.
    pub open_namespaces: &'static [&'static str],
}

/// All that the compile would have read without the overlay, or else why the overlay must not be used.
pub(crate) type Verdict = Result<Vec<PathBuf>, String>;

impl Overlay {
    /// Writes the headers, and gives the flag that puts them first.
    pub(crate) fn write(&self, scratch: &Path) -> io::Result<OsString> {
        for (name, text) in &self.headers {
            let text = [b"#pragma GCC system_header\n", &text[..]].concat();
            ferrule_cache::write_atomically(&folder(scratch).join(name), &text)?;
        }
        Ok(flag(scratch))
    }

    /// Preprocesses each pass of the compile `argv` with and without the overlay, and compares them.
    pub(crate) fn check(
        &self,
        toolbox: &Toolbox,
        runner: Runner,
        argv: &[OsString],
        is_nvcc: bool,
    ) -> Result<Verdict, Error> {
        let _span = toolbox.env.span("check the lean headers");
        if !is_nvcc {
            let command =
                argv.iter().map(|word| if word == "-c" { "-E".into() } else { word.clone() });
            return self.check_pass(toolbox, &runner, &command.collect::<Vec<_>>());
        }
        let steps = Steps::list(&runner, argv)?;
        let passes =
            steps.commands.iter().filter(|command| command.iter().any(|word| word == "-E"));
        let passes = passes.map(|pass| steps.with_program(pass)).collect::<Option<Vec<_>>>();
        let Some(passes) = passes.filter(|passes| !passes.is_empty() && !steps.needs_shell) else {
            return Ok(Err("nvcc's steps are not understood".into()));
        };
        let (variables, mut read): (Vec<_>, _) = (steps.variables().collect(), Vec::new());
        for pass in passes {
            match self.check_pass(toolbox, &Runner { variables: &variables, ..runner }, &pass)? {
                Ok(files) => read.extend(files),
                refusal => return Ok(refusal),
            }
        }
        Ok(Ok(read))
    }

    /// `command` preprocesses with the overlay, and ends in `-o FILE`.
    fn check_pass(
        &self,
        toolbox: &Toolbox,
        runner: &Runner,
        command: &[OsString],
    ) -> Result<Verdict, Error> {
        let [lean, whole, list] =
            ["lean.ii", "whole.ii", "whole.d"].map(|name| runner.scratch.join(name));
        let with_overlay = &command[..command.len() - 1];
        let mut without: Vec<_> =
            with_overlay.iter().filter(|it| **it != flag(runner.scratch)).cloned().collect();
        without.push(whole.clone().into());
        without.extend(
            words::list(&["-MD", "-MT", depfile::TARGET, "-MF"])
                .into_iter()
                .chain([list.clone().into()]),
        );
        for command in [[with_overlay, &[lean.clone().into()]].concat(), without] {
            if !runner.run(&command)?.status.success() {
                return Ok(Err("the source does not preprocess both with and without them".into()));
            }
        }
        let library = Library {
            folder: &self.library,
            overlay: &folder(runner.scratch),
            open_namespaces: self.open_namespaces,
        };
        let _turn = toolbox.large_text.lock();
        let lean = Lean::of(&large::read(&lean)?, library);
        Ok(match lean.loss_against(&large::read(&whole)?) {
            Some(loss) => Err(loss),
            None => depfile::parse(&fs_err::read(list)?)
                .ok_or("the compiler did not list its files".into()),
        })
    }
}

/// Runs `check` beside `compile` if there is a job to spare, and otherwise before it. A refusal
/// requests `stop`, which `compile` must heed.
pub(crate) fn with_check<T: Send>(
    spare_jobs: SpareJobs,
    stop: &Cancel,
    check: impl Fn() -> Result<Verdict, Error>,
    compile: impl Fn() -> T + Sync,
) -> (Result<Verdict, Error>, T) {
    let check = || {
        let verdict = check();
        if !matches!(verdict, Ok(Ok(_))) {
            stop.request();
        }
        verdict
    };
    std::thread::scope(|scope| {
        let mut both = None;
        spare_jobs(&mut || both = Some((scope.spawn(&compile), check())));
        match both {
            Some((running, verdict)) => {
                (verdict, running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            }
            None => (check(), compile()),
        }
    })
}

fn folder(scratch: &Path) -> PathBuf {
    scratch.join("overlay")
}

fn flag(scratch: &Path) -> OsString {
    words::joined("-I", folder(scratch))
}
