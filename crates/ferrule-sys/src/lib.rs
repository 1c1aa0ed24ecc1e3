//! Access to the machine: its environment variables, processes, memory and threads.

pub mod argv;
mod cancel;
mod env;
mod error;
mod platform;
mod process;
mod processes;
mod programs;
pub mod schedule;
pub mod streaming_io;
pub mod text;
mod trace;

pub use cancel::Cancel;
pub use env::{Env, parse_size};
pub use error::Error;
pub use platform::{Platform, machine_name};
pub use process::{Outcome, Runner, become_command, run_to_the_end};
pub use processes::status::{Usage, figure};
pub use processes::termination::end_tools_on_signals;
pub use processes::{jobserver, memory, wrappers};
pub use programs::{find_program, is_binary, is_elf, starts_with_magic};
pub use schedule::{JobTokens, lock};
pub use trace::Span;
