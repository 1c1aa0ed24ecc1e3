//! A remote cache in a mounted folder. A call on a hung mount cannot be interrupted, so each runs
//! in a thread that is abandoned if it times out.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use ferrule_cache::{open_regular, write_atomically_from};
use ferrule_sys::Cancel;

use crate::{Failure, Timeouts};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) fn get(
    path: &Path,
    limit: u64,
    mut sink: std::fs::File,
    timeouts: Timeouts,
    cancel: &Cancel,
) -> Result<(), Failure> {
    let path = path.to_path_buf();
    let open = move || match open_regular(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => file.and_then(|file| Ok(Some((file.metadata()?.len(), file)))),
    };
    let (size, file) = within(timeouts.wait, cancel, open)?.ok_or(Failure::Absent)?;
    if size > limit {
        return Err(Failure::TooLarge(limit));
    }
    let copy = move || io::copy(&mut io::Read::take(file, size), &mut sink).map(drop);
    within(timeouts.for_size(size), cancel, copy)
}

pub(crate) fn put(
    path: &Path,
    (source, size): (std::fs::File, u64),
    timeouts: Timeouts,
    cancel: &Cancel,
) -> Result<(), Failure> {
    let path = path.to_path_buf();
    within(timeouts.for_size(size), cancel, move || write_atomically_from(&path, source))
}

fn within<T: Send + 'static>(
    time: Duration,
    cancel: &Cancel,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let ((sender, result), started) = (mpsc::channel(), Instant::now());
    std::thread::spawn(move || drop(sender.send(work())));
    loop {
        cancel.check().map_err(|_| Failure::Interrupted)?;
        match result.recv_timeout(POLL_INTERVAL) {
            Ok(result) => return result.map_err(Failure::Local),
            Err(RecvTimeoutError::Timeout) if started.elapsed() < time => {}
            Err(_) => return Err(Failure::Unreachable("it timed out".into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_never_ends_is_given_up() {
        let (_held, never) = mpsc::channel::<()>();
        let hang = move || never.recv().map_err(io::Error::other);
        let result = within(Duration::from_millis(1), &Cancel::default(), hang);
        assert!(matches!(result, Err(Failure::Unreachable(_))));
    }
}
