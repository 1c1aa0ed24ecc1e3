//! A project's own files, and what was built from them.

pub(crate) mod cython;
mod files;
pub(crate) mod record;
