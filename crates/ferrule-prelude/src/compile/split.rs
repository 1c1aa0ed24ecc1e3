//! Compiles a CUDA source behind a prelude, with nvcc's own steps.
//!
//! A *pass* is a run of the preprocessor. A *chain* is a pass and the front end that reads it: `cudafe++` for the host, and `cicc`
//! for each architecture. In order:
//!
//! 1. Each chain preprocesses the source alone, with the prelude's macros.
//! 2. Its front end gets the whole source, after those parts of the headers that the source can reach.
//! 3. `ptxas` and `fatbinary` make the fat binary, as nvcc would have them do.
//! 4. gcc gets the host code that `cudafe++` wrote for the source, after the precompiled header.
//!
//! So nvcc itself judges the source, and writes its stubs and its registration.

use std::ffi::OsString;

use bstr::ByteSlice;
use ferrule_cxx::unit::unpaired;
use ferrule_sys::{Error, Outcome, argv};
use ferrule_toolchain::nvcc_plan::{Chain, Plan, RUNTIME_HEADER};
use ferrule_toolchain::{Compiled, CompilerRun, Pipeline, Stop};

use crate::compile::host_code;
use crate::compile::outcome::{Ending, Halt};
use crate::cut::library::Library;
use crate::cut::{callbacks, generated};
use crate::make::{PassFiles, Prelude};
use crate::part::read_library;

/// gcc writes this where it has read a precompiled header in place of text.
const PCH_PRAGMA: &str = "#pragma GCC pch_preprocess";

struct Split<'a> {
    pipeline: &'a Pipeline<'a>,
    plan: &'a Plan,
    prelude: &'a Prelude,
}

/// A source as one pass preprocessed it.
struct Preprocessed {
    /// The first line, which names the source.
    start: Vec<u8>,
    /// The line that makes gcc load the precompiled header.
    pragma: Vec<u8>,
    source: Vec<u8>,
}

pub(super) fn run(run: &CompilerRun, prelude: &Prelude) -> Result<(Compiled, Ending), Error> {
    Halt::run_steps(run.pipeline()?, |pipeline| {
        Split { pipeline, plan: &pipeline.plan, prelude }.run(run)
    })
}

impl Split<'_> {
    fn run(&self, run: &CompilerRun) -> Result<(), Halt> {
        let for_host = self.preprocess(0)?;
        // The cut must read the source, so it reports a bracket with no partner before nvcc could.
        if let Some(error) = unpaired::error_in(&for_host.source) {
            return Err(Halt::UsersError(Outcome::failure(error.into())));
        }
        self.run_front_ends(&for_host)?;
        let Preprocessed { start, pragma, .. } = for_host;
        let behind_prelude = |code: &[u8]| Some((start, [&pragma[..], b"\n", code].concat()));
        Ok(host_code::compile((run, self.pipeline), behind_prelude)?)
    }

    /// The prelude's files for this chain.
    fn files(&self, chain: &Chain) -> Result<&PassFiles, Stop> {
        let is_chains = |it: &&PassFiles| it.architecture.as_ref() == chain.architecture();
        self.prelude.passes.iter().find(is_chains).ok_or(Stop::NotUnderstood)
    }

    /// Runs a chain's preprocessor. The prelude's macros take the place of nvcc's first header, and
    /// their include guards then keep the library's headers out.
    fn preprocess(&self, index: usize) -> Result<Preprocessed, Stop> {
        let _span = self.pipeline.toolbox.env.span("preprocess");
        let chain = &self.plan.chains[index];
        let macros = &self.files(chain)?.macros;
        // gcc adds `.gch` to the name.
        let header = |word: &OsString| {
            if word == RUNTIME_HEADER { macros.with_extension("").into() } else { word.clone() }
        };
        let mut command = Vec::from_iter(chain.preprocess.iter().map(header));
        command.extend(argv::list(&["-fpch-preprocess", "-Winvalid-pch"]));
        self.pipeline.preprocess(&command, index)?;
        let text = fs_err::read(chain.input().ok_or(Stop::NotUnderstood)?)?;
        let parts = || {
            let (start, rest) = (text.lines().next()?, &text[text.find(PCH_PRAGMA)?..]);
            let (pragma, source) = rest.split_once_str("\n")?;
            Some(Preprocessed { start: start.into(), pragma: pragma.into(), source: source.into() })
        };
        parts().ok_or(Stop::NotUnderstood)
    }

    fn library(&self, chain: &Chain, keeps_templates: bool) -> Result<Library, Stop> {
        read_library(&self.files(chain)?.text, keeps_templates)?.ok_or(Stop::NotUnderstood)
    }

    /// Makes the host code, its stubs and the fat binary.
    fn run_front_ends(&self, for_host: &Preprocessed) -> Result<(), Halt> {
        let Self { pipeline, plan, prelude } = *self;
        let _span = pipeline.toolbox.env.span("device code");
        let write_input = |index: usize, chain: &Chain| {
            let for_device = (!chain.is_for_host()).then(|| self.preprocess(index)).transpose()?;
            let Preprocessed { start, source, .. } = for_device.as_ref().unwrap_or(for_host);
            let _span = pipeline.toolbox.env.span("cut");
            // The library's templates keep their bodies if they could instantiate the source's device code.
            let has_callbacks = callbacks::may_reach_device_code(source, &prelude.installed);
            let library = self.library(chain, has_callbacks)?;
            let headers = library.cut_for(source).map_err(Halt::Declined)?;
            let input = chain.input().ok_or(Stop::NotUnderstood)?;
            Ok(fs_err::write(input, generated::input(start, &headers, source))?)
        };
        let is_in_headers = |name: &str| {
            let has_it =
                |chain| self.library(chain, false).map_or(true, |it| it.has_word(name.as_bytes()));
            plan.chains.iter().any(has_it)
        };
        let made = pipeline.make_fat_binary(write_input);
        made.map_err(|it: Halt| it.blamed(&prelude.installed, is_in_headers))
    }
}
