//! A build from start to end. `build` has the path of a request, and each folder is one stage of
//! it.
//!
//! Each folder uses only those before it: `request`, `framework`, `plan`, `report`, `lookup`,
//! `context`, `fastpath`, `exec`, and after `build`, `load`, `doctor` and `launcher`.

mod build;
mod compile_commands;
mod context;
mod disassembly;
mod doctor;
mod error;
mod exec;
mod fallback_store;
mod fastpath;
pub mod framework;
mod hints;
mod launcher;
mod load;
mod lookup;
mod named_lock;
mod observer;
mod package;
mod plan;
mod report;
mod request;
mod retry;
mod warm;

pub use build::{Built, build};
pub use compile_commands::compile_commands;
pub use disassembly::disassemble;
pub use doctor::checks::{Check, Interpreter, Status};
pub use doctor::examine;
pub use error::{Error, Failure};
pub use fallback_store::keep_copy;
pub use ferrule_inspect::Registrations;
pub use ferrule_sys::{Env, Platform, argv, become_command, parse_size, wrappers};
pub use ferrule_toolchain::{Language, cuda_driver};
pub use framework::inline::{Function, Inline};
pub use launcher::launch::{Launched, launch};
pub use launcher::ninja::{ninja_launcher, routed_ninja};
pub use launcher::routing::{command_prefix, is_routing_on, routed};
pub use launcher::toolkit::run_path_flag;
pub use load::diagnosis::{explain, library_for, surroundings};
pub use load::loading::{Loading, Offer};
pub use load::process::Process;
pub use named_lock::NamedLock;
pub use observer::{Event, Observer, supervise};
pub use package::{build_into, check, listed_sources};
pub use plan::gpu::cuda::{arch_flags, cuda_home, cuda_include_dir, cuda_version};
pub use plan::gpu::hip::rocm_home;
pub use plan::gpu::targets::{RUN_GPUS, gpus_in};
pub use plan::gpu::toolkit::wanted_gpus;
pub use plan::recipe::search_paths;
pub use report::counts::{RUN_COUNTS, Totals};
pub use report::data::{FastPathReport, FastPathStatus, Report, Stage, StepOutcome, StepReport};
pub use report::history::{LastBuild, Outcome, last_build};
pub use report::kernels::kernel_changes;
pub use report::run_terminal::RUN_TERMINAL;
pub use request::build_folder::{place_copy, show_sources};
pub use request::dependency::Dependency;
pub use request::host::{Framework, Host};
pub use request::spec::{Assigned, PackageCall, Product, Source, Spec};
pub use warm::{run_background_job, warm};
