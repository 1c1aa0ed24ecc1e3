//! Makes preludes, and compiles C++ and CUDA sources behind them.
//!
//! A *prelude* is a library's heavy header, such as `<torch/extension.h>`, in a form that costs a
//! source almost nothing to include. All builds with the same header and flags share it.
//!
//! # The way of a kernel
//!
//! `load_inline` hands its text to the engine, which stores it as `cuda.cu`, plans an nvcc command
//! for it, and misses the cache. The engine's `fastpath/paths/prelude.rs` then calls this crate:
//!
//! 1. `recipe/mod.rs`: [`Recipe::for_source`] takes a heavy header from the source's first lines. It
//!    says which of the command's flags matter to the prelude of that header.
//! 2. `make/mod.rs`: [`Recipe::look_up`] finds the [`Prelude`] in the cache. It consists of a few files,
//!    its *parts*. If one is missing, [`Recipe::jobs`] lists what to make. The engine decides when to
//!    run those jobs, and `part/` has gcc's commands for each.
//! 3. `compile/mod.rs`: [`compile()`] compiles the source behind the prelude, completes the object,
//!    and gives an [`Outcome`].
//! 4. `compile/split.rs` does the compiling for CUDA. It runs nvcc's own steps, each with a quicker
//!    form of the headers.
//!
//! `cut/` makes those forms, from text to text. For gcc it removes the bodies of inline functions,
//! which `merge/` later copies into the object. For nvcc it removes the declarations that the source
//! cannot reach.
//!
//! # With no prelude
//!
//! `compile/header_cut/` preprocesses the whole source, and removes the declarations that it cannot
//! reach. Nothing need be made first. If there is a support object, the rest lose the bodies that it has.
//!
//! # When it does not work
//!
//! Any step may decline, with a [`Skip`]. The engine then compiles the source without the prelude, so a
//! doubt costs only time. It does the same after a compile error, unless that is surely the user's own.
//! "Preludes" in docs/architecture.md says why each cut is sound.

mod build;
mod compile;
pub mod cut;
mod finder;
mod header_library;
mod make;
mod merge;
mod part;
mod recipe;
mod skip;

pub use build::Build;
pub use compile::outcome::{Ending, Outcome};
pub use compile::{Headers, compile};
pub use header_library::HeaderLibrary;
pub use make::Prelude;
pub use make::support::{Omitted, Support};
pub use part::job::PartJob;
pub use recipe::Recipe;
pub use recipe::command::Command;
pub use recipe::opening::{Candidate, Opening};
pub use recipe::requirements::{
    check_nvcc, check_takes_cut, check_takes_header, check_takes_header_cut,
};
pub use skip::Skip;
