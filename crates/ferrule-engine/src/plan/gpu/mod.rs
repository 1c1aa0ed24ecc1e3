//! Chooses the GPU toolkit and the architectures.

pub mod cuda;
pub mod hip;
pub mod targets;
pub mod toolkit;
