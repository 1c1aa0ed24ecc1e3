//! Knows other machines. Nothing here runs unless the user has named one.

mod address;
pub mod bundle;
mod entry;
mod failure;
mod folder;
mod http;
mod place;
mod retry;
mod s3;
mod shared;

pub use address::Address;
pub use failure::{Failure, Refusal};
pub use http::{Client, Patience};
pub use retry::Retries;
pub use shared::{REMOTE_CACHE, SharedCache};
