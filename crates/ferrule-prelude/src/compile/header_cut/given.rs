//! What the engine gives a header cut.

use std::path::PathBuf;

use crate::make::support::Support;
use crate::recipe::Recipe;

#[derive(Clone, Copy)]
pub struct CutWith<'a> {
    /// The folders of headers that only a package manager changes.
    pub installed: &'a [PathBuf],
    pub support: Option<&'a Support>,
    /// Gives a support object that has been finished while it still pays to start the C++ compiler again with it.
    pub new_support: Option<&'a (dyn Fn() -> Option<Support> + Sync)>,
    /// Whether the source is expected to call nothing in the library's rare headers.
    pub disables_rare_bodies: bool,
    /// Whether C++ is compiled at a lower priority.
    pub yields: bool,
    /// Without it, no cut header is sought.
    pub on_miss: Option<&'a (dyn Fn(Miss) + Sync)>,
}

/// A compile that has gone without a cut header.
pub struct Miss<'a> {
    /// It names all the cut headers of this head and these flags, and makes none.
    pub head: &'a Recipe,
    /// Whether no earlier compile has had this head.
    pub is_new: bool,
    /// The last that was ordered.
    pub last: Option<&'a Recipe>,
    /// Gives the recipe of the next, and has later compiles seek it.
    pub next: &'a dyn Fn() -> Option<Recipe>,
}
