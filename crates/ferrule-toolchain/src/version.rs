//! Versions of compilers, toolkits and GPUs.

use bstr::ByteSlice;

/// Major and minor.
pub type Version = (u32, u32);

pub fn parse_version(text: &str) -> Option<Version> {
    let mut parts = text.split('.').map(|part| part.parse().ok());
    Some((parts.next()??, parts.next()??))
}

/// The number that fills the rest of the line after `label`, as in a header's `#define`.
pub(crate) fn number_after(text: &[u8], label: &str) -> Option<u32> {
    let (_, rest) = text.split_once_str(label)?;
    rest.lines().next()?.trim_ascii().to_str().ok()?.parse().ok()
}

/// A GPU's compute capability, such as (8, 6).
pub type Capability = (u32, u32);
