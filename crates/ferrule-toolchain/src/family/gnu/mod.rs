//! gcc, and clang with gcc's options.

mod behind_driver;
pub mod clang;
pub mod common;
pub mod gcc;
