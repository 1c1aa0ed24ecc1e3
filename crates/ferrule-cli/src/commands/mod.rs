//! One module for each subcommand: its arguments, and a `run` that gives what to print.

pub(crate) mod build;
pub(crate) mod cache;
pub(crate) mod cc;
pub(crate) mod doctor;
pub(crate) mod explain;
pub(crate) mod inspect;
pub(crate) mod run;
pub(crate) mod warm;
pub(crate) mod wheels;
