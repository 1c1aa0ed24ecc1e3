//! Gets and puts named files in an S3 bucket, on a web server or in a folder. It gives up once the
//! requests together have been too slow.

use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ferrule_sys::{Cancel, Env, Error, lock};

use crate::s3::Bucket;
use crate::{Address, Client, Failure, Retries, Timeouts, folder};

/// The time that a request may take beyond the transfer of its bytes: a round trip to another
/// continent.
const ALLOWANCE: Duration = Duration::from_millis(300);

pub(crate) struct Backend<'a> {
    base: Address,
    bucket: Option<Bucket>,
    client: Client<'a>,
    retries: Retries<'a>,
    timeouts: Timeouts,
    cancel: &'a Cancel,
    /// How much longer than their allowances the requests have taken.
    overrun: Mutex<Duration>,
    /// Whether to go on however slow the requests are, since no build waits for them.
    pub is_patient: bool,
}

impl<'a> Backend<'a> {
    /// Opens the backend at the address `text`. Errors name `subject`, the setting that it came
    /// from.
    pub fn new(
        text: &str,
        subject: &str,
        timeouts: Timeouts,
        env: &Env,
        cancel: &'a Cancel,
    ) -> Result<Self, Error> {
        let bucket = text.trim().strip_prefix("s3://").map(|it| Bucket::new(it, subject, env));
        let (bucket, base) = match bucket.transpose()? {
            Some((bucket, base)) => (Some(bucket), base),
            None => (None, Address::parse(text, subject, env)?),
        };
        // Follow no redirects if the query holds a signature or a token, since a redirect could
        // pass it on.
        let has_secret = bucket.is_some() || text.contains('?');
        let mut client = Client::new(timeouts, env, cancel);
        client.follows_redirects = !has_secret;
        let retries = Retries::new(timeouts.wait, cancel);
        let (overrun, is_patient) = Default::default();
        Ok(Self { base, bucket, client, retries, timeouts, cancel, overrun, is_patient })
    }

    /// Whether another machine could change what the backend answers.
    pub fn is_open_to_network(&self) -> bool {
        matches!(&self.base, Address::Web { url, .. } if self.client.is_open_to_network(url))
    }

    pub fn refuse_redirects_to_plain_http(&mut self) {
        self.client.trusts_network = false;
    }

    pub fn base(&self) -> &Address {
        &self.base
    }

    /// Whether waiting for the backend has cost more time than it is likely to save.
    pub fn is_slow(&self) -> bool {
        *lock(&self.overrun) >= self.timeouts.wait / 2 || self.retries.is_over_budget()
    }

    /// Downloads `name` to a temporary file in `scratch`, or gives `None` if there is no such name.
    pub fn get(&self, name: &str, limit: u64, scratch: &Path) -> Result<Option<File>, Failure> {
        let result = self.request(name, false, |address| {
            let mut file = tempfile::tempfile_in(scratch)?;
            match address {
                Address::Local(path) => {
                    folder::get(path, limit, file.try_clone()?, self.timeouts, self.cancel)?
                }
                address => self.client.get(address, limit, &mut file)?,
            }
            rewound(file)
        });
        match result {
            Err(Failure::Absent) => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn put(&self, name: &str, file: &File) -> Result<(), Failure> {
        self.request(name, true, |address| {
            let source = rewound(file.try_clone()?)?;
            let size = source.1;
            match address {
                Address::Local(path) => folder::put(path, source, self.timeouts, self.cancel)?,
                address => self.client.put(address, source)?,
            }
            Ok(((), size))
        })
    }

    /// Runs one request, and retries once if it fails quickly. `send` gives its result and the
    /// number of bytes that it moved.
    fn request<T>(
        &self,
        name: &str,
        for_writing: bool,
        send: impl Fn(&Address) -> Result<(T, u64), Failure>,
    ) -> Result<T, Failure> {
        if self.is_slow() && !self.is_patient {
            return Err(Failure::Unreachable("it answers too slowly".into()));
        }
        let timed = |address: &Address| {
            let (started, result) = (Instant::now(), send(address));
            self.count_overrun(started, result.as_ref().map_or(0, |(_, size)| *size));
            result.map(|(value, _)| value)
        };
        let pause = |attempts, took| (attempts == 1 && took < ALLOWANCE).then_some(Duration::ZERO);
        let Some(bucket) = &self.bucket else {
            return self.retries.run(pause, || timed(&self.base.join(name)));
        };
        // Time spent on getting credentials counts as an overrun only if that fails.
        let (started, credentials) = (Instant::now(), bucket.credentials(self.timeouts.wait));
        let credentials = credentials.inspect_err(|_| self.count_overrun(started, 0))?;
        self.retries.run(pause, || bucket.request((name, for_writing), credentials.as_ref(), timed))
    }

    fn count_overrun(&self, started: Instant, size: u64) {
        let allowed = ALLOWANCE + self.timeouts.for_size(size) - self.timeouts.wait;
        *lock(&self.overrun) += started.elapsed().saturating_sub(allowed);
    }
}

/// Rewinds `file`, and gives it with its size.
fn rewound(mut file: File) -> Result<(File, u64), Failure> {
    file.rewind()?;
    let size = file.metadata()?.len();
    Ok((file, size))
}
