//! An HTTP client whose requests end in bounded time, whatever the server does.

mod error_response;
mod proxy;
#[cfg(feature = "tls")]
mod tls;
mod transport;

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use ferrule_sys::{Cancel, Env};
use ureq::SendBody;
use ureq::http::{Request, request};
use url::Url;

use crate::{Address, Failure};
pub(crate) use transport::Transport;
use transport::{Response, describe, invalid_url};

const MOST_REDIRECTS: u32 = 5;
const LARGEST_ERROR: u64 = 16 << 10;

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// The longest wait for a connection, and for each piece of a response.
    pub wait: Duration,
    /// The slowest acceptable transfer, in bytes a second. A slower one counts as stalled.
    pub min_speed: f64,
}

impl Timeouts {
    pub(crate) fn for_size(self, size: u64) -> Duration {
        self.wait + Duration::from_secs_f64(size as f64 / self.min_speed)
    }
}

pub struct Client<'a> {
    transport: Transport,
    timeouts: Timeouts,
    cancel: &'a Cancel,
    pub(crate) follows_redirects: bool,
    /// Whether a redirect may lead to plain HTTP on another machine.
    pub(crate) trusts_network: bool,
}

impl<'a> Client<'a> {
    pub fn new(timeouts: Timeouts, env: &Env, cancel: &'a Cancel) -> Self {
        let transport = Transport::new(env, timeouts.wait);
        Self { transport, timeouts, cancel, follows_redirects: true, trusts_network: true }
    }

    pub(crate) fn is_open_to_network(&self, url: &Url) -> bool {
        url.scheme() == "http" && !self.transport.stays_on_this_machine(url)
    }

    /// Uploads a file. Redirects are not followed.
    pub(crate) fn put(&self, address: &Address, (file, size): (File, u64)) -> Result<(), Failure> {
        let Address::Web { url, authorization } = address else { return Err(Failure::Absent) };
        let mut body = Interruptible(file, self.cancel);
        let request = authorized(Request::put(url.as_str()), authorization.as_deref())
            .header("Content-Length", size)
            .body(SendBody::from_reader(&mut body))
            .map_err(invalid_url)?;
        // Allow time for the whole upload: the response comes only after this machine's buffers
        // have drained.
        let response = self.transport.send(request, Some(self.timeouts.for_size(size)));
        self.cancel.check().map_err(|_| Failure::Interrupted)?;
        self.checked(response?).map(drop)
    }

    /// Copies at most `limit` bytes into `sink`.
    pub fn get(&self, address: &Address, limit: u64, sink: &mut dyn Write) -> Result<(), Failure> {
        let (url, authorization) = match address {
            Address::Web { url, authorization } => (url, authorization.as_deref()),
            Address::Local(path) => {
                let mut file =
                    ferrule_cache::open_regular(path).map_err(|error| match error.kind() {
                        io::ErrorKind::NotFound => Failure::Absent,
                        _ => Failure::Local(error),
                    })?;
                return self.copy(&mut file, limit, sink, &Failure::Local);
            }
        };
        let mut response = self.checked(self.follow(url.clone(), authorization)?)?;
        if response.body().content_length().is_some_and(|length| length > limit) {
            return Err(Failure::TooLarge(limit));
        }
        self.copy(&mut response.body_mut().as_reader(), limit, sink, &|error| {
            Failure::Unreachable(describe(error.into(), url))
        })
    }

    /// Sends a GET and follows its redirects. ureq is not left to do that, since each URL may need
    /// a different proxy. Only the first request carries the authorization.
    fn follow(&self, mut url: Url, mut authorization: Option<&str>) -> Result<Response, Failure> {
        let refuse = |problem: &str| Failure::Unreachable(format!("it redirects {problem}"));
        for _ in 0..=MOST_REDIRECTS {
            let request = authorized(Request::get(url.as_str()), authorization.take());
            let response = self.transport.send(request.body(()).map_err(invalid_url)?, None)?;
            let is_followed = self.follows_redirects && response.status().is_redirection();
            let Some(location) = response.headers().get("Location").filter(|_| is_followed) else {
                return Ok(response);
            };
            let next = url.join(&String::from_utf8_lossy(location.as_bytes())).ok();
            url = match next {
                Some(next) if !self.trusts_network && self.is_open_to_network(&next) => {
                    return Err(refuse("to plain HTTP on another machine"));
                }
                Some(next) if next.scheme() == "https" || next.scheme() == url.scheme() => next,
                Some(next) if next.scheme() == "http" => return Err(refuse("from https to http")),
                _ => return Err(refuse("to an invalid address")),
            };
        }
        Err(refuse("too many times"))
    }

    fn checked(&self, mut response: Response) -> Result<Response, Failure> {
        let (status, mut body) = (response.status().as_u16(), Vec::new());
        match status {
            200..=299 => return Ok(response),
            404 | 410 => return Err(Failure::Absent),
            // S3 explains these statuses in the body. If the body cannot be read, report the status
            // alone.
            301 | 307 | 400 | 403 => {
                let mut reader = response.body_mut().as_reader();
                let _ = self.copy(&mut reader, LARGEST_ERROR, &mut body, &Failure::Local);
            }
            _ => {}
        }
        let body = String::from_utf8_lossy(&body);
        Err(Failure::Status(error_response::parse(status, response.headers(), &body)))
    }

    fn copy(
        &self,
        source: &mut dyn Read,
        limit: u64,
        sink: &mut dyn Write,
        broken: &dyn Fn(io::Error) -> Failure,
    ) -> Result<(), Failure> {
        let (mut buffer, mut total, started) = (vec![0; 1 << 16], 0, Instant::now());
        loop {
            self.cancel.check().map_err(|_| Failure::Interrupted)?;
            let count = match source.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result.map_err(broken)?,
            };
            total += count as u64;
            if total > limit {
                return Err(Failure::TooLarge(limit));
            }
            if started.elapsed() > self.timeouts.for_size(total) {
                return Err(Failure::Unreachable("it comes too slowly".into()));
            }
            sink.write_all(&buffer[..count])?;
        }
    }
}

struct Interruptible<'a>(File, &'a Cancel);

impl Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.check().map_err(io::Error::other).and_then(|()| self.0.read(buffer))
    }
}

fn authorized(request: request::Builder, authorization: Option<&str>) -> request::Builder {
    authorization.into_iter().fold(request, |request, it| request.header("Authorization", it))
}
