//! What a library registers with torch's dispatcher as it loads.

use std::collections::BTreeSet;
use std::path::Path;

use memchr::memmem;
use object::{Object, ObjectSection, ReadCache};

/// Parts of the names of the functions that define operators and classes.
const DEFINING: &[&str] = &[
    "5torch7Library4_def",
    "registerCustomClass",
    "RegisterOperators",
    "torch_library_init_def",
    "torch_library_init_fragment",
];
const IMPLEMENTING: &[&str] =
    &["5torch7Library5_impl", "5torch7Library9_fallback", "torch_library_init_impl"];
/// The constructor of `torch::Library`. Every `TORCH_LIBRARY` block calls it, even an empty one.
const CONSTRUCTOR: &str = "5torch7LibraryC";

#[derive(Debug, Default)]
pub struct Registrations {
    /// Whether the library defines operators, which a process can do only once for each. If not, it
    /// only supplies kernels, which replace those that were loaded before.
    pub defines: bool,
    /// The namespaces in which it defines operators. Empty if the library is stripped.
    pub namespaces: BTreeSet<String>,
}

impl Registrations {
    pub fn of(library: &Path) -> Option<Self> {
        let data = ReadCache::new(ferrule_cache::open_regular(library).ok()?);
        let file = object::File::parse(&data).ok()?;
        let names = |section: &str| file.section_by_name(section)?.data().ok();
        let dynamic = names(".dynstr")?;
        let calls =
            |parts: &[&str]| parts.iter().any(|it| memmem::find(dynamic, it.as_bytes()).is_some());
        let implements = calls(IMPLEMENTING);
        if !implements && !calls(DEFINING) && !calls(&[CONSTRUCTOR]) {
            return None;
        }
        let symbols = names(".strtab").unwrap_or_default().split(|&byte| byte == 0);
        let namespaces: BTreeSet<_> = symbols.filter_map(namespace_in).collect();
        let defines = calls(DEFINING) || !namespaces.is_empty() || !implements;
        Some(Self { defines, namespaces })
    }
}

/// Reads a namespace from the name of the static variable that torch's macros define, such as
/// `_ZL29TORCH_LIBRARY_static_init_ops`.
fn namespace_in(symbol: &[u8]) -> Option<String> {
    let start = memmem::find(symbol, b"TORCH_LIBRARY_")?;
    let (before, name) = str::from_utf8(symbol).ok()?.split_at(start);
    let before = before.trim_end_matches("STABLE_");
    let digits = &before[before.trim_end_matches(|it: char| it.is_ascii_digit()).len()..];
    let name = name.get(..digits.parse::<usize>().ok()?.checked_sub(start - before.len())?)?;
    let fragment =
        || Some(name.strip_prefix("TORCH_LIBRARY_FRAGMENT_static_init_")?.rsplit_once('_')?.0);
    name.strip_prefix("TORCH_LIBRARY_static_init_").or_else(fragment).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_are_read_from_the_macros_variables() {
        for (symbol, expected) in [
            ("_ZL29TORCH_LIBRARY_static_init_ops", Some("ops")),
            ("_ZN2myL33TORCH_LIBRARY_static_init_my_ops2E.lto_priv.0", Some("my_ops2")),
            ("_ZL40TORCH_LIBRARY_FRAGMENT_static_init_a_b_7", Some("a_b")),
            ("_ZL36STABLE_TORCH_LIBRARY_static_init_ops", Some("ops")),
            ("_ZL40TORCH_LIBRARY_IMPL_static_init_ops_CPU_2", None),
        ] {
            assert_eq!(namespace_in(symbol.as_bytes()).as_deref(), expected, "{symbol}");
        }
    }
}
