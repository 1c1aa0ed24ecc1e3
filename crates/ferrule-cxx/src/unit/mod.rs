//! Reads a preprocessed translation unit as a list of declarations, and cuts it down.
//!
//! `tokens`, `parser` and `outline` read the text. `library` cuts the headers for nvcc, as far as
//! `callbacks` allows, and
//! `generated` takes the source's part of what nvcc makes of them. `host_headers` and
//! `inline_bodies` prepare the headers for gcc. Each keeps every line's file and number.

pub mod callbacks;
pub(crate) mod edits;
pub mod generated;
pub mod host_headers;
pub mod inline_bodies;
mod launches;
pub mod library;
pub(crate) mod outline;
pub(crate) mod parser;
pub(crate) mod tokens;

pub use tokens::unpaired;
