//! The steps of a build. Each has a key and a command, and gives the facts that its result depends
//! on.

mod aliases;
pub mod compile;
pub mod device_link;
mod full_disk;
pub mod link;
pub mod ran;
pub mod toolbox;
