//! One part to be made. The engine runs it as it runs a compile.

use std::path::Path;

use ferrule_cache::{Key, KeyBuilder};
use ferrule_sys::Error;
use ferrule_toolchain::{Compilation, Mode, Ran, Shortcuts, Symptom, Toolbox};

use crate::part::{Contents, Part, commands};

pub struct PartJob {
    pub header: String,
    /// The key under which the part is stored.
    pub key: Key,
    pub compilation: Compilation,
    pub(crate) contents: Contents,
}

impl PartJob {
    /// `key` covers the compilation.
    pub(crate) fn new(
        header: &str,
        (compilation, key): (Compilation, KeyBuilder),
        contents: Contents,
    ) -> Self {
        let Contents { part, shares_stubs, omitted, ref libraries, .. } = contents;
        let key = key
            .text("part", part.file_name())
            .texts("whole", (part == Part::Whole).then_some(""))
            .texts("without", omitted.iter().filter(|_| part == Part::Support))
            .texts("stubs", (shares_stubs && part == Part::Header).then_some("shared"))
            .texts("libraries", libraries);
        Self { header: header.into(), key: key.finish(), compilation, contents }
    }

    pub fn run(&self, tools: &Toolbox, scratch: &Path, earlier: &[Symptom]) -> Result<Ran, Error> {
        let mode = match self.contents.part {
            Part::Whole => Mode::Precompile,
            part => Mode::Making(part.file_name()),
        };
        let shortcuts = Shortcuts { mode, ..Shortcuts::default() };
        self.compilation.run_with(tools, scratch, shortcuts, earlier, |compiler| {
            commands::make(compiler, &self.contents)
        })
    }
}
