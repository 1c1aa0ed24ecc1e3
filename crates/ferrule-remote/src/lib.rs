//! Access to other machines: the remote cache, bundles and downloads. Nothing here makes a request
//! unless the user has configured an address.

mod address;
mod backend;
pub mod bundle;
mod entry;
mod failure;
mod folder;
mod http;
mod retry;
mod s3;
mod shared;
mod signing;

pub use address::Address;
pub use failure::{ErrorResponse, Failure};
pub use http::{Client, Timeouts};
pub use retry::Retries;
pub use shared::{REMOTE_CACHE, SharedCache};
pub use signing::Keys;
