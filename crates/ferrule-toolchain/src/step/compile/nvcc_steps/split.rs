//! Compiles a CUDA source behind a prelude, with nvcc's own steps.
//!
//! nvcc's front ends get the whole source, after those parts of the headers that it can reach. gcc
//! gets the host code that they generate for the source, after the precompiled headers. So nvcc
//! itself judges the source, and writes its stubs and its registration.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::Digest;
use ferrule_cxx::directives::{Item, Items};
use ferrule_cxx::unit::unpaired;
use ferrule_prelude::cut::library::Library;
use ferrule_prelude::cut::{callbacks, generated};
use ferrule_sys::{Outcome, argv, streaming_io};

use crate::step::compile::blame;
use crate::step::compile::nvcc_steps::pipeline::{Progress, Stop};
use crate::step::compile::nvcc_steps::stages::{Chain, RUNTIME_HEADER, Stages, value, with_value};
use crate::step::compile::shortcuts::{Prelude, read_library};

/// gcc writes this where it has read a precompiled header in place of text.
const PCH_PRAGMA: &str = "#pragma GCC pch_preprocess";

pub(crate) struct Split<'a> {
    pub progress: &'a Progress<'a>,
    pub stages: &'a Stages,
    pub prelude: &'a Prelude,
}

/// A source as one pass preprocessed it.
struct Preprocessed {
    /// The first line, which names the source.
    start: Vec<u8>,
    /// The line that makes gcc load the precompiled header.
    pragma: Vec<u8>,
    source: Vec<u8>,
}

impl Split<'_> {
    pub fn run(&self) -> Result<(), Stop> {
        let Self { progress, stages, prelude } = *self;
        let index = stages.chains.iter().position(Chain::is_for_host);
        let index = index
            .filter(|_| stages.chains.len() == prelude.passes.len())
            .ok_or(Stop::NotUnderstood)?;
        let for_host = self.preprocess(index)?;
        if let Some(error) = unpaired::error_in(&for_host.source) {
            return Err(Stop::Mistake(Outcome::failure(error.into())));
        }
        progress.set_module_id(module_id(&for_host));
        self.run_front_ends(&for_host)?;
        self.compile_host(&for_host)?;

        let _span = progress.pipeline.toolbox.env.span("merge objects");
        let product = Path::new(value(&stages.host, "-o").ok_or(Stop::NotUnderstood)?);
        prelude.support.as_ref().ok_or(Stop::NotUnderstood)?.add_to(product)?.map_err(Stop::Refused)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.progress.runner.scratch.join(name)
    }

    fn preprocess(&self, index: usize) -> Result<Preprocessed, Stop> {
        let _span = self.progress.pipeline.toolbox.env.span("preprocess");
        let (chain, macros) = (&self.stages.chains[index], &self.prelude.passes[index].macros);
        let header = |word: &OsString| {
            if word == RUNTIME_HEADER { macros.with_extension("").into() } else { word.clone() }
        };
        let mut command = Vec::from_iter(chain.preprocess.iter().map(header));
        command.extend(argv::list(&["-fpch-preprocess", "-Winvalid-pch"]));
        self.progress.preprocess(&command, index)?;
        let text = fs_err::read(chain.input().ok_or(Stop::NotUnderstood)?)?;
        let parts = || {
            let (start, rest) = (text.lines().next()?, &text[text.find(PCH_PRAGMA)?..]);
            let (pragma, source) = rest.split_once_str("\n")?;
            Some(Preprocessed { start: start.into(), pragma: pragma.into(), source: source.into() })
        };
        parts().ok_or(Stop::NotUnderstood)
    }

    fn library(&self, index: usize, keeps_templates: bool) -> Result<Library, Stop> {
        let bytes = streaming_io::read(&self.prelude.passes[index].text)?;
        read_library(&bytes, keeps_templates).ok_or(Stop::NotUnderstood)
    }

    /// Makes the host code, its stubs and the fat binary.
    fn run_front_ends(&self, for_host: &Preprocessed) -> Result<(), Stop> {
        let Self { progress, stages, prelude } = *self;
        let _span = progress.pipeline.toolbox.env.span("device code");
        let write_input = |index: usize, chain: &Chain| {
            let for_device = (!chain.is_for_host()).then(|| self.preprocess(index)).transpose()?;
            let Preprocessed { start, source, .. } = for_device.as_ref().unwrap_or(for_host);
            let _span = progress.pipeline.toolbox.env.span("cut");
            let has_callbacks = callbacks::may_reach_device_code(source, &prelude.installed);
            let library = self.library(index, has_callbacks)?;
            let headers = library.cut_for(source).map_err(Stop::Refused)?;
            let input = chain.input().ok_or(Stop::NotUnderstood)?;
            Ok(fs_err::write(input, generated::input(start, &headers, source))?)
        };
        let is_in_headers = |name: &str| {
            let has_it =
                |index| self.library(index, false).map_or(true, |it| it.has_word(name.as_bytes()));
            (0..stages.chains.len()).any(has_it)
        };
        match progress.make_fat_binary(stages, write_input) {
            Err(Stop::Failed(outcome))
                if blame::is_nvccs_verdict(&outcome.output, &prelude.installed, is_in_headers) =>
            {
                Err(Stop::Mistake(outcome))
            }
            result => result,
        }
    }

    /// Runs nvcc's last step in two, with the precompiled headers put in after the preprocessor.
    fn compile_host(&self, for_host: &Preprocessed) -> Result<(), Stop> {
        let Self { progress, stages, .. } = *self;
        let _span = progress.pipeline.toolbox.env.span("host code");
        let (mut command, source) = (stages.host.clone(), stages.host.len() - 3);
        let code = generated::with_lambda_traits(&streaming_io::read(Path::new(&command[source]))?);
        fs_err::write(&command[source], code.ok_or(Stop::NotUnderstood)?)?;
        let expanded = self.file("host.ii");
        progress.preprocess(&stages.host_until("-E", &expanded), stages.chains.len())?;
        let code = generated::without_headers(&streaming_io::read(&expanded)?);
        let code = code.and_then(|it| generated::with_guards(&it)).ok_or(Stop::NotUnderstood)?;
        // With `-g`, the second line names the working folder, and must stay the second.
        let mut lines = code.lines_with_terminator().skip(1).peekable();
        let folder = lines.next_if(|it| it.ends_with(b"//\"\n")).unwrap_or_default();
        let start = [&for_host.start[..], b"\n", folder, &for_host.pragma, b"\n"];
        fs_err::write(&expanded, bstr::concat(start.into_iter().chain(lines)))?;

        command[source] = expanded.into();
        progress.run_and_print(&with_value(&command, "-x", "c++-cpp-output"))
    }
}

/// nvcc names the anonymous namespace after this, so it must differ between sources. nvcc's own comes
/// from the source's path, and only once the first front end has run.
fn module_id(Preprocessed { start, source, .. }: &Preprocessed) -> Vec<u8> {
    let mut text = start.rsplit_str("/").next().unwrap_or_default().to_vec();
    for item in Items::new(source) {
        if let Item::Code(token) = item {
            text.extend(token.text.iter().chain(b" "));
        }
    }
    format!("_{:.16}", Digest::of(&text).to_string()).into()
}
