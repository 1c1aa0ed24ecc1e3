//! The cuts. Each takes preprocessed text and gives text, and keeps every line's file and number.
//!
//! - For gcc, `inline_bodies` takes the bodies out of the headers, `host_headers` turns their CUDA
//!   into plain C++, and `macros` keeps their macros apart.
//! - For nvcc, `library` keeps the declarations that a source reaches, as far as `callbacks` allows.
//! - With no prelude, `library` does that for gcc too.
//! - `generated` takes the source's own part from the host code that nvcc writes.

pub mod callbacks;
pub mod columns;
pub mod complex;
pub mod generated;
pub mod host_headers;
pub mod inline_bodies;
mod launches;
pub mod library;
pub mod macros;
