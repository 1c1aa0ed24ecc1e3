//! Compiles a source behind its prelude, and says whose mistake an error is.
//!
//! gcc compiles C++ from the precompiled header, and `split` does the same for CUDA. The object then
//! calls inline functions whose bodies were cut, so the merge adds those from the support object.
//!
//! A source that has no prelude goes through `header_cut` instead, or else keeps its headers whole.

mod blame;
pub(crate) mod header_cut;
mod host_code;
pub mod outcome;
mod split;

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use ferrule_sys::Error;
use ferrule_toolchain::{Compilation, Compiled, CompilerRun, Language, Mode, Shortcuts, Symptom};

use crate::build::Build;
use crate::compile::header_cut::given::CutWith;
use crate::compile::outcome::{Ending, Halt, Outcome};
use crate::make::Prelude;

/// The form in which a compile gets a library's headers.
#[derive(Clone, Copy)]
pub enum Headers<'a> {
    /// All of them, as text. Only CUDA gains by that, since nvcc's steps run side by side and are cached.
    Whole,
    Prelude(&'a Prelude),
    Cut(CutWith<'a>),
}

/// Like [`Compilation::run`], but with these `headers`.
pub fn compile(
    compilation: &Compilation,
    headers: Headers,
    build: &dyn Build,
    scratch: &Path,
    shortcuts: Shortcuts,
    earlier: &[Symptom],
) -> Result<Outcome, Error> {
    let (is_cuda, tools) = (compilation.language() == Language::Cuda, build.tools());
    let shortcuts = match headers {
        Headers::Prelude(Prelude { header, .. }) => {
            Shortcuts { mode: Mode::Using(header), by_steps: is_cuda, ..shortcuts }
        }
        Headers::Whole | Headers::Cut(_) => Shortcuts { by_steps: true, ..shortcuts },
    };
    // The toolchain records what the tools read. The ending is this crate's, and leaves the closure here.
    let (kept, of_cut) = (OnceLock::new(), OnceLock::new());
    let ran = compilation.run_with(tools, scratch, shortcuts, earlier, |run| {
        let (compiled, ending) = match headers {
            Headers::Whole => Halt::run_steps(run.pipeline()?, |it| Ok(it.run()?))?,
            Headers::Cut(with) => {
                let (compiled, ending, learnt) =
                    header_cut::run((run, compilation), with, build, OnceLock::new())?;
                ferrule_sys::memory::release_freed();
                _ = of_cut.set(learnt);
                (compiled, ending)
            }
            Headers::Prelude(it) if is_cuda => split::run(run, it)?,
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
    let header_cut::Learnt { start, cut, doubted_heads } = of_cut.into_inner().unwrap_or_default();
    if let Some((start, facts)) = start.zip(ran.facts.as_ref().ok()) {
        start.save(facts.clone(), compilation, build);
    }
    Ok(Outcome { ran, ending: kept.into_inner().unwrap_or(Ending::Ordinary), cut, doubted_heads })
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
        self.support
            .as_ref()
            .map_or(Ok(Ending::Ordinary), |it| Ending::of_merge(object, Some(it.supply(true))))
    }
}
