//! Makes sure that each of the headers' variables exists once, and is initialised once.
//!
//! The source's own object has the headers' variables and their initialisers, as in a plain compile.
//! So the support object's initialisers never run, and its bodies use the source's variables.

use bstr::ByteSlice;
use foldhash::HashMap;
use object::read::elf::ElfSymbol64;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};
use object::{SectionIndex, SectionKind, SymbolIndex, SymbolKind};

use crate::merge::input::Input;

/// Parts of the names of the functions in which gcc and clang initialises an object's variables.
const INITIALISERS: &[&str] = &[
    "_GLOBAL__sub_I",
    "__static_initialization_and_destruction",
    "__tls_init",
    "__cxx_global_var_init",
];

/// For each section of `support` with a variable that is private to its object, the source's own.
pub(crate) fn twins(support: &Input, own: &Input) -> HashMap<SectionIndex, SymbolIndex> {
    let own = HashMap::from_iter(private(own).map(|(name, symbol)| (name, symbol.index())));
    let pairs =
        private(support).filter_map(|(name, it)| Some((it.section_index()?, *own.get(name)?)));
    pairs.collect()
}

fn private<'a, 'i>(input: &'i Input<'a>) -> impl Iterator<Item = (&'a [u8], ElfSymbol64<'a, 'i>)> {
    let all = input.file.symbols().filter(|it| it.is_local() && is_variable(input, it));
    // The other names are gcc's own, and mean something else in each object.
    let is_declared =
        |name: &&[u8]| name.starts_with(b"_Z") || !name.starts_with(b"__") && !name.contains(&b'.');
    all.filter_map(move |it| Some((it.name_bytes().ok().filter(is_declared)?, it)))
}

fn is_variable(input: &Input, symbol: &ElfSymbol64) -> bool {
    matches!(symbol.kind(), SymbolKind::Data | SymbolKind::Tls)
        && symbol.section_index().is_some_and(|it| is_writable(input, it))
}

fn is_writable(input: &Input, section: SectionIndex) -> bool {
    use SectionKind::{Data, Tls, UninitializedData, UninitializedTls};
    input.section(section).is_ok_and(|it| {
        matches!(it.kind(), Data | UninitializedData | Tls | UninitializedTls)
            && !it
                .name_bytes()
                .is_ok_and(|name| name.starts_with(b".data.rel.ro") || name.contains_str("DW.ref"))
    })
}

/// The variables that the support object's initialisers may set.
pub(crate) fn initialised_at_start<'a, 'i>(support: &'i Input<'a>) -> Vec<ElfSymbol64<'a, 'i>> {
    let is_initialiser = |name: &[u8]| INITIALISERS.iter().any(|it| name.contains_str(it));
    let functions = support.file.symbols().filter(|it| it.name_bytes().is_ok_and(is_initialiser));
    let sections = functions.filter_map(|it| support.section(it.section_index()?).ok());
    let used = sections.flat_map(|it| it.relocations()).filter_map(|(_, it)| match it.target() {
        RelocationTarget::Symbol(symbol) => support.symbol(symbol).ok()?.section_index(),
        _ => None,
    });
    let used = Vec::from_iter(used.filter(|it| is_writable(support, *it)));
    let is_used = |it: &ElfSymbol64| it.section_index().is_some_and(|it| used.contains(&it));
    support.file.symbols().filter(|it| is_used(it) && is_variable(support, it)).collect()
}
