//! From a request to its steps, each with a command and a key.
//!
//! `discovery` reads the sources and finds the tools. `steps` then makes the plan from what it
//! found.

pub mod demand;
mod deps;
pub mod discovery;
pub mod gpu;
mod libraries;
pub mod link_flags;
pub mod old_standard;
pub mod recipe;
pub mod revision;
pub mod source;
pub mod steps;
pub mod tool;
