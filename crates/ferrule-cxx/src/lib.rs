//! Knows C, C++ and CUDA text. It takes text and gives data, and touches no file.

pub mod bodies;
mod declarations;
pub mod directives;
mod file_hashes;
pub mod includes;
mod lean_check;
pub mod lexer;
pub mod mentions;
pub mod names;
pub mod signatures;
pub mod unit;

pub use includes::{Lookup, Scan, first_include, sought_beside};
pub use lean_check::{Lean, Library};
pub use names::is_identifier;
pub use signatures::KnownTypes;
