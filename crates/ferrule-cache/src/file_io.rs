//! Reading files without hanging or running out of memory, and writing them in one step.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::os;

/// Opens a file for reading. Pipes and devices are refused, since a read would drain them or hang.
pub fn open_regular(path: &Path) -> io::Result<fs_err::File> {
    let file = os::open_options(true).read(true).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(not_regular(path));
    }
    Ok(file)
}

pub(crate) fn not_regular(path: &Path) -> io::Error {
    let problem = format!("`{}` is not a regular file", path.display());
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_whole(&mut open_regular(path)?, limit)
}

pub(crate) fn read_whole(file: &mut fs_err::File, limit: u64) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    if size > limit {
        let problem = format!("`{}` is larger than {} MiB", file.path().display(), limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// Copies `source` to a hidden file in `folder`.
pub(crate) fn draft(folder: &Path, mut source: impl Read) -> io::Result<NamedTempFile> {
    let mut file = os::temporary_file_in(folder)?;
    io::copy(&mut source, &mut file)?;
    Ok(file)
}

/// Writes a file by rename, so that readers see the old content or the new, never a part.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_atomically_from(path, bytes)
}

pub fn write_atomically_from(path: &Path, source: impl Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs_err::create_dir_all(folder)?;
    fs_err::rename(draft(folder, source)?.into_temp_path().as_ref() as &Path, path)
}

/// Like [`write_atomically`], for a file that may be run.
pub fn write_program(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs_err::create_dir_all(folder)?;
    let draft = draft(folder, bytes)?.into_temp_path();
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        // Whoever the umask lets read the file may also run it.
        let mode = fs_err::metadata(&draft)?.permissions().mode();
        fs_err::set_permissions(&draft, PermissionsExt::from_mode(mode | (mode & 0o444) >> 2))?;
    }
    fs_err::rename(&draft, path)
}

/// The paths in a folder, or none if it cannot be read.
pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    fs_err::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
