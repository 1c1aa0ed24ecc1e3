//! One part to be made. The engine runs it as it runs a compile.

use std::path::Path;

use ferrule_cache::{Fact, Key, KeyBuilder, Root, State};
use ferrule_sys::Error;
use ferrule_toolchain::{Compilation, Mode, Ran, Shortcuts, Symptom, Toolbox};

use crate::part::extent::Extent;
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
        let Contents { part, is_cuda, shares_stubs, extent, ref libraries, .. } = contents;
        let has_stubs = matches!(part, Part::Header | Part::CutHeader);
        let key = key
            .text("part", part.file_name())
            .texts("whole", (part == Part::Whole).then_some(""))
            .texts("extent", (part == Part::Support).then(|| format!("{extent:?}")))
            .texts("cuda", (is_cuda && part == Part::CutHeader).then_some(""))
            .texts("stubs", (shares_stubs && has_stubs).then_some("shared"))
            .texts("libraries", libraries);
        Self { header: header.into(), key: key.finish(), compilation, contents }
    }

    /// Whether it serves other folders and machines, as an object does.
    pub fn is_portable(&self) -> bool {
        self.contents.part == Part::Support
    }

    /// Covers the kind of work, whatever the flags.
    pub fn subject(&self) -> Key {
        let key = Key::builder("part")
            .text("header", &self.header)
            .text("part", self.contents.part.file_name());
        let key = key.texts("common", (self.contents.extent == Extent::Common).then_some(""));
        key.texts("cuda", self.contents.is_cuda.then_some("")).finish()
    }

    /// The seconds that it takes for the heaviest library, on an ordinary machine.
    pub fn usual_seconds(&self) -> u64 {
        match self.contents.part {
            Part::Support if self.contents.extent == Extent::Common => 20,
            Part::Support => 60,
            Part::CutHeader => 15,
            Part::Whole | Part::Header => 25,
            _ => 5,
        }
    }

    pub fn run(&self, tools: &Toolbox, scratch: &Path, earlier: &[Symptom]) -> Result<Ran, Error> {
        let mode = match self.contents.part {
            Part::Whole => Mode::Precompile,
            part => Mode::Making(part.file_name()),
        };
        let shortcuts = Shortcuts { mode, ..Shortcuts::default() };
        let mut ran = self.compilation.run_with(tools, scratch, shortcuts, earlier, |it| {
            commands::make(it, &self.contents)
        })?;
        let (roots, source) = (self.compilation.roots(), self.compilation.source());
        // No part depends on where the cache is, so that a layer may be anywhere.
        ran.facts.iter_mut().for_each(|all| {
            all.retain(|it| match it.state {
                State::At(_) if self.contents.part != Part::Whole => {
                    Some(&*roots.path(&it.location)) != source.parent()
                }
                _ => true,
            })
        });
        Ok(ran)
    }

    /// Leaves a portable part only the facts about the compiler. Its key covers the headers' text.
    pub fn without_headers(&self, mut ran: Ran) -> Ran {
        let is_about_compiler = |it: &Fact| {
            matches!(it.state, State::Program(_))
                && !matches!(it.location.root, Root::Anchor(_) | Root::Workdir)
        };
        ran.facts
            .iter_mut()
            .for_each(|all| all.retain(|it| !self.is_portable() || is_about_compiler(it)));
        ran
    }
}
