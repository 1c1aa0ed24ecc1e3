//! HIP. Its compiler is clang, or hipcc in front of clang, so it uses clang's `Driver`.

use std::collections::BTreeSet;
use std::ffi::OsString;

use ferrule_sys::Error;

use crate::args::flags;

/// The variables that change what hipcc produces, besides those of any compiler.
pub(super) const VARIABLES: &[&str] = &[
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPCC_LINK_FLAGS_APPEND",
    "HIP_PLATFORM",
    "HIP_COMPILER",
    "HIP_CLANG_PATH",
    "HIP_PATH",
    "ROCM_PATH",
    "HIP_DEVICE_LIB_PATH",
    "DEVICE_LIB_PATH",
    "HCC_AMDGPU_TARGET",
    "HIP_CLANG_HCC_COMPAT_MODE",
    "HIP_COMPILE_CXX_AS_HIP",
    "HIP_LIB_PATH",
    "HIP_ROCCLR_HOME",
    "HIP_RUNTIME",
    "HSA_PATH",
];

/// The default architecture, which every release since ROCm 5 can compile for.
pub const DEFAULT_ARCHITECTURE: &str = "gfx90a";

/// Parses a list such as `gfx90a;gfx942:xnack+`. `native` adds the architectures from `visible`.
pub fn parse_architectures(
    list: &str,
    visible: &mut dyn FnMut() -> BTreeSet<String>,
) -> Result<BTreeSet<String>, Error> {
    let is_separator = |letter: char| letter.is_whitespace() || ";,\"'[]".contains(letter);
    let mut names = BTreeSet::new();
    for item in list.to_ascii_lowercase().split(is_separator).filter(|item| !item.is_empty()) {
        let is_name = |rest: &str| {
            rest.starts_with(|first: char| first.is_ascii_digit())
                && rest
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || ":+-".contains(letter))
        };
        match item {
            "native" => names.extend(visible()),
            _ if item.strip_prefix("gfx").is_some_and(is_name) => drop(names.insert(item.into())),
            _ => {
                return Err(Error::Invalid(format!(
                    "unknown AMD architecture `{item}` in `{list}`: write them like gfx90a or gfx942"
                )));
            }
        }
    }
    Ok(names)
}

pub fn sets_architectures(flags: &[OsString]) -> bool {
    flags::has_option(flags, &["--offload-arch", "--amdgpu-target", "--cuda-gpu-arch"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn architectures_are_read_from_lists() {
        let parse = |list| parse_architectures(list, &mut BTreeSet::new).map(Vec::from_iter).ok();
        assert_eq!(parse("GFX942:xnack+, gfx90a;").unwrap(), ["gfx90a", "gfx942:xnack+"]);
        assert_eq!([parse("9.0"), parse("gfx"), parse("gfx90a/x")], [None, None, None]);
    }
}
