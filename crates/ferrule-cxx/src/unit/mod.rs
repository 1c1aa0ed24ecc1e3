//! Reads a preprocessed translation unit as a list of declarations, and edits its text.

pub mod edits;
pub mod outline;
pub mod parser;
pub mod tokens;

pub use tokens::unpaired;
