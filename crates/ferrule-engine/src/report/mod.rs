//! What a build did and why, for `ferrule explain` and `Build.report`.

pub mod counts;
pub mod data;
pub mod history;
pub mod inline_lines;
pub mod kernels;
pub mod reasons;
pub mod relay;
pub mod replay;
pub mod reporter;
pub mod run_terminal;
pub mod time_limit;
