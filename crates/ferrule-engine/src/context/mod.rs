//! The state that the steps of a running build share, and the limits on jobs and memory that they
//! wait for.

pub mod build_context;
pub mod job;
mod job_slots;
mod memory_budget;
