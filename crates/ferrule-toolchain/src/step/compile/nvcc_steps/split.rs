//! Compiles a CUDA source's host code and its device code apart, behind a prelude.
//!
//! gcc compiles the host code as plain C++. nvcc's own steps get only the device code, with the
//! declarations that it reaches. The two objects are then merged.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bstr::ByteSlice;
use ferrule_cxx::directives::with_system_headers;
use ferrule_cxx::unit::device_code::{self, Instance, Unit};
use ferrule_cxx::unit::{host_code, unpaired};
use ferrule_sys::{Outcome, argv, schedule, streaming_io};

use crate::merge::{self, placeholders};
use crate::step::compile::blame;
use crate::step::compile::nvcc_steps::pipeline::{Progress, Stop, lock};
use crate::step::compile::nvcc_steps::stages::{Chain, RUNTIME_HEADER, Stages, value, with_value};
use crate::step::compile::shortcuts::{LIBRARY_MARK, PassFiles, Prelude};

/// gcc writes this where it has read a precompiled header in place of text.
const PCH_PRAGMA: &str = "#pragma GCC pch_preprocess";

/// nvcc's stubs define the host's `rsqrtf` and the like, through this macro, as inline functions.
/// These flags make gcc emit them. `-fkeep-inline-functions` would too, in four times the time.
const KEEP_HOST_MATH: &[&str] =
    &["-D__FUNC_MACRO_H__", "-D__func__(decl)=__attribute__((used)) inline decl"];

/// nvcc names the anonymous namespace after this. Without `-rdc`, nothing in it is seen outside its
/// object, so every source can have the same.
const MODULE_ID: &str = "_ferrule";

pub(crate) struct Split<'a> {
    pub progress: &'a Progress<'a>,
    pub stages: &'a Stages,
    pub prelude: &'a Prelude,
}

#[derive(Clone, Copy)]
enum Half {
    Device,
    Host,
}

impl Split<'_> {
    pub fn run(&self) -> Result<(), Stop> {
        let Self { progress, stages, prelude } = *self;
        let index = stages.chains.iter().position(Chain::is_for_host);
        let index = index
            .filter(|_| stages.chains.len() == prelude.passes.len())
            .ok_or(Stop::NotUnderstood)?;
        let text = self.preprocess(index)?;
        let host = host_code::of(&text).map_err(|reason| match unpaired::error_in(&text) {
            Some(error) => Stop::Mistake(Outcome::failure(error.into())),
            None => Stop::Refused(reason),
        })?;
        fs_err::write(self.file("host.ii"), host.text)?;

        if host.has_kernel_templates {
            self.compile_host()?;
            self.compile_device(&text, &placeholders::kernel_instances(&self.file("host.o"))?)?;
        } else {
            let run = |half: &Half| {
                let result = match half {
                    Half::Device => self.compile_device(&text, &[]),
                    Half::Host => self.compile_host(),
                };
                // After a mistake in a kernel, the user should not wait for the host code.
                if matches!((half, &result), (Half::Device, Err(_))) {
                    progress.runner.cancel.request();
                }
                result
            };
            let halves = schedule::run_on_tokens(
                &[Half::Device, Half::Host],
                2,
                progress.pipeline.job_tokens,
                run,
            );
            halves.into_iter().collect::<Result<(), _>>()?;
        }

        let _span = progress.pipeline.toolbox.env.span("merge objects");
        let product = Path::new(value(&stages.host, "-o").ok_or(Stop::NotUnderstood)?);
        merge::merge(
            &self.file("host.o"),
            prelude.support.as_ref().ok_or(Stop::NotUnderstood)?,
            Some(&self.file("stubs.o")),
            product,
        )?
        .map_err(Stop::Refused)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.progress.runner.scratch.join(name)
    }

    /// Preprocesses the source for one pass. The text has a pragma in place of the prelude.
    fn preprocess(&self, index: usize) -> Result<Vec<u8>, Stop> {
        let _span = self.progress.pipeline.toolbox.env.span("preprocess");
        let (chain, PassFiles { macros, .. }) =
            (&self.stages.chains[index], &self.prelude.passes[index]);
        let header = |word: &OsString| {
            if word == RUNTIME_HEADER { macros.with_extension("").into() } else { word.clone() }
        };
        let mut command = Vec::from_iter(chain.preprocess.iter().map(header));
        command.extend(argv::list(&["-fpch-preprocess", "-Winvalid-pch"]));
        self.progress.preprocess(&command, index)?;
        let text = fs_err::read(chain.input().ok_or(Stop::NotUnderstood)?)?;
        let is_installed =
            |file: &Path| self.prelude.installed.iter().any(|it| file.starts_with(it));
        Ok(with_system_headers(&text, is_installed))
    }

    fn compile_host(&self) -> Result<(), Stop> {
        let _span = self.progress.pipeline.toolbox.env.span("host code");
        let command = with_value(&self.stages.host, "-x", "c++-cpp-output");
        let mut command = with_value(&command, "-o", self.file("host.o"));
        let source = command.len() - 3;
        command[source] = self.file("host.ii").into();
        // Each placeholder needs a section of its own.
        command.push("-ffunction-sections".into());
        let result = match self.progress.run_and_print(&command) {
            Err(Stop::Failed(outcome))
                if blame::needs_leniency(&outcome.output, &self.prelude.installed) =>
            {
                command.push("-fpermissive".into());
                self.progress.run_and_print(&command)
            }
            result => result,
        };
        match result {
            Err(Stop::Failed(outcome))
                if blame::is_host_mistake(&outcome.output, &self.prelude.installed) =>
            {
                Err(Stop::Mistake(outcome))
            }
            result => result,
        }
    }

    /// `host_text` is the source as the host's pass preprocessed it.
    fn compile_device(&self, host_text: &[u8], instances: &[Instance]) -> Result<(), Stop> {
        let Self { progress, stages, prelude } = *self;
        let _span = progress.pipeline.toolbox.env.span("device code");
        progress.set_module_id(MODULE_ID.into());
        let omitted = Mutex::new(HashSet::new());
        let write_input = |index: usize, chain: &Chain| {
            let text =
                if chain.is_for_host() { host_text.to_vec() } else { self.preprocess(index)? };
            let _span = progress.pipeline.toolbox.env.span("cut");
            let headers = streaming_io::read(&prelude.passes[index].text)?;
            let (runtime, library) =
                headers.split_once_str(LIBRARY_MARK).ok_or(Stop::NotUnderstood)?;
            let source =
                text.split_once_str(PCH_PRAGMA).and_then(|(_, rest)| rest.split_once_str("\n"));
            let (_, source) = source.ok_or(Stop::NotUnderstood)?;
            let code = device_code::of(Unit { runtime, library, source }, instances);
            let code =
                code.ok_or_else(|| Stop::Refused("a bracket or a quote has no partner".into()))?;
            lock(&omitted).extend(code.names_with_omissions);
            Ok(fs_err::write(chain.input().ok_or(Stop::NotUnderstood)?, code.text)?)
        };
        match progress.make_fat_binary(stages, write_input) {
            Err(Stop::Failed(outcome))
                if blame::is_device_mistake(
                    &outcome.output,
                    &prelude.installed,
                    &lock(&omitted),
                ) =>
            {
                return Err(Stop::Mistake(outcome));
            }
            result => result?,
        }
        let _span = progress.pipeline.toolbox.env.span("stubs");
        let mut command = with_value(&stages.host, "-o", self.file("stubs.o"));
        // The merge takes only the stubs, and the host code has already given its warnings.
        command.extend(argv::list(&["-ffunction-sections", "-fdata-sections", "-w", "-g0"]));
        command.extend(argv::list(KEEP_HOST_MATH));
        progress.run_and_print(&command)
    }
}
