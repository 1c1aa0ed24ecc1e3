//! Knows C, C++ and CUDA text. It takes text and gives data, and touches no file.

pub mod definitions;
pub mod directives;
pub mod includes;
pub mod lexer;
pub mod mentions;
pub mod names;
pub mod unit;

pub use includes::{Lookup, Scan, sought_beside};
pub use names::is_identifier;
