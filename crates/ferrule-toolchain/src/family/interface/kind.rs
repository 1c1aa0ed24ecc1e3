//! A compiler's family, version and target, as learnt by running it.

use ferrule_sys::Platform;
use serde::{Deserialize, Serialize};

use crate::version::Version;

/// Caches store this by position, so do not reorder its fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind {
    /// The id of its family's driver.
    pub(in crate::family) family: u32,
    /// The compiler's version. For zig, this is the version of its clang.
    pub version: Version,
    pub patch: u32,
    /// The platform that the compiler targets.
    pub platform: Platform,
    pub has_msvc_abi: bool,
}
