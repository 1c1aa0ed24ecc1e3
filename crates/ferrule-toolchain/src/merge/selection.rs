//! Decides which sections the merged object keeps, and which definition each symbol gets.

use std::collections::BTreeSet;
use std::io;

use bstr::ByteSlice;
use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSymbol, Relocation, RelocationTarget};
use object::{SectionIndex, SectionKind, SymbolIndex, SymbolKind};

use crate::merge::input::{Input, Role};
use crate::merge::placeholders;

/// A part of the name of the function by which nvcc's object registers its kernels.
const REGISTRATION: &str = "cudaRegisterAll";
pub(crate) const INITIALISERS: &str = ".init_array";

/// A symbol in one of the inputs, by the index of each.
pub(crate) type SymbolRef = (usize, SymbolIndex);

pub(crate) struct Selection<'i, 'a> {
    inputs: &'i [Input<'a>],
    /// The indices of the sections that are kept whole, for each input.
    pub kept: Vec<BTreeSet<usize>>,
    /// The one entry that is kept of the stubs' static initialisers. Any others are for variables
    /// that the own object has too.
    pub registration: Option<SymbolRef>,
    globals: HashMap<&'a [u8], SymbolRef>,
    /// The stub for each of the own object's placeholders, or else the name that no stub has.
    stubs: HashMap<SectionIndex, Result<SymbolRef, String>>,
    undefined: BTreeSet<&'a [u8]>,
    unread: Vec<(usize, SectionIndex)>,
    missing_stub: Option<String>,
}

impl<'i, 'a> Selection<'i, 'a> {
    /// The inner error names a placeholder that is used and has no stub.
    pub fn of(inputs: &'i [Input<'a>]) -> io::Result<Result<Self, String>> {
        let (registration, globals, stubs, undefined, unread, missing_stub) = Default::default();
        let kept = vec![BTreeSet::new(); inputs.len()];
        let mut this =
            Self { inputs, kept, registration, globals, stubs, undefined, unread, missing_stub };
        this.match_placeholders();
        for role in [Role::Own, Role::Support, Role::Stubs] {
            for (index, input) in inputs.iter().enumerate().filter(|(_, it)| it.role == role) {
                this.add_globals(index, input);
            }
        }
        for (index, input) in inputs.iter().enumerate() {
            this.keep_roots(index, input)?;
        }
        while let Some((index, section)) = this.unread.pop() {
            this.read(index, section)?;
        }
        Ok(this.missing_stub.take().map_or(Ok(this), Err))
    }

    /// The symbols that kept sections use and no input defines.
    pub fn undefined(&self) -> impl Iterator<Item = &'a [u8]> {
        self.undefined.iter().copied()
    }

    /// The definition that a use of the symbol reaches, or the symbol itself if it has none.
    pub fn resolve(&self, (input, index): SymbolRef) -> io::Result<SymbolRef> {
        let symbol = self.inputs[input].symbol(index)?;
        if let Some(Ok(stub)) = self.stub_for(input, symbol.section_index()) {
            return Ok(*stub);
        }
        let global = symbol.name_bytes().ok().filter(|_| !symbol.is_local());
        Ok(global.and_then(|name| self.globals.get(name).copied()).unwrap_or((input, index)))
    }

    fn stub_for(
        &self,
        input: usize,
        section: Option<SectionIndex>,
    ) -> Option<&Result<SymbolRef, String>> {
        self.stubs.get(&section.filter(|_| self.inputs[input].role == Role::Own)?)
    }

    fn match_placeholders(&mut self) {
        let with_role = |role| self.inputs.iter().enumerate().find(|(_, it)| it.role == role);
        let Some(((_, own), (index, stubs))) = with_role(Role::Own).zip(with_role(Role::Stubs))
        else {
            return;
        };
        let defined = stubs
            .file
            .symbols()
            .filter(|it| it.section_index().is_some() && it.kind() != SymbolKind::Section);
        let named = defined.filter_map(|it| {
            Some((placeholders::common_name(it.name_bytes().ok()?), (index, it.index())))
        });
        let named: HashMap<_, _> = named.collect();
        for (section, symbol) in placeholders::all(&own.file) {
            let name = placeholders::common_name(symbol);
            self.stubs.insert(section, named.get(&name).copied().ok_or(name));
        }
    }

    fn add_globals(&mut self, index: usize, input: &Input<'a>) {
        for symbol in input.file.symbols().filter(|it| !it.is_local() && !it.is_undefined()) {
            if let (Ok(name), None) =
                (symbol.name_bytes(), self.stub_for(index, symbol.section_index()))
            {
                self.globals.entry(name).or_insert((index, symbol.index()));
            }
        }
    }

    fn keep_roots(&mut self, index: usize, input: &Input) -> io::Result<()> {
        for section in input.file.sections() {
            let name = section.name_bytes().unwrap_or_default();
            let is_root = match input.role {
                Role::Own => self.stub_for(index, Some(section.index())).is_none(),
                // These make the variables that the bodies use, as in any source with these headers.
                Role::Support => name.starts_with_str(INITIALISERS),
                Role::Stubs => name.starts_with(b".nv") || name.starts_with(b"__nv"),
            };
            if is_root {
                self.keep(index, section.index())?;
            }
            if input.role == Role::Stubs && name == INITIALISERS.as_bytes() {
                for (_, relocation) in section.relocations() {
                    if let RelocationTarget::Symbol(symbol) = relocation.target()
                        && input.section_name_of(symbol)?.contains_str(REGISTRATION)
                    {
                        self.registration = Some((index, symbol));
                        self.follow(index, &relocation)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, index: usize, section: SectionIndex) -> io::Result<()> {
        let input = &self.inputs[index];
        let is_rewritten = input.section(section)?.kind() == SectionKind::Metadata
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
        if !section.name_bytes().is_ok_and(|name| name.starts_with(b".debug")) {
            section.relocations().try_for_each(|(_, it)| self.follow(index, &it))?;
        }
        Ok(())
    }

    fn follow(&mut self, input: usize, relocation: &Relocation) -> io::Result<()> {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { return Ok(()) };
        let (input, symbol) = self.resolve((input, symbol))?;
        let symbol = self.inputs[input].symbol(symbol)?;
        match (symbol.section_index(), self.stub_for(input, symbol.section_index())) {
            (_, Some(Err(name))) => self.missing_stub = Some(name.clone()),
            (Some(section), _) => self.keep(input, section)?,
            (None, _) => self.undefined.extend(symbol.name_bytes()),
        }
        Ok(())
    }
}
