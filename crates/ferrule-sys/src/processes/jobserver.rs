//! The limit on parallel jobs that make, ninja or cargo shares with the programs that it starts.

use std::sync::OnceLock;

use jobserver::{Acquired, Client, FromEnvErrorKind};

/// Set once this process has joined a jobserver. `None` if one was announced but its pipe is closed,
/// by which make says that the program may run only one job.
static JOINED: OnceLock<Option<Client>> = OnceLock::new();

/// The right to run one job besides the process's first.
pub struct Token {
    _held: Option<Acquired>,
}

/// Joins the caller's jobserver, if it has one. Only a process that exists for one compile may call
/// this: a long-lived one may have reused the pipe's descriptors.
#[expect(unsafe_code, reason = "the pipe's descriptors are inherited")]
pub fn join() {
    // SAFETY: nothing else in such a process owns a pipe, and `true` checks that these are pipes.
    let client = unsafe { Client::from_env_ext(true) }.client;
    let is_absent =
        |kind| matches!(kind, FromEnvErrorKind::NoEnvVar | FromEnvErrorKind::NoJobserver);
    if !client.as_ref().is_err_and(|error| is_absent(error.kind())) {
        JOINED.get_or_init(|| client.ok());
    }
}

/// A token, if one is free now. Without a jobserver there always is one.
pub fn try_take() -> Option<Token> {
    let Some(client) = JOINED.get() else { return Some(Token { _held: None }) };
    Some(Token { _held: Some(client.as_ref()?.try_acquire().ok()??) })
}
