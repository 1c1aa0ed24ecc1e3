//! Shows the engine's events on standard error while a command runs, and passes on Ctrl-C.

use std::ffi::OsStr;
use std::io::{self, Write};

use ferrule_engine::{Event, Observer};

use crate::interpreter::Interpreter;
use crate::progress::Progress;

/// Prints a line on standard error. Unlike `eprintln!`, this does not panic on a closed pipe.
pub(crate) fn tell(message: &str) {
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// Says why a program did not start, and gives the exit status that a shell would.
pub(crate) fn cannot_run(program: &OsStr, error: &io::Error) -> i32 {
    tell(&format!("error: cannot run `{}`: {error}", program.display()));
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

pub(crate) struct Terminal<'a> {
    pub interpreter: &'a mut dyn Interpreter,
    pub progress: Progress,
    pub verbose: bool,
}

impl Observer for Terminal<'_> {
    fn event(&mut self, event: Event) {
        let text = match self.progress.update(event) {
            Some(Event::Warning(text)) => format!("warning: {text}"),
            Some(Event::Notice(text)) => text,
            Some(Event::Output(text) | Event::Detail(text)) if self.verbose => text,
            _ => return,
        };
        self.progress.suspend(|| tell(&text));
    }

    fn is_interrupted(&mut self) -> bool {
        self.progress.tick();
        self.interpreter.is_interrupted()
    }

    fn shows_output(&self) -> bool {
        self.verbose
    }
}
