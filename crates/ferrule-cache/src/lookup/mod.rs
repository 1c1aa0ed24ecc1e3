//! Finds a stored result whose facts still hold, or says why there is none.

pub(crate) mod checker;
mod folder_digest;
pub(crate) mod hit;
mod snapshot;
