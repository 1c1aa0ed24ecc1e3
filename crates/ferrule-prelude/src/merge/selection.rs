//! Decides which sections the merged object keeps, and which definition each symbol gets.

use std::collections::BTreeSet;
use std::io;

use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSymbol, Relocation, RelocationTarget};
use object::{SectionIndex, SectionKind, SymbolIndex};

use crate::merge::input::{Input, OWN, SUPPORT};
use crate::merge::variables;

/// A symbol in one of the inputs, by the index of each.
pub(crate) type SymbolRef = (usize, SymbolIndex);

pub(crate) struct Selection<'i, 'a> {
    inputs: &'i [Input<'a>; 2],
    /// The indices of the sections that are kept whole, for each input.
    pub kept: [BTreeSet<usize>; 2],
    globals: HashMap<&'a [u8], SymbolRef>,
    twins: HashMap<SectionIndex, SymbolIndex>,
    /// For each input, the symbols that its kept sections use and no input defines.
    pub undefined_in: [BTreeSet<&'a [u8]>; 2],
    unread: Vec<(usize, SectionIndex)>,
}

impl<'i, 'a> Selection<'i, 'a> {
    /// Keeps all of the source's own object, and what that uses of the support object.
    pub fn of(inputs: &'i [Input<'a>; 2]) -> io::Result<Self> {
        let (kept, globals, undefined_in, unread) = Default::default();
        let twins = variables::twins(&inputs[SUPPORT], &inputs[OWN]);
        let mut this = Self { inputs, kept, globals, twins, undefined_in, unread };
        for index in [OWN, SUPPORT] {
            let symbols = inputs[index].file.symbols();
            for symbol in symbols.filter(|it| !it.is_local() && !it.is_undefined()) {
                let name = symbol.name_bytes().map_err(io::Error::other)?;
                this.globals.entry(name).or_insert((index, symbol.index()));
            }
        }
        inputs[OWN].file.sections().try_for_each(|it| this.keep(OWN, it.index()))?;
        this.read_all()
    }

    /// What the support object's kept sections would lack if the source's object overrode nothing. They were
    /// compiled for their own object's definitions.
    pub fn undefined_in_support_alone(&self) -> io::Result<BTreeSet<&'a [u8]>> {
        let (kept, globals, twins, undefined_in, unread) = Default::default();
        let mut alone = Self { inputs: self.inputs, kept, globals, twins, undefined_in, unread };
        self.kept[SUPPORT].iter().try_for_each(|it| alone.keep(SUPPORT, SectionIndex(*it)))?;
        Ok(std::mem::take(&mut alone.read_all()?.undefined_in[SUPPORT]))
    }

    fn read_all(mut self) -> io::Result<Self> {
        while let Some((index, section)) = self.unread.pop() {
            self.read(index, section)?;
        }
        Ok(self)
    }

    /// The symbols that kept sections use and no input defines.
    pub fn undefined(&self) -> impl Iterator<Item = &'a [u8]> {
        self.undefined_in.iter().flatten().copied()
    }

    pub fn defines(&self, symbol: &[u8]) -> bool {
        self.globals.contains_key(symbol)
    }

    /// The definition that a use of the symbol reaches, or the symbol itself if it has none.
    pub fn resolve(&self, (input, index): SymbolRef) -> io::Result<SymbolRef> {
        let symbol = self.inputs[input].symbol(index)?;
        let section = symbol.section_index().filter(|_| input == SUPPORT);
        if let Some(twin) = section.and_then(|it| self.twins.get(&it)) {
            return Ok((OWN, *twin));
        }
        let global = symbol.name_bytes().ok().filter(|_| !symbol.is_local());
        Ok(global.and_then(|name| self.globals.get(name).copied()).unwrap_or((input, index)))
    }

    fn keep(&mut self, index: usize, section: SectionIndex) -> io::Result<()> {
        let input = &self.inputs[index];
        // clang's list of symbols whose addresses matter has their indices. Without it, all do.
        let is_rewritten = input.section(section)?.kind() == SectionKind::Metadata
            || input.section(section)?.name() == Ok(".llvm_addrsig")
            || input.eh_frame.as_ref().is_some_and(|it| it.section == section);
        if !is_rewritten && self.kept[index].insert(section.0) {
            self.unread.push((index, section));
        }
        Ok(())
    }

    fn read(&mut self, index: usize, section: SectionIndex) -> io::Result<()> {
        let input = &self.inputs[index];
        let group = input.group_of.get(&section).map(|it| &input.groups[*it]);
        group.iter().flat_map(|it| &it.sections).try_for_each(|it| self.keep(index, *it))?;
        for relocation in input.eh_frame.iter().flat_map(|it| it.relocations_for(section)) {
            self.follow(index, relocation)?;
        }
        let section = input.section(section)?;
        section.relocations().try_for_each(|(_, it)| self.follow(index, &it))
    }

    fn follow(&mut self, user: usize, relocation: &Relocation) -> io::Result<()> {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { return Ok(()) };
        let (input, symbol) = self.resolve((user, symbol))?;
        let symbol = self.inputs[input].symbol(symbol)?;
        match symbol.section_index() {
            Some(section) => self.keep(input, section)?,
            None => self.undefined_in[user].extend(symbol.name_bytes()),
        }
        Ok(())
    }
}
