use std::ffi::OsString;
use std::fs::{Metadata, TryLockError};
use std::io;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fs_err::os::windows::fs::OpenOptionsExt;
use windows_sys::Win32::Storage::FileSystem as win;

use super::stamp::{BLOCK, FileId, FileKind, SECOND, Stamp};

pub use fs_err::os::windows::fs::symlink_dir as link_folder;

pub const NULL_DEVICE: &str = "nul";
const SECONDS_FROM_1601_TO_1970: i128 = 11_644_473_600;
/// `MAX_PATH`, less room for a file's name in a folder.
const LONGEST_PLAIN_PATH: usize = 240;

pub(crate) fn stamp(path: &Path, follows_link: bool) -> io::Result<Stamp> {
    stamp_of_open(&open_attributes(path, win::FILE_READ_ATTRIBUTES, follows_link)?)
}

pub(crate) fn stamps_in(folder: &Path) -> impl Fn(&str) -> Option<Stamp> {
    move |name| stamp(&folder.join(name), true).ok()
}

fn open_attributes(path: &Path, access: u32, follows_link: bool) -> io::Result<fs_err::File> {
    let link_itself = if follows_link { 0 } else { win::FILE_FLAG_OPEN_REPARSE_POINT };
    let flags = win::FILE_FLAG_BACKUP_SEMANTICS | link_itself;
    fs_err::File::options().access_mode(access).custom_flags(flags).open(path)
}

#[expect(unsafe_code, reason = "std has neither a file's number nor its change time")]
pub(crate) fn stamp_of_open(file: &fs_err::File) -> io::Result<Stamp> {
    let (metadata, handle) = (file.metadata()?, file.as_raw_handle());
    let mut place = win::BY_HANDLE_FILE_INFORMATION::default();
    let mut times = win::FILE_BASIC_INFO::default();
    let size = size_of_val(&times) as u32;
    // SAFETY: the handle is open, and each buffer has the type and size that its call fills.
    let is_known = unsafe {
        win::GetFileInformationByHandle(handle, &raw mut place) != 0
            && win::GetFileInformationByHandleEx(
                handle,
                win::FileBasicInfo,
                (&raw mut times).cast(),
                size,
            ) != 0
    };
    if !is_known {
        return Err(io::Error::last_os_error());
    }
    let nanoseconds = |ticks: i64| i128::from(ticks) * 100 - SECONDS_FROM_1601_TO_1970 * SECOND;
    let inode = u64::from(place.nFileIndexHigh) << 32 | u64::from(place.nFileIndexLow);
    Ok(Stamp {
        id: FileId { device: place.dwVolumeSerialNumber.into(), inode },
        kind: FileKind::of(&metadata),
        size: metadata.len(),
        links: place.nNumberOfLinks.into(),
        modified: nanoseconds(times.LastWriteTime),
        // FAT has no change time.
        changed: nanoseconds(if times.ChangeTime == 0 {
            times.LastWriteTime
        } else {
            times.ChangeTime
        }),
    })
}

/// File times come from a clock that ticks 64 times a second.
const TICK: Duration = Duration::from_millis(17);

pub(crate) fn wait_for_file_clock(_moment: i128) {
    std::thread::sleep(TICK);
}

pub fn make_executable(_program: &Path) {}

pub fn allows_execution(_path: &Path) -> bool {
    true
}

/// Windows does not let anyone remove a loaded library, and tells each client of every change.
pub fn is_on_network(_path: &Path) -> bool {
    false
}

pub(crate) fn revalidate(_path: &Path) {}

/// Windows is not asked. A trial write finds a full disk there.
pub fn free_space(_path: &Path) -> Option<u64> {
    None
}

pub(crate) fn open_options(_follows_link: bool) -> fs_err::OpenOptions {
    fs_err::File::options()
}

pub(crate) fn try_lock(file: &fs_err::File) -> io::Result<bool> {
    match file.file().try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[expect(clippy::disallowed_methods, reason = "no key depends on it")]
pub(crate) fn host_name() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_default()
}

/// Makes a folder. It inherits its parent's access list, which is private in a user's profile.
pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    fs_err::create_dir_all(folder)
}

/// Makes or finds a folder in `shared`. No check is needed: on Windows, each user has a temporary
/// folder of their own.
pub(crate) fn private_folder_in(shared: &Path) -> io::Result<PathBuf> {
    let folder = shared.join("ferrule-user");
    fs_err::metadata(shared).and_then(|_| create_private(&folder)).map(|()| folder)
}

pub fn temporary_file_in(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::NamedTempFile::new_in(folder)
}

pub(crate) fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    fs_err::hard_link(from, to).and_then(|()| fs_err::remove_file(from))
}

pub(crate) fn touch(path: &Path) {
    let file = open_attributes(path, win::FILE_WRITE_ATTRIBUTES, true);
    let _ = file.and_then(|file| file.file().set_modified(SystemTime::now()));
}

pub(crate) fn size_on_disk(metadata: &Metadata) -> u64 {
    metadata.len().next_multiple_of(BLOCK)
}

/// The 8.3 form of a long path's existing part, where the volume keeps one.
#[expect(unsafe_code, reason = "std has no short names")]
pub fn short_path(path: &Path) -> PathBuf {
    if path.as_os_str().len() <= LONGEST_PLAIN_PATH || !path.is_absolute() {
        return dunce::simplified(path).into();
    }
    let shorten = |folder: &Path| {
        let long: Vec<_> =
            folder.canonicalize().ok()?.as_os_str().encode_wide().chain([0]).collect();
        let mut short = vec![0; long.len()];
        // SAFETY: `long` ends in a NUL, and the length is that of `short`.
        let length = unsafe {
            win::GetShortPathNameW(long.as_ptr(), short.as_mut_ptr(), short.len() as u32)
        };
        let short = PathBuf::from(OsString::from_wide(short.get(..length as usize)?));
        (length > 0).then_some(dunce::simplified(&short).join(path.strip_prefix(folder).ok()?))
    };
    path.ancestors().skip(1).find_map(shorten).unwrap_or_else(|| path.into())
}
