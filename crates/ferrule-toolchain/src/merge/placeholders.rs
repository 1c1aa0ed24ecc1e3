//! The placeholders that host code has for its kernels and its device variables.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use bstr::ByteSlice;
use cpp_demangle::{DemangleOptions, Symbol};
use ferrule_cxx::unit::device_code::Instance;
use ferrule_cxx::unit::host_code::{KERNEL_MARK, VARIABLE_SECTION};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolKind};

use crate::merge::input::File;

/// Each placeholder's section, and its symbol's name.
pub(crate) fn all<'a>(file: &File<'a>) -> HashMap<SectionIndex, &'a [u8]> {
    let mark = file.symbol_by_name(KERNEL_MARK).map(|it| RelocationTarget::Symbol(it.index()));
    let is_placeholder = |index: &SectionIndex| {
        file.section_by_index(*index).is_ok_and(|section| {
            section.name_bytes().is_ok_and(|name| name.starts_with_str(VARIABLE_SECTION))
                || mark.is_some() && section.relocations().any(|(_, it)| Some(it.target()) == mark)
        })
    };
    let symbols =
        file.symbols().filter(|it| matches!(it.kind(), SymbolKind::Text | SymbolKind::Data));
    symbols
        .filter_map(|it| Some((it.section_index().filter(is_placeholder)?, it.name_bytes().ok()?)))
        .collect()
}

/// A name that is the same for a placeholder and its stub. Their symbols are not: nvcc gives the
/// anonymous namespace a name, and makes each variable `static`.
pub(crate) fn common_name(symbol: &[u8]) -> String {
    demangle(symbol, DemangleOptions::new()).unwrap_or_else(|| symbol.to_str_lossy().into())
}

/// The instances of kernel templates that an object uses.
pub(crate) fn kernel_instances(object: &Path) -> io::Result<Vec<Instance>> {
    let bytes = fs_err::read(object)?;
    let file = File::parse(&bytes).map_err(io::Error::other)?;
    let mut symbols = Vec::from_iter(all(&file));
    symbols.sort_by_key(|(section, _)| section.0);
    let spell =
        |symbol, options| Some(demangle(symbol, options)?.replace("(anonymous namespace)::", ""));
    let named = symbols.into_iter().filter_map(|(_, symbol)| {
        let options = DemangleOptions::new().no_return_type();
        let name = spell(symbol, options.no_params()).filter(|name| name.ends_with('>'))?;
        let parameters = spell(symbol, options)?.strip_prefix(&name)?.to_owned();
        Some(Instance { name, parameters })
    });
    Ok(named.collect())
}

fn demangle(symbol: &[u8], options: DemangleOptions) -> Option<String> {
    // Without this test, a plain name such as `f` would be read as a type.
    symbol.starts_with(b"_Z").then_some(())?;
    Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
}
