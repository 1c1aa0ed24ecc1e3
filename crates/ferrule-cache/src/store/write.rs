//! Writing into a store in which anything may be damaged, or be removed at any moment.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;

use crate::os::BLOCK;
use crate::store::bucket::Bucket;
use crate::{Store, file_io};

/// How often a write is tried. Trimming may remove an empty folder just as it is about to be
/// filled.
const ATTEMPTS: usize = 4;

impl Store {
    /// Writes a file by rename, so that readers see the old content or the new, never a part.
    pub(crate) fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.move_in_with(self.draft(bytes)?.path(), path, |file, path| fs_err::rename(file, path))
    }

    /// Writes `bytes` to a temporary file. All such files are in one bucket, so that those of
    /// killed processes are easy to find.
    pub(crate) fn draft(&self, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
        let folder = self.bucket(Bucket::Scratch);
        self.in_folder(&folder, || file_io::draft(&folder, bytes))
    }

    pub(crate) fn move_in_with(
        &self,
        file: &Path,
        path: &Path,
        rename: impl Fn(&Path, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let size = fs_err::metadata(file)?.len();
        self.in_folder(path.parent().unwrap_or(path), || {
            if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                self.set_aside(path);
            }
            rename(file, path)
        })?;
        // Count the file, its last block, and at most one new folder for it.
        self.added.fetch_add(size + 2 * BLOCK, Ordering::Relaxed);
        Ok(())
    }

    /// Makes `folder`, moving away any file that stands in its way, and then does `act`.
    pub(crate) fn in_folder<T>(
        &self,
        folder: &Path,
        act: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        let attempt = || fs_err::create_dir_all(folder).and_then(|()| act());
        for _ in 1..ATTEMPTS {
            if let Ok(result) = attempt() {
                return Ok(result);
            }
            let inside = folder.ancestors().take_while(|path| *path != self.root());
            inside.filter(|path| is_obstacle(path)).for_each(|path| self.set_aside(path));
        }
        attempt()
    }

    /// Moves a damaged entry to the `damaged` bucket, where someone can look at it, or failing that
    /// removes it.
    pub(crate) fn set_aside(&self, path: &Path) {
        let bucket = self.bucket(Bucket::Damaged);
        if is_obstacle(&bucket) {
            let _ = fs_err::remove_file(&bucket);
        }
        let keep = || {
            fs_err::create_dir_all(&bucket)?;
            let folder = tempfile::Builder::new().prefix("damaged-").tempdir_in(&bucket)?;
            fs_err::rename(path, folder.path().join(path.file_name().unwrap_or_default()))?;
            io::Result::Ok(folder.keep())
        };
        if keep().is_err() {
            let _ = fs_err::remove_file(path);
        }
    }
}

fn is_obstacle(path: &Path) -> bool {
    // A symbolic link to a folder counts as a folder.
    path.symlink_metadata().is_ok_and(|found| !found.is_dir() && !path.is_dir())
}
