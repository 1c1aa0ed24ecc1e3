//! Versions of compilers, toolkits and GPUs.

/// Major and minor.
pub type Version = (u32, u32);

pub fn parse_version(text: &str) -> Option<Version> {
    let mut parts = text.split('.').map(|part| part.parse().ok());
    Some((parts.next()??, parts.next()??))
}

/// A GPU's compute capability, such as (8, 6).
pub type Capability = (u32, u32);
