//! A compile whose command another build system has written.

pub mod command;
mod compilation;
pub mod dependency_file;
pub mod library;
