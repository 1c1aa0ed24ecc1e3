//! What a build did and why, for `ferrule explain` and `Build.report`.

pub mod counts;
pub mod data;
pub mod history;
pub mod reasons;
pub mod replay;
pub mod reporter;
