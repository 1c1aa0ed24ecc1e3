//! The code of each GPU function in an object, in a form that can be compared between two builds.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

use super::fat_binary;
use crate::symbol;

/// Each function's code and each variable's first value, by its architecture and its demangled name.
pub type Functions = BTreeMap<(String, String), Code>;

/// The start of each variable's name among the functions.
pub const DATA: &str = "data ";

/// The lowest bit of the offset in the instructions that read the table of addresses.
const OFFSET_FIELDS: [u32; 3] = [32, 37, 38];
const OFFSET_MASK: u64 = 0xffff;
const ADDRESS_SIZE: u64 = 8;

#[derive(Clone, Debug, Default)]
pub struct Code {
    bytes: Vec<u8>,
    /// What each offset in the module's table of addresses points to: a variable's size, or else a
    /// function's name. The offsets also depend on variables that no code uses.
    table: HashMap<u64, String>,
}

impl From<Vec<u8>> for Code {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Code {
    /// Whether the two differ at most in their offsets for the same entries of the table.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_moved = |own: u64, others: u64, shift: u32| {
            let (own_offset, offset) = (own >> shift & OFFSET_MASK, others >> shift & OFFSET_MASK);
            let entry = self.entry(own_offset);
            (own ^ others) & !(OFFSET_MASK << shift) == 0
                && entry.is_some()
                && entry == other.entry(offset)
        };
        let ((own, own_rest), (others, rest)) = (self.bytes.as_chunks(), other.bytes.as_chunks());
        let mut pairs =
            own.iter().zip(others).map(|(a, b)| (u64::from_le_bytes(*a), u64::from_le_bytes(*b)));
        own.len() == others.len()
            && own_rest == rest
            && pairs
                .all(|(a, b)| a == b || OFFSET_FIELDS.iter().any(|shift| is_moved(a, b, *shift)))
    }

    /// The entry at an offset, and the position within it.
    fn entry(&self, offset: u64) -> Option<(&str, u64)> {
        let within = offset % ADDRESS_SIZE;
        Some((self.table.get(&(offset - within))?, within))
    }
}

/// Reads the kernels, and the functions that they call, from an object that nvcc made.
pub fn functions(object: &Path) -> io::Result<Functions> {
    let mut functions = Functions::new();
    fat_binary::for_each_image(
        object,
        |_| true,
        |architecture, image| {
            let found = match fat_binary::is_ptx(architecture) {
                true => in_ptx(&String::from_utf8_lossy(image)),
                false => in_machine_code(image).map_err(io::Error::other)?,
            };
            functions
                .extend(found.into_iter().map(|(name, code)| ((architecture.into(), name), code)));
            Ok(())
        },
    )?;
    Ok(functions)
}

/// Each function's instructions, and the sizes of its parameters and its shared memory.
fn in_machine_code(cubin: &[u8]) -> object::Result<Vec<(String, Code)>> {
    let (file, mut found) = (object::File::parse(cubin)?, Vec::new());
    let table = table_of_addresses(&file);
    for section in file.sections() {
        let Some(name) = section.name()?.strip_prefix(".text.") else { continue };
        let size =
            |kind| file.section_by_name(&format!(".nv.{kind}.{name}")).map_or(0, |it| it.size());
        let sizes = ["constant0", "shared"].map(|kind| size(kind).to_le_bytes()).concat();
        found.push((
            symbol::without_module_id(name),
            Code { bytes: [section.data()?, &sizes].concat(), table: table.clone() },
        ));
    }
    found.extend(file.symbols().filter_map(|it| variable(&file, &it)));
    Ok(found)
}

/// A variable in global or constant memory. Strings are left out, since nvcc numbers them by position.
fn variable(file: &object::File, symbol: &object::Symbol) -> Option<(String, Code)> {
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    let (place, name) = (section.name().ok()?, symbol.name().ok()?);
    let is_named = symbol.size() > 0 && !name.starts_with('$') && !name.starts_with("__unnamed_");
    (is_named && matches!(place, ".nv.global" | ".nv.global.init" | ".nv.constant3"))
        .then_some(())?;
    let value =
        section.data_range(symbol.address(), symbol.size()).ok().flatten().unwrap_or_default();
    let bytes = [place.as_bytes(), &symbol.size().to_le_bytes(), value].concat();
    Some((format!("{DATA}{}", symbol::without_module_id(name)), bytes.into()))
}

/// nvcc keeps the addresses of a module's variables and outside functions in constant bank 4.
fn table_of_addresses(file: &object::File) -> HashMap<u64, String> {
    let entry = |(offset, relocation): (u64, object::Relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = file.symbol_by_index(index).ok()?;
        let name = symbol.name().ok().filter(|_| symbol.is_undefined());
        Some((offset, name.map_or_else(|| symbol.size().to_string(), String::from)))
    };
    let section = file.section_by_name(".nv.constant4");
    section.iter().flat_map(|it| it.relocations()).filter_map(entry).collect()
}

fn in_ptx(ptx: &str) -> Vec<(String, Code)> {
    let (mut found, mut lines) = (Vec::new(), Vec::new());
    for line in ptx.lines().map(|line| line.split("//").next().unwrap_or_default()) {
        let starts_function =
            line.starts_with('.') && [".entry ", ".func "].iter().any(|it| line.contains(it));
        if starts_function {
            lines.clear();
        }
        if starts_function || !lines.is_empty() {
            lines.push(line);
        }
        if line == "}" && !lines.is_empty() {
            let name = lines[0]
                .trim_end()
                .trim_end_matches(['(', ')'])
                .rsplit(' ')
                .next()
                .unwrap_or_default();
            found.push((
                symbol::without_module_id(name),
                without_numbering(&lines).into_bytes().into(),
            ));
            lines.clear();
        }
    }
    found
}

/// A function's PTX without what depends on the rest of its module: the numbers in labels and in
/// file references, and the name that nvcc gives the anonymous namespace. Columns are left out too,
/// since gcc drops a line's indentation behind a prelude.
fn without_numbering(lines: &[&str]) -> String {
    let (mut text, mut numbers) = (String::new(), HashMap::new());
    for line in lines {
        let is_word = |it: char| it.is_ascii_alphanumeric() || "_$.%".contains(it);
        let is_place = |it: &str| matches!(it, ".loc" | "inlined_at");
        let mut earlier = [""; 3];
        for piece in line.split_inclusive(|it| !is_word(it)) {
            let word = piece.trim_end_matches(|it| !is_word(it));
            let is_numbered = ["$", "__local_depot", "__unnamed_", "prototype_"]
                .iter()
                .any(|it| word.starts_with(it))
                || ["_GLOBAL__N_", "_INTERNAL_", "__nv_static_"].iter().any(|it| word.contains(it))
                || is_place(earlier[0]) && !word.is_empty();
            let next = numbers.len();
            match is_numbered {
                _ if is_place(earlier[2]) => {}
                true => {
                    text +=
                        &format!("#{}{}", numbers.entry(word).or_insert(next), &piece[word.len()..])
                }
                false => text += piece,
            }
            if !word.is_empty() {
                earlier = [word, earlier[0], earlier[1]];
            }
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_offsets_into_the_table_of_addresses_are_ignored() {
        let load = |opcode: u128, offset: u64, entry: &str| Code {
            bytes: (opcode | u128::from(offset) << 38).to_le_bytes().into(),
            table: HashMap::from([(offset, entry.into())]),
        };
        let own = load(0xb82, 8, "vprintf");
        assert!(own.is_same_as(&load(0xb82, 56, "vprintf")));
        assert!(!own.is_same_as(&load(0xb82, 56, "malloc")));
        assert!(!own.is_same_as(&load(0xa02, 56, "vprintf")));
    }

    #[test]
    fn ptx_differs_in_its_instructions_and_not_in_its_numbering() {
        let ptx = |label: &str, file: u32, value: u32| {
            in_ptx(&format!(
                ".visible .entry _Z1kv()\n{{\n\t.loc\t{file} 7 {file}\n{label}:\n\tmov.u32 %r1, {value};\n\tbra {label};\n}}\n"
            ))
        };
        assert_eq!(ptx("$L__BB0_1", 1, 5)[0].0, "k()");
        let own = &ptx("$L__BB0_1", 1, 5)[0].1;
        assert!(own.is_same_as(&ptx("$L__BB4_1", 2, 5)[0].1));
        assert!(!own.is_same_as(&ptx("$L__BB0_1", 1, 6)[0].1));
    }
}
