//! Prebuilt wheels: how releases name them, which one fits this machine, and whether it can be
//! trusted.

mod check;
mod container;
mod fetch;
mod index;
mod label;
mod name;
mod rewrite;
mod sources;
mod version;
mod wanted;

pub use fetch::{Outcome, fetch};
pub use index::{INDEX_FILE, write_index};
pub use label::local_version;
pub use rewrite::finish;
pub use sources::cython::translate_again;
pub use sources::record::Sources;
pub use version::version_in;
pub use wanted::Wanted;
