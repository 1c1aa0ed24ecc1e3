//! The files that a tool read, and the paths where it looked and found nothing.

pub mod dep_format;
pub mod depfile;
pub mod header_cache;
pub mod headers;
