//! What each CUDA kernel uses of a GPU, read from its machine code. The figures are those that
//! `ptxas -v` prints.

use std::io;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, SymbolKind};
use serde::{Deserialize, Serialize};

use super::bytes::number;
use super::fat_binary;
use crate::symbol;

/// The flag in `st_other` that marks a function as a kernel.
const ENTRY: u8 = 0x10;
/// The format of the attributes in `.nv.info` that have a size and a payload.
const WITH_PAYLOAD: u8 = 4;
const FRAME_SIZE: u8 = 0x11;
const REGISTER_COUNT: u8 = 0x2f;
/// Pairs of a kind and an instruction's offset.
const ANNOTATIONS: u8 = 0x55;
const SPILL: u32 = 1;
const STORE_LOCAL: u64 = 0x387;
const LOAD_LOCAL: u64 = 0x983;
/// The first `EI_ABIVERSION` whose files are known to annotate every spill.
const ANNOTATING_ABI: u8 = 8;
/// From sm_90 on, the driver's own shared memory comes before the kernel's.
const RESERVED_SHARED: u64 = 1024;

/// One kernel on one architecture. All but `registers` count bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub architecture: String,
    pub symbol: String,
    pub registers: u64,
    pub shared: u64,
    /// The `__constant__` variables of its source, which are in bank 3.
    pub constant: u64,
    /// Its arguments and the launch's settings, which are in bank 0.
    pub arguments: u64,
    pub stack: u64,
    /// `None` if it has a stack, and its toolkit did not mark spills.
    pub spill_stores: Option<u64>,
    pub spill_loads: Option<u64>,
}

/// The kernels in a library or an object, by name and then by architecture.
pub fn kernels(file: &Path) -> io::Result<Vec<Kernel>> {
    let mut all = Vec::new();
    fat_binary::for_each_image(
        file,
        |it| !fat_binary::is_ptx(it),
        |architecture, cubin| {
            all.extend(in_cubin(architecture, cubin).map_err(io::Error::other)?);
            Ok(())
        },
    )?;
    all.sort_by_cached_key(|it| (it.name.clone(), generation(&it.architecture), it.clone()));
    all.dedup();
    Ok(all)
}

pub(super) fn is_kernel(symbol: &object::Symbol) -> bool {
    let is_entry =
        matches!(symbol.flags(), SymbolFlags::Elf { st_other, .. } if st_other.0 & ENTRY != 0);
    is_entry && symbol.kind() == SymbolKind::Text && !symbol.is_undefined()
}

fn generation(architecture: &str) -> u32 {
    architecture.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap_or_default()
}

fn in_cubin(architecture: &str, cubin: &[u8]) -> object::Result<Vec<Kernel>> {
    let file = object::File::parse(cubin)?;
    let size = |name: &str| file.section_by_name(name).map_or(0, |it| it.size());
    let data = |name: &str| file.section_by_name(name).map_or(Ok(&[][..]), |it| it.data());
    let (general, mut found) = (attributes(data(".nv.info")?), Vec::new());
    for kernel in file.symbols().filter(is_kernel) {
        let name = kernel.name()?;
        let value = |wanted| {
            let values = general.iter().filter(|(kind, _)| *kind == wanted);
            let mut own = values.filter_map(|(_, words)| match words[..] {
                [symbol, value] if symbol as usize == kernel.index().0 => Some(value.into()),
                _ => None,
            });
            own.next().unwrap_or_default()
        };
        // The functions that were not inlined follow the kernel's own code.
        let called = file.symbols().filter(|it| {
            it.kind() == SymbolKind::Text && it.section() == kernel.section() && it.address() > 0
        });
        let code = data(&format!(".text.{name}"))?;
        let end = called.map(|it| it.address() as usize).min().unwrap_or(code.len());
        let (stack, own) = (value(FRAME_SIZE), attributes(data(&format!(".nv.info.{name}"))?));
        let spills = spill_offsets(&own);
        let is_known = stack == 0 || !spills.is_empty() || cubin[8] >= ANNOTATING_ABI;
        let moved = |opcode| {
            is_known.then(|| bytes_moved(code.get(..end).unwrap_or(code), &spills, opcode))
        };
        let reserved = if generation(architecture) >= 90 { RESERVED_SHARED } else { 0 };
        found.push(Kernel {
            name: symbol::signature(name),
            architecture: architecture.into(),
            symbol: name.into(),
            registers: value(REGISTER_COUNT),
            shared: size(&format!(".nv.shared.{name}")).saturating_sub(reserved),
            constant: size(".nv.constant3"),
            arguments: size(&format!(".nv.constant0.{name}")),
            stack,
            spill_stores: moved(STORE_LOCAL),
            spill_loads: moved(LOAD_LOCAL),
        });
    }
    Ok(found)
}

/// The kind and the payload of each attribute in an `.nv.info` section.
fn attributes(mut section: &[u8]) -> Vec<(u8, Vec<u32>)> {
    let mut all = Vec::new();
    while let [format, kind, low, high, rest @ ..] = section {
        let size = if *format == WITH_PAYLOAD { u16::from_le_bytes([*low, *high]) } else { 0 };
        let Some((payload, rest)) = rest.split_at_checked(size.into()) else { break };
        all.push((*kind, payload.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)).collect()));
        section = rest;
    }
    all
}

fn spill_offsets(attributes: &[(u8, Vec<u32>)]) -> Vec<u64> {
    let annotations = attributes.iter().filter(|(kind, _)| *kind == ANNOTATIONS);
    let pairs = annotations.flat_map(|(_, words)| words.as_chunks().0);
    pairs.filter(|[kind, _]| *kind == SPILL).map(|[_, offset]| u64::from(*offset)).collect()
}

/// The bytes that the instructions at these offsets move, if they have this opcode. An instruction
/// has its opcode in bits 0 to 11, and its operand's type in bits 73 to 75.
fn bytes_moved(code: &[u8], offsets: &[u64], opcode: u64) -> u64 {
    let width = |offset: &u64| {
        number(code, *offset, 2).filter(|it| it & 0xfff == opcode)?;
        [1, 1, 2, 2, 4, 8, 16].get((number(code, offset + 9, 1)? >> 1 & 7) as usize)
    };
    offsets.iter().filter_map(width).sum()
}
