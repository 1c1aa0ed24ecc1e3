//! A build that missed the cache: lock, look up again, compile, link and publish.

mod compile;
mod execution;
mod hint;
mod link;
pub mod miss;
mod objects;
mod sharing;
mod single_flight;
