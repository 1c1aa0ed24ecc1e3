//! Compiles a source behind its prelude, and says whose mistake an error is.
//!
//! gcc compiles C++ from the precompiled header, and `split` does the same for CUDA. The object then
//! calls inline functions whose bodies were cut, so the merge adds those from the support object.
//!
//! A source that has no prelude goes through `header_cut` instead.

mod blame;
pub mod header_cut;
pub mod outcome;
mod split;

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use ferrule_sys::Error;
use ferrule_toolchain::{
    Compilation, Compiled, CompilerRun, Language, Mode, Shortcuts, Symptom, Toolbox,
};

use crate::compile::header_cut::HeaderCut;
use crate::compile::outcome::{Ending, Outcome};
use crate::make::Prelude;

/// The form in which a compile gets a library's headers.
#[derive(Clone, Copy)]
pub enum Headers<'a> {
    Prelude(&'a Prelude),
    Cut(&'a HeaderCut<'a>),
}

/// Like [`Compilation::run`], but with these `headers`.
pub fn compile(
    compilation: &Compilation,
    headers: Headers,
    tools: &Toolbox,
    scratch: &Path,
    shortcuts: Shortcuts,
    earlier: &[Symptom],
) -> Result<Outcome, Error> {
    let language = compilation.language();
    let shortcuts = match headers {
        Headers::Prelude(Prelude { header, .. }) => Shortcuts {
            mode: Mode::Using(header),
            by_steps: language == Language::Cuda,
            ..shortcuts
        },
        Headers::Cut(_) => Shortcuts { by_steps: true, ..shortcuts },
    };
    // The toolchain records what the tools read. The ending is this crate's, and leaves the closure here.
    let kept = OnceLock::new();
    let ran = compilation.run_with(tools, scratch, shortcuts, earlier, |run| {
        let (compiled, ending) = match headers {
            Headers::Cut(cut) => cut.run(run, language)?,
            Headers::Prelude(it) if language == Language::Cuda => split::run(run, it)?,
            Headers::Prelude(it) => run_gcc(run, it)?,
        };
        let _span = tools.env.span("merge objects");
        let has_object = compiled.outcome.status.success() && run.product().is_file();
        _ = kept.set(match (ending, headers) {
            (Ending::Ordinary, Headers::Prelude(it)) if has_object => {
                it.complete(&run.product())?
            }
            (ending, _) => ending,
        });
        Ok(compiled)
    })?;
    Ok(Outcome { ran, ending: kept.into_inner().unwrap_or(Ending::Ordinary) })
}

fn run_gcc(run: &CompilerRun, prelude: &Prelude) -> Result<(Compiled, Ending), Error> {
    let compiled = run.compile()?;
    let is_users_error = !compiled.outcome.status.success()
        && blame::is_host_mistake(&compiled.outcome.output, &prelude.installed);
    Ok((compiled, if is_users_error { Ending::UsersError } else { Ending::Ordinary }))
}

impl Prelude {
    /// Adds the bodies that `object` lacks. If it was compiled while the prelude lacked its support
    /// object, the caller does this later, with the whole prelude.
    pub fn complete(&self, object: &Path) -> io::Result<Ending> {
        let Some(Err(skip)) = self.support.as_ref().map(|it| it.add_to(object)).transpose()? else {
            return Ok(Ending::Ordinary);
        };
        fs_err::remove_file(object).map(|()| Ending::Declined(skip))
    }
}
