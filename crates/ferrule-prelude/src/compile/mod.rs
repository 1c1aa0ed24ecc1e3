//! Compiles a source behind its prelude, and says whose mistake an error is.
//!
//! gcc compiles C++ from the precompiled header, and `split` does the same for CUDA. The object then
//! calls inline functions whose bodies were cut, so the merge adds those from the support object.

mod blame;
pub mod outcome;
mod split;

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use ferrule_sys::Error;
use ferrule_toolchain::{
    Compilation, Compiled, CompilerRun, Language, Mode, Shortcuts, Symptom, Toolbox,
};

use crate::compile::outcome::{Ending, Outcome};
use crate::make::Prelude;

/// Like [`Compilation::run`], but behind `prelude`.
pub fn compile(
    compilation: &Compilation,
    prelude: &Prelude,
    tools: &Toolbox,
    scratch: &Path,
    shortcuts: Shortcuts,
    earlier: &[Symptom],
) -> Result<Outcome, Error> {
    let is_cuda = compilation.language() == Language::Cuda;
    let shortcuts =
        Shortcuts { mode: Mode::Using(&prelude.header), by_steps: is_cuda, ..shortcuts };
    // The toolchain records what the tools read. The ending is this crate's, and leaves the closure here.
    let kept = OnceLock::new();
    let ran = compilation.run_with(tools, scratch, shortcuts, earlier, |run| {
        let (compiled, ending) =
            if is_cuda { split::run(run, prelude)? } else { run_gcc(run, prelude)? };
        let _span = tools.env.span("merge objects");
        let has_object = compiled.outcome.status.success() && run.product().is_file();
        _ = kept.set(match ending {
            Ending::Ordinary if has_object => prelude.complete(&run.product())?,
            ending => ending,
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
