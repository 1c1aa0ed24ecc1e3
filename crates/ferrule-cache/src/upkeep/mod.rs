//! Work on a whole store: listing it, checking it for damage, and keeping it within its size limit.

pub(crate) mod counts;
pub(crate) mod gc;
pub(crate) mod inventory;
mod verify;
