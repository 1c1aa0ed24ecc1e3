//! What the host code in one of nvcc's objects registers with the CUDA runtime, and what it defines.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use object::{Architecture, File, Object, ObjectSection, ObjectSymbol, Relocation};
use object::{RelocationKind, RelocationTarget, SectionIndex, SectionKind};

use crate::symbol;

const REGISTERS: &[&str] =
    &["__cudaRegisterFunction", "__cudaRegisterVar", "__cudaRegisterManagedVar"];
/// A part of the name of the function that starts the registration.
const START: &str = "cudaRegisterAll";

/// All names are demangled, and lack the module's id.
#[derive(Debug, Default)]
pub struct HostSide {
    /// The kernels and variables that are registered when the library is loaded.
    pub registered: BTreeSet<String>,
    /// The linkage of each symbol that the object defines.
    pub linkage: BTreeMap<String, Linkage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    Private,
    /// Other objects may define it too, and the linker then takes one definition for all.
    Weak,
    Strong,
}

pub fn host_side(object: &Path) -> io::Result<HostSide> {
    let bytes = fs_err::read(object)?;
    let file = File::parse(&*bytes).map_err(io::Error::other)?;
    let defined = file.symbols().filter(|it| it.section_index().is_some());
    let linkage = defined.filter_map(|it| {
        let linkage = match (it.is_local(), it.is_weak()) {
            (true, _) => Linkage::Private,
            (_, true) => Linkage::Weak,
            _ => Linkage::Strong,
        };
        Some((symbol::without_module_id(it.name().ok()?), linkage))
    });
    // A constructor's group has a private symbol that is demangled as the constructor is.
    let mut linkage = Vec::from_iter(linkage);
    linkage.sort_by_key(|(_, it)| *it != Linkage::Private);
    let registered = if starts_registration(&file) { registered(&file) } else { BTreeSet::new() };
    Ok(HostSide { registered, linkage: linkage.into_iter().collect() })
}

fn starts_registration(file: &File) -> bool {
    let lists = file.sections().filter(|it| matches!(it.name(), Ok(".init_array" | ".ctors")));
    let mut started = lists.flat_map(|it| it.relocations()).filter_map(|(_, it)| target(file, &it));
    started.any(|(section, offset)| {
        let mut there = file
            .symbols()
            .filter(|it| it.section_index() == Some(section) && it.address() == offset);
        there.any(|it| it.name().is_ok_and(|name| name.contains(START)))
    })
}

/// The strings in the functions that call the runtime to register something.
fn registered(file: &File) -> BTreeSet<String> {
    let registers = |relocation: &Relocation| match relocation.target() {
        RelocationTarget::Symbol(index) => file
            .symbol_by_index(index)
            .and_then(|it| it.name())
            .is_ok_and(|it| REGISTERS.contains(&it)),
        _ => false,
    };
    let mut names = BTreeSet::new();
    for section in file.sections().filter(|it| it.kind() == SectionKind::Text) {
        let calls =
            Vec::from_iter(section.relocations().filter(|(_, it)| registers(it)).map(|it| it.0));
        let functions = file
            .symbols()
            .filter(|it| !calls.is_empty() && it.section_index() == Some(section.index()));
        let extents = functions.map(|it| it.address()..it.address() + it.size());
        for extent in extents.filter(|it| calls.iter().any(|call| it.contains(call))) {
            let own = section.relocations().filter(|(offset, _)| extent.contains(offset));
            names.extend(own.filter_map(|(_, it)| string_at(file, target(file, &it)?)));
        }
    }
    names
}

fn target(file: &File, relocation: &Relocation) -> Option<(SectionIndex, u64)> {
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    let symbol = file.symbol_by_index(index).ok()?;
    // On x86-64 an offset counts from the instruction's end, which the addend makes up for.
    let is_from_end = file.architecture() == Architecture::X86_64
        && relocation.kind() == RelocationKind::Relative;
    let addend = relocation.addend() + if is_from_end { 4 } else { 0 };
    Some((symbol.section_index()?, symbol.address().checked_add_signed(addend)?))
}

fn string_at(file: &File, (index, offset): (SectionIndex, u64)) -> Option<String> {
    let section = file.section_by_index(index).ok()?;
    section.name().ok().filter(|it| it.starts_with(".rodata"))?;
    // A constant's shadow is in read-only data too.
    let is_variable = |it: object::Symbol| {
        it.section_index() == Some(index) && it.address() == offset && it.size() > 0
    };
    (!file.symbols().any(is_variable)).then_some(())?;
    let text = std::ffi::CStr::from_bytes_until_nul(section.data().ok()?.get(offset as usize..)?);
    Some(symbol::without_module_id(text.ok()?.to_str().ok()?))
}
