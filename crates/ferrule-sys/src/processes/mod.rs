//! The machine's other processes. On Linux this reads /proc directly, which is far quicker than
//! `sysinfo`.

pub mod jobserver;
pub mod memory;
pub mod status;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod system;
pub mod termination;
pub mod wrappers;

pub(crate) use system::*;
