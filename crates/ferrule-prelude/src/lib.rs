//! Cuts a library's headers, and completes the object of a source that was compiled behind them.

pub mod cut;
mod merge;

pub use merge::Support;
