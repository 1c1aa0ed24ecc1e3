//! One of the ELF objects that are merged.

use std::io;

use foldhash::HashMap;
use object::read::elf::{ElfFile64, ElfSection64, ElfSymbol64};
use object::{Object, ObjectComdat, ObjectSection, ObjectSymbol, SectionIndex, SymbolIndex};

use crate::merge::eh_frame::EhFrame;

pub(crate) type File<'a> = ElfFile64<'a>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The object that is completed. All of it is kept, except its placeholders.
    Own,
    /// The whole of a prelude, compiled with the bodies of all its inline functions.
    Support,
    /// nvcc's object: the device code, its registration, and a stub that launches each kernel.
    Stubs,
}

/// A COMDAT group: sections that the linker keeps or drops together.
pub(crate) struct Group {
    pub signature: SymbolIndex,
    pub sections: Vec<SectionIndex>,
}

pub(crate) struct Input<'a> {
    pub role: Role,
    pub file: File<'a>,
    pub groups: Vec<Group>,
    /// Each grouped section's index in `groups`.
    pub group_of: HashMap<SectionIndex, usize>,
    pub eh_frame: Option<EhFrame<'a>>,
}

impl<'a> Input<'a> {
    pub fn parse(role: Role, bytes: &'a [u8]) -> io::Result<Self> {
        let file = File::parse(bytes).map_err(io::Error::other)?;
        let groups = file
            .comdats()
            .map(|it| Group { signature: it.symbol(), sections: it.sections().collect() });
        let groups: Vec<_> = groups.collect();
        let members = groups
            .iter()
            .enumerate()
            .flat_map(|(index, it)| it.sections.iter().map(move |it| (*it, index)));
        Ok(Self { role, group_of: members.collect(), groups, eh_frame: EhFrame::of(&file)?, file })
    }

    pub fn section(&self, index: SectionIndex) -> io::Result<ElfSection64<'a, '_>> {
        self.file.section_by_index(index).map_err(io::Error::other)
    }

    pub fn symbol(&self, index: SymbolIndex) -> io::Result<ElfSymbol64<'a, '_>> {
        self.file.symbol_by_index(index).map_err(io::Error::other)
    }

    /// The name of the section in which a symbol is defined. It is empty if there is none.
    pub fn section_name_of(&self, symbol: SymbolIndex) -> io::Result<&'a [u8]> {
        match self.symbol(symbol)?.section_index() {
            Some(index) => self.section(index)?.name_bytes().map_err(io::Error::other),
            None => Ok(b""),
        }
    }
}
