use std::fs::{DirBuilder, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::OpenOptionsExt;
use rustix::fs::{AtFlags, CWD, FlockOperation, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::stamp::{FileId, FileKind, SECOND, Stamp};

pub use fs_err::os::unix::fs::symlink as link_folder;

pub const NULL_DEVICE: &str = "/dev/null";

pub(crate) fn stamp(path: &Path, follows_link: bool) -> io::Result<Stamp> {
    let metadata =
        if follows_link { fs_err::metadata(path) } else { fs_err::symlink_metadata(path) };
    Ok(from_metadata(&metadata?))
}

pub(crate) fn stamp_of_open(file: &fs_err::File) -> io::Result<Stamp> {
    Ok(from_metadata(&file.metadata()?))
}

/// Gives a function that stamps files in one folder by name. The folder is opened once, so the
/// kernel does not resolve its path again for each file.
#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(crate) fn stamps_in(path: &Path) -> impl Fn(&str) -> Option<Stamp> {
    let folder =
        rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, rustix::fs::Mode::empty());
    move |name| {
        // Fall back to the full path: a folder may be searchable without being readable.
        let Ok(folder) = &folder else { return stamp(&path.join(name), true).ok() };
        let found = rustix::fs::statat(folder, name, AtFlags::empty()).ok()?;
        Some(Stamp {
            id: FileId { device: found.st_dev as u64, inode: found.st_ino as u64 },
            kind: match rustix::fs::FileType::from_raw_mode(found.st_mode) {
                rustix::fs::FileType::RegularFile => FileKind::Regular,
                rustix::fs::FileType::Directory => FileKind::Folder,
                _ => FileKind::Other,
            },
            size: found.st_size as u64,
            modified: found.st_mtime as i128 * SECOND + found.st_mtime_nsec as i128,
            changed: found.st_ctime as i128 * SECOND + found.st_ctime_nsec as i128,
            links: found.st_nlink as u64,
        })
    }
}

fn from_metadata(metadata: &Metadata) -> Stamp {
    let nanoseconds = |whole: i64, part: i64| i128::from(whole) * SECOND + i128::from(part);
    Stamp {
        id: FileId { device: metadata.dev(), inode: metadata.ino() },
        kind: FileKind::of(metadata),
        size: metadata.size(),
        modified: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
        changed: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        links: metadata.nlink(),
    }
}

/// The earliest time that a write could get now. Linux's file times lag by a tick.
fn file_clock() -> i128 {
    #[cfg(target_os = "linux")]
    let clock = rustix::time::ClockId::RealtimeCoarse;
    #[cfg(not(target_os = "linux"))]
    let clock = rustix::time::ClockId::Realtime;
    let time = rustix::time::clock_gettime(clock);
    i128::from(time.tv_sec) * SECOND + i128::from(time.tv_nsec)
}

/// Returns once a write would get a later time than `moment`.
pub(crate) fn wait_for_file_clock(moment: i128) {
    for _ in 0..100 {
        if file_clock() > moment {
            break;
        }
        std::thread::sleep(std::time::Duration::from_micros(250));
    }
}

pub fn make_executable(program: &Path) {
    if let Ok(mode) = program.metadata().map(|found| found.mode())
        && mode & 0o100 == 0
    {
        let _ =
            fs_err::set_permissions(program, Permissions::from_mode(mode | (mode & 0o444) >> 2));
    }
}

/// Whether programs at `path` may run: `false` on a file system that is mounted `noexec`.
pub fn allows_execution(path: &Path) -> bool {
    #[cfg(target_os = "linux")]
    if let Ok(mount) = rustix::fs::statvfs(path) {
        return !mount.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC);
    }
    let _ = path;
    true
}

/// Whether other machines may share the file system at `path`. FUSE counts, since it does not say.
pub fn is_on_network(path: &Path) -> bool {
    #[cfg(target_os = "linux")]
    {
        // NFS, SMB 1 and 2, CIFS, Ceph, Lustre, GPFS, BeeGFS, PanFS, WekaFS, AFS, 9P and FUSE
        const KINDS: [u32; 13] = [
            0x6969,
            0x517B,
            0xFE53_4D42,
            0xFF53_4D42,
            0x00C3_6400,
            0x0BD0_0BD0,
            0x4750_4653,
            0x1983_0326,
            0xAAD7_AAEA,
            0x1803_1977,
            0x5346_414F,
            0x0102_1997,
            0x6573_5546,
        ];
        if let Ok(found) = rustix::fs::statfs(path) {
            return KINDS.contains(&(found.f_type as u32));
        }
    }
    let _ = path;
    false
}

/// Makes a network file system ask its server about `path`. It may otherwise give a stamp that is a
/// minute old, or miss a new file in a folder.
pub(crate) fn revalidate(path: &Path) {
    // NFS asks on every `open`, and FUSE only on a forced `statx`.
    let _ = open_options(true).read(true).open(path);
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::statx(CWD, path, AtFlags::STATX_FORCE_SYNC, rustix::fs::StatxFlags::ALL);
}

/// The bytes that this user may still write to the file system at `path`, apart from any quota.
pub fn free_space(path: &Path) -> Option<u64> {
    let found = rustix::fs::statvfs(path).ok().filter(|it| it.f_blocks > 0)?;
    let lacks_inodes = found.f_files > 0 && found.f_favail < 64;
    Some(if lacks_inodes { 0 } else { found.f_bavail.saturating_mul(found.f_frsize) })
}

/// Options for opening a file that do not block if it turns out to be a pipe.
pub(crate) fn open_options(follows_link: bool) -> fs_err::OpenOptions {
    let flags = if follows_link { OFlags::NONBLOCK } else { OFlags::NONBLOCK | OFlags::NOFOLLOW };
    let mut options = fs_err::File::options();
    options.custom_flags(flags.bits() as i32);
    options
}

/// Tries to take a POSIX record lock. Unlike `flock`, such a lock does not pass to a forked child.
pub(crate) fn try_lock(file: &fs_err::File) -> io::Result<bool> {
    match rustix::fs::fcntl_lock(file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(true),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Makes or finds this user's private folder inside `shared`, which everyone may write.
pub(crate) fn private_folder_in(shared: &Path) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = shared.join(format!("ferrule-{user}"));
    let _ = DirBuilder::new().mode(0o700).create(&folder);
    let found = fs_err::symlink_metadata(&folder)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("`{}` is not private", folder.display())));
    }
    rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK)?;
    Ok(folder)
}

/// Makes a temporary file whose permissions follow the umask, like those of any other file.
pub fn temporary_file_in(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Renames a file, and fails if `to` exists.
pub(crate) fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    Ok(rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)?)
}

pub(crate) fn touch(path: &Path) {
    // Ask for "now", not a given time: anyone who can write the file may do that, not only its
    // owner.
    let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::empty());
}

pub(crate) fn size_on_disk(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
}

/// Gives `path` unchanged. Only Windows has programs that cannot open long paths.
pub fn short_path(path: &Path) -> PathBuf {
    path.into()
}
