//! The compile of one source.

pub mod as_given;
mod blame;
pub mod compilation;
mod invocation;
pub mod launcher;
mod nvcc_steps;
pub mod overlay;
pub mod prelude;
mod run;
pub mod shortcuts;
