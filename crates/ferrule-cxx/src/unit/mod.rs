//! Reads a preprocessed translation unit as a list of declarations, and cuts it down.
//!
//! `tokens` and `outline` read the text. `inline_bodies`, `host_code` and `device_code` each
//! make one cut, and keep every line's file and number.

pub mod device_code;
pub(crate) mod edits;
pub mod host_code;
pub mod inline_bodies;
mod inner_names;
mod launches;
pub(crate) mod outline;
pub(crate) mod parser;
mod reachable;
mod scopes;
pub(crate) mod tokens;

pub use tokens::unpaired;
