//! One of the ELF objects that are merged.

use std::io;

use foldhash::HashMap;
use object::read::elf::{ElfFile64, ElfSection64, ElfSymbol64};
use object::{Object, ObjectComdat, SectionIndex, SymbolIndex};

use crate::merge::eh_frame::EhFrame;

/// The index of the object that is completed.
pub(crate) const OWN: usize = 0;
/// The index of the whole of a prelude, compiled with the bodies of all its inline functions.
pub(crate) const SUPPORT: usize = 1;

/// A COMDAT group: sections that the linker keeps or drops together.
pub(crate) struct Group {
    pub signature: SymbolIndex,
    pub sections: Vec<SectionIndex>,
}

pub(crate) struct Input<'a> {
    pub file: ElfFile64<'a>,
    pub groups: Vec<Group>,
    /// Each grouped section's index in `groups`.
    pub group_of: HashMap<SectionIndex, usize>,
    pub eh_frame: Option<EhFrame<'a>>,
}

impl<'a> Input<'a> {
    pub fn parse(bytes: &'a [u8]) -> io::Result<Self> {
        let file = ElfFile64::parse(bytes).map_err(io::Error::other)?;
        let groups = file
            .comdats()
            .map(|it| Group { signature: it.symbol(), sections: it.sections().collect() });
        let groups: Vec<_> = groups.collect();
        let members = groups
            .iter()
            .enumerate()
            .flat_map(|(index, it)| it.sections.iter().map(move |it| (*it, index)));
        Ok(Self { group_of: members.collect(), groups, eh_frame: EhFrame::of(&file)?, file })
    }

    pub fn section(&self, index: SectionIndex) -> io::Result<ElfSection64<'a, '_>> {
        self.file.section_by_index(index).map_err(io::Error::other)
    }

    pub fn symbol(&self, index: SymbolIndex) -> io::Result<ElfSymbol64<'a, '_>> {
        self.file.symbol_by_index(index).map_err(io::Error::other)
    }
}
