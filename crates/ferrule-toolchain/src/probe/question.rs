//! What a probe is given.

use std::ffi::OsString;
use std::path::Path;

use ferrule_sys::{Error, Runner};

use crate::args::command_limit::{self, ResponseSyntax};

pub struct Question<'a> {
    pub runner: &'a Runner<'a>,
    /// The compiler's program, and the arguments that came with it.
    pub compiler: &'a [OsString],
    /// The step's command. For a compile, it lacks the source.
    pub command: &'a [OsString],
    /// How many of the command's words are its program.
    pub program_words: usize,
}

impl Question<'_> {
    pub(crate) fn program(&self) -> &Path {
        Path::new(&self.compiler[0])
    }

    /// The command, within the system's limits.
    pub(crate) fn fitted(&self, syntax: ResponseSyntax) -> Result<Vec<OsString>, Error> {
        command_limit::fit(syntax, self.runner, self.command, self.program_words)
    }
}
