//! Decides when and where preludes are made. `ferrule-prelude` knows what they are.
//!
//! Making one costs more than a plain compile. So a build makes it only if it has enough sources to
//! repay that. Otherwise it is made in the background, for later builds.

pub mod background;
mod for_header_cut;
pub(crate) mod maker;
mod notes;
pub mod provider;
