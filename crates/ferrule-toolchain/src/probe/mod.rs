//! Asks a compiler or a linker what it will run and where it will search.

pub mod linker;
pub mod probe_cache;
pub mod search_path;

pub mod parts;
pub mod question;
