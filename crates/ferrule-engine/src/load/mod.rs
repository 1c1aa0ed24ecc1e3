//! Hands a built library to the interpreter, and deals with one that it refuses.

pub mod diagnosis;
pub mod loading;
pub mod process;
mod shown_product;
