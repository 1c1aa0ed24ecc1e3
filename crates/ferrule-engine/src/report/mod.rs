//! What a build did and why, for `ferrule explain` and `Build.report`.

pub mod data;
pub mod history;
pub mod reasons;
pub mod reporter;
