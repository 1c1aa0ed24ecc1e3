//! Precompiled headers, shared between extensions that have the same flags.
//!
//! Making one costs more than a plain compile. So it is made in the background, once a second build
//! could have used it, and no build waits for it.

pub mod pch_spec;
pub mod prelude_spec;
pub mod provider;
