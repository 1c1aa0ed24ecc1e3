//! Finds compilers, GPU toolkits and GPUs. Nothing here starts a process.

pub mod compilers;
pub mod cuda;
pub mod cuda_driver;
pub mod gpus;
pub mod rocm;
pub mod visual_studio;

pub mod folders;
