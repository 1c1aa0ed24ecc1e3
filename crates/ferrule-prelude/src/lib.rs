//! Makes preludes, and compiles C++ and CUDA sources behind them.
//!
//! A *prelude* is a library's heavy header, such as `<torch/extension.h>`, in a form that costs a
//! source almost nothing to include. All builds with the same header and flags share its *parts*:
//!
//! - a precompiled header, whose inline functions have lost their bodies;
//! - the *support object*, which holds those bodies compiled;
//! - for CUDA, the header's macros and its text, for the host and for each architecture.
//!
//! `make/` finds the parts in the cache and lists the missing ones. `part/` has gcc's commands for each.
//!
//! # The way of a kernel
//!
//! `ferrule-engine` stores the text of `load_inline` as `cuda.cu` (`framework/inline.rs`), plans an nvcc
//! command for it, and misses the cache. Four files have the rest of the way:
//!
//! 1. The engine's `fastpath/paths/prelude.rs` picks a heavy header from the source's first lines. It gets
//!    the [`Recipe`], which says what flags matter to that header, and asks for the [`Prelude`]. A first
//!    build does not wait for a missing one: later builds have it made in the background.
//! 2. `compile/mod.rs` has [`compile()`], which the engine's `exec/attempt.rs` calls with what step 1 found. It
//!    compiles the source with the prelude in place of the header, and adds the missing bodies to the object.
//! 3. `compile/split.rs` does that compiling for CUDA. It runs nvcc's own steps, each with a quicker
//!    form of the headers.
//! 4. `compile/header_cut/mod.rs` takes its place if there is no prelude. It preprocesses the whole source,
//!    and removes the declarations that it cannot reach. If a support object exists, gcc's copy also loses
//!    the bodies which that holds, and may start from a *cut header*, which is that copy precompiled.
//!
//! `cut/` makes the quicker forms, from text to text. `merge/` copies bodies from the support object.
//!
//! # When it does not work
//!
//! Any step may decline, with a [`Skip`]. The engine then tries the next way: the prelude, the header cut,
//! nvcc's steps on the whole headers, and last plain nvcc. So a doubt costs only time. After a compile error
//! it goes straight to plain nvcc, unless the error is surely the user's own. "Preludes" in
//! docs/architecture.md says why each cut is sound.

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
pub use compile::header_cut::given::{CutWith, Miss};
pub use compile::outcome::{CutHeader, CutOutcome, Ending, Outcome};
pub use compile::{Headers, compile};
pub use header_library::HeaderLibrary;
pub use make::Prelude;
pub use make::support::Support;
pub use part::extent::Extent;
pub use part::job::PartJob;
pub use recipe::Recipe;
pub use recipe::command::Command;
pub use recipe::opening::{Candidate, Opening};
pub use recipe::requirements::{
    check_nvcc, check_takes_cut, check_takes_header, check_takes_header_cut,
};
pub use skip::Skip;
