//! What every family implements, and what the rest of Ferrule may know of a compiler.

pub mod driver;
pub mod features;
pub mod kind;
pub mod macro_probe;
