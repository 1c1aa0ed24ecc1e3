//! A prelude is a library's heavy header in a form that costs a source almost nothing to include.
//!
//! It has a few parts for each of a compile's preprocessor passes. `passes` finds those passes, and
//! `parts` makes the parts.

pub mod parts;
pub mod passes;
