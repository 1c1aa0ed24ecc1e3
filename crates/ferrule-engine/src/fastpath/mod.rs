//! Fast paths: quicker ways to get the same result as a plain build.
//!
//! Each is a [`FastPath`] in `paths`, with a line in one of the lists there. `runner` alone
//! switches them on, falls back when one fails, and remembers which one was at fault.

pub mod interface;
pub mod paths;
pub mod prelude;
pub mod runner;
pub mod steps;
pub mod verify;
pub mod workers;
