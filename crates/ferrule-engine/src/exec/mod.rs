//! A build that missed the cache: lock, look up again, compile, link and publish.

mod attempt;
mod compile;
pub mod execution;
mod hint;
mod link;
pub mod miss;
pub mod objects;
mod progress;
mod single_flight;
mod source;
mod stages;
