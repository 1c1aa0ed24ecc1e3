//! The compiler launcher, which gives another build system's compiles the cache and the fast paths.

mod call;
pub mod launch;
mod library;
pub mod ninja;
mod outputs;
pub mod routing;
pub mod toolkit;
