//! Lean headers that replace a library's own, and the check that this makes no difference to a
//! source.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use ferrule_cxx::{Lean, Library};
use ferrule_sys::{Cancel, Error, JobTokens, Runner, argv, streaming_io};

use crate::deps::depfile;
use crate::family::interface::driver::{Commands, Driver};
use crate::step::toolbox::Toolbox;

pub struct Overlay {
    /// Each header's name, as it is included, and its text.
    pub headers: Vec<(PathBuf, Vec<u8>)>,
    /// The folder of the library's own headers.
    pub library: PathBuf,
    /// The namespaces that a source can reach without naming them, as through its arguments' types.
    pub open_namespaces: &'static [&'static str],
}

/// All that the compile would have read without the overlay, or else why the overlay must not be
/// used.
pub(crate) type Verdict = Result<Vec<PathBuf>, String>;

impl Overlay {
    pub(crate) fn write(&self, scratch: &Path) -> io::Result<()> {
        for (name, text) in &self.headers {
            let text = [b"#pragma GCC system_header\n", &text[..]].concat();
            ferrule_cache::write_atomically(&folder(scratch).join(name), &text)?;
        }
        Ok(())
    }

    /// Preprocesses each pass of the compile `argv` with and without the overlay, and compares
    /// them.
    pub(crate) fn check(
        &self,
        toolbox: &Toolbox,
        driver: &dyn Driver,
        runner: Runner,
        argv: &[OsString],
    ) -> Result<Verdict, Error> {
        let _span = toolbox.env.span("check the lean headers");
        let Some(Commands { commands: passes, variables }) =
            driver.preprocessor_runs(&runner, argv)?
        else {
            return Ok(Err("the compiler's steps are not understood".into()));
        };
        let mut read = Vec::new();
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
            argv::list(&["-MD", "-MT", depfile::TARGET, "-MF"])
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
        let _guard = toolbox.large_text.lock();
        let lean = Lean::of(&streaming_io::read(&lean)?, library);
        Ok(match lean.loss_against(&streaming_io::read(&whole)?) {
            Some(loss) => Err(loss),
            None => depfile::parse(&fs_err::read(list)?)
                .ok_or("the compiler did not list its files".into()),
        })
    }
}

/// Runs `check` in parallel with `compile` if a job token is free, and otherwise before it. If the
/// check fails, this requests `stop`, which `compile` must obey.
pub(crate) fn with_check<T: Send>(
    job_tokens: JobTokens,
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
        job_tokens(&mut || both = Some((scope.spawn(&compile), check())));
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

/// The flag that puts the overlay's headers first.
pub(crate) fn flag(scratch: &Path) -> OsString {
    argv::joined("-I", folder(scratch))
}
