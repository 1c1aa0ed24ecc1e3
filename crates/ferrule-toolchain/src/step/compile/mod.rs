//! The compile of one source.

pub mod as_given;
mod clock;
pub mod compilation;
pub mod compiler_run;
mod invocation;
pub mod launcher;
pub mod nvcc_steps;
mod other_files;
pub mod paths;
mod run;
pub mod shortcuts;
