//! Arguments: what they mean for the cache, and the files and variables that add to them.

pub mod anchored;
pub mod flags;
pub mod host_flags;
pub mod indirect;
pub mod outputs;
pub mod response_files;
pub mod settings;
pub mod standard;

pub mod command_limit;
