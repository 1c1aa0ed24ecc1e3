//! File locks, which keep two processes from doing the same work. Results are correct without them.
//!
//! The kernel releases a lock when its process ends. It does not tell threads apart, so `CLAIMS`
//! tracks the locks within this process.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::store::bucket::Bucket;
use crate::{Key, Stamp, Store, os};

/// A lock that this process holds. The process id lets a forked child ignore its parent's entries.
type Claim = (u32, PathBuf);
static CLAIMS: Mutex<Vec<Claim>> = Mutex::new(Vec::new());

pub enum Attempt {
    /// The caller may do the work. This is also the result on file systems where locks do not work.
    Acquired(Lock),
    HeldBy(String),
}

pub struct Lock {
    claim: Claim,
    file: Option<fs_err::File>,
}

impl Store {
    pub fn try_lock(&self, key: Key) -> Attempt {
        let folder = self.bucket(Bucket::Locks);
        let path = folder.join(key.to_string());
        let _ = self.in_folder(&folder, || Ok(()));
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            self.set_aside(&path);
        }
        Lock::try_at(path)
    }
}

impl Lock {
    /// Whether it is certain that nobody holds the lock.
    pub(crate) fn is_free(path: PathBuf) -> bool {
        matches!(Self::try_at(path), Attempt::Acquired(lock) if lock.file.is_some())
    }

    pub(crate) fn try_at(path: PathBuf) -> Attempt {
        let claim = (std::process::id(), path);
        if let Some(mut claims) = claims() {
            if claims.contains(&claim) {
                return Attempt::HeldBy("another thread".into());
            }
            claims.push(claim.clone());
        }
        let mut lock = Lock { claim, file: None };
        match lock_file(&lock.claim.1) {
            Ok(Ok(file)) => lock.file = Some(file),
            Ok(Err(holder)) => return Attempt::HeldBy(holder),
            Err(_) => {}
        }
        Attempt::Acquired(lock)
    }
}

/// Gives the locked file, or else says who holds it.
fn lock_file(path: &Path) -> io::Result<Result<fs_err::File, String>> {
    let mut file = os::open_options(false).read(true).write(true).create(true).open(path)?;
    let is_locked = os::try_lock(&file)?;
    // Check that the file is still at `path`: each holder removes it on release, and a lock on a
    // removed file excludes nobody.
    let id = os::stamp_of_open(&file)?.id;
    if is_locked && Stamp::at(path).is_ok_and(|current| current.id == id) {
        let holder = format!("process {} on {}", std::process::id(), os::host_name());
        let _ = file.set_len(0).and_then(|()| file.write_all(holder.as_bytes()));
        return Ok(Ok(file));
    }
    let mut holder = String::new();
    let _ = file.take(200).read_to_string(&mut holder);
    Ok(Err(if holder.is_empty() { "another process".into() } else { holder }))
}

/// Locks `CLAIMS`, or gives up after half a second: after a fork, the mutex may belong to a thread
/// that no longer exists.
fn claims() -> Option<MutexGuard<'static, Vec<Claim>>> {
    (0..500).find_map(|_| {
        CLAIMS.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(1))).ok()
    })
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Close the file before ending the claim. Closing it later would release the next thread's
        // lock.
        if let Some(file) = self.file.take() {
            let _ = fs_err::remove_file(file.path());
        }
        if let Some(mut claims) = claims() {
            claims.retain(|claim| *claim != self.claim);
        }
    }
}
