//! One build's private folder. It also tells trimming which artifacts that build relies on.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use ferrule_sys::lock;
use tempfile::TempDir;

use crate::file_io::entries;
use crate::os::stamp::TIME_TO_SETTLE;
use crate::store::bucket::Bucket;
use crate::{Artifact, Attempt, Digest, Lock, Shelf, Store, os};

const OWNER: &str = "owner";
const SLOW_TO_HASH: u64 = 100 << 20;

pub struct Workspace<'a> {
    pub store: &'a Store,
    pinned: Mutex<Vec<PathBuf>>,
    /// A lock that shows other processes that the build is alive. It is declared before `folder` so
    /// that it is dropped first: NFS cannot remove a folder with an open file.
    _lock: Attempt,
    folder: TempDir,
}

impl Store {
    /// Makes a workspace. It is on the store's file system, so that results move in by a rename.
    pub fn workspace(&self) -> io::Result<Workspace<'_>> {
        let (bucket, prefix) = (self.bucket(Bucket::Scratch), local_prefix());
        self.create()?;
        let folder = self
            .in_folder(&bucket, || tempfile::Builder::new().prefix(&prefix).tempdir_in(&bucket))?;
        let _lock = Lock::try_at(folder.path().join(OWNER));
        Ok(Workspace { store: self, pinned: Mutex::default(), _lock, folder })
    }

    /// Copies a file into the store unless it is there already, and gives the copy's path.
    pub fn add_copy(&self, file: &Path) -> io::Result<PathBuf> {
        if let Some(copy) = self.find_copy(file) {
            return Ok(copy);
        }
        let workspace = self.workspace()?;
        let scratch = workspace.scratch()?;
        let copy = scratch.path().join(file.file_name().unwrap_or_default());
        fs_err::copy(file, &copy)?;
        Ok(self.path(&workspace.add_file(Shelf::Main, &copy)?))
    }

    pub(crate) fn is_pinned(&self, artifact: &str) -> bool {
        let workspaces = entries(&self.bucket(Bucket::Scratch));
        workspaces.iter().any(|workspace| workspace.join(artifact).exists())
    }
}

impl Workspace<'_> {
    /// A folder for one step.
    pub fn scratch(&self) -> io::Result<TempDir> {
        tempfile::Builder::new().prefix("step-").tempdir_in(self.folder.path())
    }

    /// Pins an artifact that has been looked up, unless it has gone since.
    pub fn hold(&self, artifact: &Artifact) -> bool {
        self.mark(artifact);
        let is_there = self.store.path(artifact).exists();
        if is_there {
            self.pin(artifact);
        }
        is_there
    }

    /// Keeps trimming away from an artifact while this workspace lasts.
    pub fn pin(&self, artifact: &Artifact) {
        self.mark(artifact);
        lock(&self.pinned).push(self.store.path(artifact));
    }

    /// Hashes the large pinned files once they are old enough for that to be remembered. It saves their first user a second.
    pub fn remember_large_files(&self) {
        let is_large = |it: &&PathBuf| it.metadata().is_ok_and(|it| it.len() >= SLOW_TO_HASH);
        for file in lock(&self.pinned).iter().filter(is_large) {
            let is_fresh = os::stamp(file, true).is_ok_and(|it| !it.is_settled());
            std::thread::sleep(if is_fresh { TIME_TO_SETTLE } else { Duration::ZERO });
            let _ = self.store.files().digest(file);
        }
        self.store.save_stamps();
    }

    /// Leaves a file that tells trimming to keep the artifact. An error is ignored: at worst the
    /// artifact is removed and the build starts again.
    fn mark(&self, artifact: &Artifact) {
        let _ = fs_err::File::create(self.folder.path().join(artifact.digest.to_string()));
    }

    /// Moves a finished file in from a scratch folder, and pins it.
    pub fn add_file(&self, shelf: Shelf, file: &Path) -> io::Result<Artifact> {
        let artifact = Artifact::of_file(shelf, file)?;
        self.pin(&artifact);
        self.store.place(file, &artifact).map(|()| artifact)
    }

    /// Whether the workspace's folder and all of its pinned artifacts still exist.
    pub fn is_whole(&self) -> bool {
        let pinned = lock(&self.pinned);
        self.folder.path().exists() && pinned.iter().all(|path| path.exists())
    }
}

/// Whether a workspace's process is known to have ended. Only workspaces made under the running
/// kernel qualify, since another machine's locks may not be visible here.
pub(crate) fn is_orphaned(workspace: &Path) -> bool {
    let name = workspace.file_name().unwrap_or_default().to_string_lossy();
    let owner = workspace.join(OWNER);
    // The owner writes its name once it has the lock.
    name.starts_with(&local_prefix())
        && owner.metadata().is_ok_and(|found| found.len() > 0)
        && Lock::is_free(owner)
}

fn local_prefix() -> String {
    let boot = fs_err::read("/proc/sys/kernel/random/boot_id");
    let boot = boot.unwrap_or_else(|_| crate::os::host_name().into());
    format!("work-{}-", &Digest::of(&boot).to_string()[..8])
}
