//! Finds a whole extension without building it: in the cache, in its layers, or among imported
//! builds.

pub mod imported;
pub mod local;
pub mod portable;
pub mod sharing;
pub mod suspect;
