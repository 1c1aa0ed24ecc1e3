//! torch: its flags, headers and folders, and the conventions of `torch.utils.cpp_extension`.

mod calls;
mod compilers;
mod flags;
pub(crate) mod folders;
mod inductor;
mod loader_code;
pub(crate) mod profile;
mod tiers;

pub(crate) use calls::PACKAGE_CONVENTIONS;
pub use calls::{TorchCall, error_text, follows_torch, has_sycl_arguments, split_flags};
pub use compilers::{CompilerVerdict, judge_compiler};
pub use folders::{default_build_folder, default_build_root};
pub use inductor::precompiles_for_inductor;
