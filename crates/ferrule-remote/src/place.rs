//! Named files in a bucket, on a web server or in a folder, within one budget of time.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferrule_toolchain::{Cancel, Env, Error};

use crate::s3::Bucket;
use crate::{Address, Client, Failure, Patience, Retries, folder};

/// What each request may take beyond the time for its bytes: a round trip to another continent.
const ALLOWANCE: Duration = Duration::from_millis(300);

pub(crate) struct Place<'a> {
    base: Address,
    bucket: Option<Bucket>,
    client: Client<'a>,
    retries: Retries<'a>,
    patience: Patience,
    cancel: &'a Cancel,
    /// How much longer than their allowances the requests have taken.
    overrun: Mutex<Duration>,
}

impl<'a> Place<'a> {
    /// `subject` says where the text came from.
    pub fn new(
        text: &str,
        subject: &str,
        patience: Patience,
        env: &Env,
        cancel: &'a Cancel,
    ) -> Result<Self, Error> {
        let bucket = text.trim().strip_prefix("s3://").map(|it| Bucket::new(it, subject, env));
        let (bucket, base) = match bucket.transpose()? {
            Some((bucket, base)) => (Some(bucket), base),
            None => (None, Address::parse(text, subject, env)?),
        };
        // A redirect could repeat the query, which has the signature or a token in it.
        let has_secret = bucket.is_some() || text.contains('?');
        let client = Client::new(patience, env, cancel).following_redirects(!has_secret);
        let retries = Retries::new(patience.wait, cancel);
        Ok(Self { base, bucket, client, retries, patience, cancel, overrun: Mutex::default() })
    }

    pub fn base(&self) -> &Address {
        &self.base
    }

    /// Whether waiting for it has cost more than it is likely to save.
    pub fn is_slow(&self) -> bool {
        *self.overrun.lock().unwrap_or_else(PoisonError::into_inner) >= self.patience.wait / 2
            || self.retries.is_over_budget()
    }

    /// Gives a temporary file in `scratch`, or `None` if there is no such name.
    pub fn get(&self, name: &str, limit: u64, scratch: &Path) -> Result<Option<File>, Failure> {
        let result = self.request(name, false, |address| {
            let mut file = tempfile::tempfile_in(scratch).map_err(Failure::Local)?;
            match address {
                Address::Local(path) => {
                    let sink = file.try_clone().map_err(Failure::Local)?;
                    folder::get(path, limit, sink, self.patience, self.cancel)?
                }
                address => self.client.get(address, limit, &mut file as &mut dyn Write)?,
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
            let source = rewound(file.try_clone().map_err(Failure::Local)?)?;
            let size = source.1;
            match address {
                Address::Local(path) => folder::put(path, source, self.patience, self.cancel)?,
                address => self.client.put(address, source)?,
            }
            Ok(((), size))
        })
    }

    /// `send` gives its result and the bytes that it moved. A quick failure gets a second try.
    fn request<T>(
        &self,
        name: &str,
        for_writing: bool,
        send: impl Fn(&Address) -> Result<(T, u64), Failure>,
    ) -> Result<T, Failure> {
        if self.is_slow() {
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
        // A role that is slow to give credentials counts as an overrun only if it then fails.
        let (started, credentials) = (Instant::now(), bucket.credentials(self.patience.wait));
        let credentials = credentials.inspect_err(|_| self.count_overrun(started, 0))?;
        self.retries.run(pause, || bucket.request((name, for_writing), credentials.as_ref(), timed))
    }

    fn count_overrun(&self, started: Instant, size: u64) {
        let allowed = ALLOWANCE + self.patience.for_size(size) - self.patience.wait;
        let mut overrun = self.overrun.lock().unwrap_or_else(PoisonError::into_inner);
        *overrun += started.elapsed().saturating_sub(allowed);
    }
}

/// With its size.
fn rewound(mut file: File) -> Result<(File, u64), Failure> {
    let size = file.rewind().and_then(|()| file.metadata()).map_err(Failure::Local)?.len();
    Ok((file, size))
}
