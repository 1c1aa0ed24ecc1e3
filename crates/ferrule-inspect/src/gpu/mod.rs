//! The GPU code in a library, and the GPUs that it runs on.

mod bytes;
mod compatibility;
mod fat_binary;
mod functions;
mod host_side;
mod kernel_code;
mod offload_bundle;
mod resource_text;
mod resources;

use std::collections::BTreeSet;
use std::path::Path;

use object::{Object, ObjectSection, ReadCache};

pub use compatibility::runs_on;
pub use fat_binary::in_fat_binaries;
pub use functions::{Code, DATA, Functions, functions};
pub use host_side::{HostSide, Linkage, host_side};
pub use kernel_code::{KernelCode, kernel_code};
pub use offload_bundle::in_bundles;
pub use resource_text::{changes, spill_warning, table};
pub use resources::{Kernel, kernels};

/// The architectures that a library has code for, such as `sm_90a`, `compute_90` (PTX) and
/// `gfx942`.
pub(crate) fn architectures(library: &Path) -> Vec<String> {
    let Ok(data) = ferrule_cache::open_regular(library).map(ReadCache::new) else {
        return Vec::new();
    };
    let Ok(file) = object::File::parse(&data) else { return Vec::new() };
    let mut found = BTreeSet::new();
    for section in file.sections() {
        let Some((start, size)) = section.file_range() else { continue };
        // NVIDIA's sections reach a gigabyte, so they are read piece by piece.
        let range = data.range(start, size);
        match section.name() {
            Ok(".nv_fatbin") => found.extend(in_fat_binaries(range)),
            Ok("__nv_relfatbin") => found.extend(fat_binary::linkable_ptx(range)),
            Ok(".hip_fatbin") => found.extend(in_bundles(section.data().unwrap_or_default())),
            _ => {}
        }
    }
    let mut found: Vec<_> = found.into_iter().collect();
    found.sort_by_key(|name| {
        let digits: String = name.chars().filter(char::is_ascii_digit).collect();
        (digits.parse::<u32>().ok(), name.starts_with("compute"))
    });
    found
}
