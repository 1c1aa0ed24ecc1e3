//! Knows C, C++ and CUDA text. It takes text and gives data, and touches no file.

pub mod bodies;
pub mod cut;
mod declarations;
pub mod directives;
mod file_hashes;
pub mod includes;
pub mod lexer;
pub mod macros;
pub mod mentions;
pub mod names;
pub mod signatures;
pub mod unit;

pub use cut::{Lean, Library};
pub use includes::{Lookup, Scan, first_include, sought_beside};
pub use names::is_identifier;
pub use signatures::KnownTypes;
