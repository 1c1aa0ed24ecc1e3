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
//! 1. `recipe/mod.rs`: [`Recipe::for_source`] reads the source's first lines and its command. It
//!    says which header the prelude is of, and which flags matter to it.
//! 2. `make/mod.rs`: [`Recipe::look_up`] finds the [`Prelude`] in the cache. If it is missing,
//!    [`Recipe::orders`] lists the parts to make. The engine decides when they are made.
//! 3. `compile/mod.rs`: [`compile()`] compiles the source behind the prelude, completes the object,
//!    and gives an [`Outcome`].
//! 4. `compile/split.rs` does the compiling for CUDA. It runs nvcc's own steps, each with a quicker
//!    form of the headers.
//!
//! Those use two more folders. `cut/` takes text and gives less text. `merge/` copies the function
//! bodies that were cut back into the object, and checks it.
//!
//! Any step may decline, with a [`Skip`]. The engine then compiles the source plainly, so a doubt
//! costs only time. "Preludes" in docs/architecture.md says why each cut is sound.

mod build;
mod compile;
pub mod cut;
mod header_library;
mod make;
mod merge;
mod part;
mod recipe;
mod skip;

pub use build::Build;
pub use compile::compile;
pub use compile::outcome::{Ending, Outcome};
pub use header_library::HeaderLibrary;
pub use make::Prelude;
pub use part::order::Order;
pub use recipe::Recipe;
pub use recipe::command::Command;
pub use recipe::opening::{Candidate, Opening};
pub use recipe::requirements::{check_nvcc, check_takes_cut, check_takes_header};
pub use skip::Skip;
