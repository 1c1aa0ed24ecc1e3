//! Preludes and other precompiled headers, which extensions share.
//!
//! Making one costs more than a plain compile. So a build makes it only if it has enough sources to
//! repay that. Otherwise it is made in the background, for later builds.

pub mod background;
pub mod opening;
pub mod pch_spec;
pub mod prelude_spec;
pub mod provider;
mod shared_flags;
