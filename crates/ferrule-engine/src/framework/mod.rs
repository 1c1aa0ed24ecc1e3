//! All that Ferrule knows of other projects: torch, Triton, setuptools, Cython, notebooks and the binding
//! libraries.
//!
//! The rest of the engine sees torch only as [`FRAMEWORK`], and as the methods of an installed
//! `Framework`.

pub(crate) mod cython;
mod dependencies;
pub(crate) mod inline;
mod known_libraries;
pub(crate) mod needs;
pub mod notebook;
pub(crate) mod profile;
pub mod setuptools;
mod tier;
pub mod torch;
pub mod triton;

pub(crate) use known_libraries::{LIBRARIES, library_among};
pub(crate) use tier::Tier;
pub(crate) use torch::folders::default_build_folder;
pub(crate) use torch::profile::FRAMEWORK;
