//! The compile of one source.

pub mod as_given;
mod blame;
mod clock;
pub mod compilation;
mod invocation;
pub mod launcher;
mod nvcc_steps;
mod other_files;
pub mod overlay;
pub mod paths;
pub mod prelude;
mod run;
pub mod shortcuts;
