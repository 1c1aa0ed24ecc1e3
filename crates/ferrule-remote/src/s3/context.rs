//! Files, requests, processes and hashes for the credentials library.
//!
//! Its interface is asynchronous, but all of these block. So it needs no runtime, whose threads
//! would be missing after a fork.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use bytes::Bytes;
use ferrule_sys::{Cancel, Env, Runner};
use hmac::{Hmac, KeyInit, Mac};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Error, FileRead, HttpSend, Result};
use sha2::{Digest, Sha256};
use ureq::http::{Request, Response};

use crate::http::Transport;

const LARGEST_INPUT: u64 = 16 << 20;

/// Relative paths start from this folder.
#[derive(Debug)]
pub(super) struct Files(pub PathBuf);

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(ferrule_cache::read_at_most(&self.0.join(path), LARGEST_INPUT)?)
    }
}

pub(super) struct Requests {
    pub transport: Transport,
    /// The address for every request to STS. Without this override, the library would send those
    /// for a profile's role to AWS.
    pub endpoint: Option<String>,
}

impl HttpSend for Requests {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let (mut head, body) = request.into_parts();
        if let Some(endpoint) = &self.endpoint {
            let query = head.uri.query().map(|it| format!("?{it}")).unwrap_or_default();
            head.uri = format!("{}/{query}", endpoint.trim_end_matches('/')).parse()?;
        }
        let total = Some(self.transport.wait);
        let response = match body.is_empty() {
            true => self.transport.send(Request::from_parts(head, ()), total),
            false => self.transport.send(Request::from_parts(head, &body[..]), total),
        };
        let (head, mut body) = response.map_err(unexpected)?.into_parts();
        let body = body.with_config().limit(LARGEST_INPUT).read_to_vec().map_err(unexpected)?;
        Ok(Response::from_parts(head, body.into()))
    }
}

pub(super) struct Processes {
    pub env: Env,
    pub time_limit: Duration,
}

impl CommandExecute for Processes {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> Result<CommandOutput> {
        let argv: Vec<_> = [program].iter().chain(arguments).map(OsString::from).collect();
        let (env, cancel, scratch) = (&self.env, &Cancel::default(), tempfile::tempdir()?);
        let runner =
            Runner { env, cancel, workdir: env.cwd(), scratch: scratch.path(), variables: &[] };
        let outcome = std::thread::scope(|scope| {
            let (_running, finished) = mpsc::channel::<()>();
            scope.spawn(move || {
                finished.recv_timeout(self.time_limit).map_err(|_| cancel.request())
            });
            runner.run(&argv).map_err(|error| match cancel.check() {
                Ok(()) => unexpected(error),
                Err(_) => unexpected("it timed out"),
            })
        })?;
        // The runner joins both streams, so the JSON is cut out of the messages around it.
        let text = String::from_utf8_lossy(&outcome.output);
        let (messages, json) = text.split_at(text.find('{').unwrap_or(text.len()));
        Ok(CommandOutput {
            status: outcome.status.code().unwrap_or(-1),
            stdout: json[..json.rfind('}').map_or(0, |last| last + 1)].into(),
            stderr: messages.trim().into(),
        })
    }
}

/// Signing needs only SHA-256. SHA-1 is for single sign-on, which is not used.
#[derive(Debug)]
pub(super) struct Hashes;

impl CryptoProvider for Hashes {
    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(Sha256::digest(input).into())
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        let mac = Hmac::<Sha256>::new_from_slice(key).map_err(unexpected)?;
        Ok(mac.chain_update(input).finalize().into_bytes().into())
    }

    fn sha1(&self, _: &[u8]) -> Result<[u8; 20]> {
        Err(unexpected("SHA-1 is not supported"))
    }

    fn hmac_sha1(&self, _: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        self.sha1(input)
    }
}

// `Debug` is written by hand for these two types, because they hold the environment and its
// secrets.
impl fmt::Debug for Requests {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Requests")
    }
}

impl fmt::Debug for Processes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Processes")
    }
}

fn unexpected(problem: impl fmt::Display) -> Error {
    Error::unexpected(problem.to_string())
}
