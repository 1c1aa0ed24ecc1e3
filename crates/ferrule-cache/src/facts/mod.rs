//! Facts: what a result needs to be true of the file system, and how a build records them.

pub(crate) mod files;
pub(crate) mod inputs;
pub(crate) mod recorder;
pub(crate) mod roots;
