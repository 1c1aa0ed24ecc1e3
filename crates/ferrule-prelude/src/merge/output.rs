//! Writes the merged object.

use std::collections::BTreeSet;
use std::io;

use foldhash::HashMap;
use object::read::elf::Sym;
use object::write::{self, Comdat, SectionId, SymbolId, SymbolSection};
use object::{BinaryFormat, ComdatKind, Object, ObjectSection, ObjectSymbol, Relocation};
use object::{RelocationTarget, SectionFlags, SectionIndex, SectionKind, SymbolFlags, SymbolKind};
use object::{SymbolScope, elf};

use crate::merge::input::{Input, OWN, SUPPORT};
use crate::merge::selection::{Selection, SymbolRef};

pub(crate) fn write(inputs: &[Input], selection: &Selection) -> io::Result<Vec<u8>> {
    let file = &inputs[0].file;
    let mut object = write::Object::new(BinaryFormat::Elf, file.architecture(), file.endianness());
    object.flags = file.flags();
    let (sections, symbols, undefined) = Default::default();
    let mut output = Output { inputs, selection, object, sections, symbols, undefined };
    let mut relocations = Vec::new();
    for index in 0..inputs.len() {
        relocations.push(output.add_sections(index)?);
    }
    for index in 0..inputs.len() {
        output.add_symbols(index)?;
    }
    for (index, relocations) in relocations.into_iter().enumerate() {
        output.add_groups(index)?;
        for (section, offset, relocation) in relocations {
            output.add_relocation(index, section, offset, relocation)?;
        }
    }
    output.object.write().map_err(io::Error::other)
}

struct Output<'i, 'a> {
    inputs: &'i [Input<'a>],
    selection: &'i Selection<'i, 'a>,
    object: write::Object<'a>,
    sections: HashMap<(usize, SectionIndex), SectionId>,
    symbols: HashMap<SymbolRef, SymbolId>,
    undefined: HashMap<&'a [u8], SymbolId>,
}

/// The parts of a relocation that are copied.
type Copied = (RelocationTarget, i64, object::RelocationFlags);

fn copied(relocation: &Relocation) -> Copied {
    (relocation.target(), relocation.addend(), relocation.flags())
}

impl<'a> Output<'_, 'a> {
    /// Copies an input's sections, and gives their relocations, for when all symbols are known.
    fn add_sections(&mut self, index: usize) -> io::Result<Vec<(SectionId, u64, Copied)>> {
        let (input, mut relocations) = (&self.inputs[index], Vec::new());
        let kept = || self.selection.kept[index].iter().map(|it| SectionIndex(*it));
        for section in kept() {
            let (id, section) = (self.add_section(index, section)?, input.section(section)?);
            match self.object.section(id).is_bss() {
                true => {
                    _ = self.object.append_section_bss(id, section.size(), section.align().max(1))
                }
                false => self.object.set_section_data(
                    id,
                    section.data().map_err(io::Error::other)?,
                    section.align().max(1),
                ),
            }
            relocations.extend(section.relocations().map(|(offset, it)| (id, offset, copied(&it))));
        }
        if let Some(eh_frame) = &input.eh_frame {
            let (data, own) = eh_frame.only_for(kept());
            let id = self.add_section(index, eh_frame.section)?;
            self.object.set_section_data(id, data, input.section(eh_frame.section)?.align().max(1));
            relocations.extend(own.into_iter().map(|(offset, it)| (id, offset, copied(it))));
        }
        Ok(relocations)
    }

    fn add_section(&mut self, input: usize, index: SectionIndex) -> io::Result<SectionId> {
        let section = self.inputs[input].section(index)?;
        let (mut flags, mut kind) = (section.flags(), section.kind());
        // The writer can only give an entry size of one byte. Other constants just go unmerged.
        if section.elf_section_header().sh_entsize.get(self.inputs[input].file.endian()) != 1
            && let SectionFlags::Elf { sh_flags, .. } = &mut flags
        {
            sh_flags.0 &= !(elf::SHF_MERGE | elf::SHF_STRINGS).0;
            kind =
                if kind == SectionKind::ReadOnlyString { SectionKind::ReadOnlyData } else { kind };
        }
        let name = section.name_bytes().map_err(io::Error::other)?;
        let id = self.object.add_section(Vec::new(), name.into(), kind);
        self.object.section_mut(id).flags = flags;
        self.sections.insert((input, index), id);
        Ok(id)
    }

    /// Copies the definitions in an input's kept sections, except those that another input's win over.
    fn add_symbols(&mut self, index: usize) -> io::Result<()> {
        let input = &self.inputs[index];
        for symbol in input.file.symbols() {
            let is_kept = match symbol.section_index() {
                Some(section) => self.selection.kept[index].contains(&section.0),
                None => index == OWN && !symbol.is_undefined(),
            };
            let reference = (index, symbol.index());
            if is_kept && self.selection.resolve(reference)? == reference {
                self.symbol(reference)?;
            }
        }
        Ok(())
    }

    /// The symbol in the output, which is added at its first use. `None` if its section is dropped.
    fn symbol(&mut self, reference: SymbolRef) -> io::Result<Option<SymbolId>> {
        let (input, symbol) = (reference.0, self.inputs[reference.0].symbol(reference.1)?);
        let name = symbol.name_bytes().map_err(io::Error::other)?;
        let known = if symbol.is_undefined() {
            self.undefined.get(name)
        } else {
            self.symbols.get(&reference)
        };
        if let Some(id) = known {
            return Ok(Some(*id));
        }
        let section = match symbol.section() {
            object::SymbolSection::Section(index) => match self.sections.get(&(input, index)) {
                Some(id) => SymbolSection::Section(*id),
                None => return Ok(None),
            },
            object::SymbolSection::Undefined => SymbolSection::Undefined,
            object::SymbolSection::Common => SymbolSection::Common,
            _ => SymbolSection::Absolute,
        };
        let (st_info, mut st_other) =
            (symbol.elf_symbol().st_info(), symbol.elf_symbol().st_other());
        // A plain compile might have inlined the function, and then would not export it.
        if input == SUPPORT
            && symbol.is_weak()
            && symbol.is_definition()
            && symbol.kind() == SymbolKind::Text
        {
            st_other = st_other.with_visibility(elf::STV_HIDDEN);
        }
        let id = self.object.add_symbol(write::Symbol {
            name: name.into(),
            value: symbol.address(),
            size: symbol.size(),
            kind: symbol.kind(),
            scope: if symbol.is_local() { SymbolScope::Compilation } else { SymbolScope::Dynamic },
            weak: symbol.is_weak(),
            section,
            flags: SymbolFlags::Elf { st_info, st_other },
        });
        match symbol.is_undefined() {
            true => self.undefined.insert(name, id),
            false => self.symbols.insert(reference, id),
        };
        Ok(Some(id))
    }

    fn add_groups(&mut self, index: usize) -> io::Result<()> {
        let input = &self.inputs[index];
        let kept = self.selection.kept[index]
            .iter()
            .filter_map(|it| input.group_of.get(&SectionIndex(*it)));
        for group in BTreeSet::from_iter(kept).into_iter().map(|it| &input.groups[*it]) {
            let sections =
                group.sections.iter().filter_map(|it| self.sections.get(&(index, *it)).copied());
            let sections: Vec<_> = sections.collect();
            let signature = input.symbol(group.signature)?;
            // A constructor's group is named by a symbol that is defined in the group's own header.
            let symbol = match self.symbols.get(&(index, group.signature)) {
                Some(symbol) => *symbol,
                None => self.object.add_symbol(write::Symbol {
                    name: signature.name_bytes().map_err(io::Error::other)?.into(),
                    value: 0,
                    size: 0,
                    kind: SymbolKind::Label,
                    scope: SymbolScope::Compilation,
                    weak: false,
                    section: SymbolSection::Section(sections[0]),
                    flags: SymbolFlags::None,
                }),
            };
            self.object.add_comdat(Comdat { kind: ComdatKind::Any, symbol, sections });
        }
        Ok(())
    }

    fn add_relocation(
        &mut self,
        input: usize,
        section: SectionId,
        offset: u64,
        (target, addend, flags): Copied,
    ) -> io::Result<()> {
        let RelocationTarget::Symbol(symbol) = target else { return Ok(()) };
        let symbol = self.symbol(self.selection.resolve((input, symbol))?)?;
        let symbol = symbol.ok_or_else(|| io::Error::other("a symbol's section was dropped"))?;
        self.object
            .add_relocation(section, write::Relocation { offset, symbol, addend, flags })
            .map_err(io::Error::other)
    }
}
