//! Finds compilers, runs them, and works out what each run read. It knows nothing of Python.
//!
//! Each folder uses only those before it: `args`, `deps`, `probe`, `discover`, `family`, `step`.

mod args;
mod compiler;
mod deps;
mod diagnostic;
mod discover;
mod family;
mod installation;
mod language;
mod probe;
mod step;
mod version;

pub use args::anchored::key_options;
pub use args::flags::{has_option, library_folders};
pub use args::outputs::OutputFlag;
pub use args::settings::{Setting, settings};
pub use args::{response_files, standard};
pub use compiler::Compiler;
pub use deps::depfile;
pub use deps::header_cache::{own_files, own_sources};
pub use diagnostic::Diagnostic;
pub use discover::folders::{SYSTEM_FOLDERS, newest_first};
pub use discover::{compilers, cuda, cuda_driver, gpus, rocm, visual_studio};
pub use family::hip;
pub use family::interface::features::Features;
pub use family::interface::kind::Kind;
pub use family::nvcc::{arch, clangd, device_lto, options as nvcc, plan as nvcc_plan, targets};
pub use family::role::Role;
pub use language::Language;
pub use step::compile::as_given::command::{CompileCommand, Declined, Product};
pub use step::compile::as_given::dependency_file::DependencyFile;
pub use step::compile::compilation::Compilation;
pub use step::compile::compiler_run::CompilerRun;
pub use step::compile::launcher::{LAUNCHER, Launcher};
pub use step::compile::nvcc_steps::pipeline::{Pipeline, Preprocessing, Stop};
pub use step::compile::paths::{OMIT_PATHS, Omit, is_installers_folder};
pub use step::compile::shortcuts::{Mode, Precompiled, Shortcuts, Stages};
pub use step::device_link::DeviceLink;
pub use step::link::{Linking, Prepared};
pub use step::ran::{Compiled, Ran, Symptom};
pub use step::toolbox::Toolbox;
pub use version::{Capability, Version, parse_version};
