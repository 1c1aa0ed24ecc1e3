//! Finding programs, and telling binaries from scripts.

use std::io::Read;
use std::path::{Path, PathBuf};

/// How ELF, Windows and Mach-O programs start.
const BINARY_MAGIC: &[&[u8]] = &[b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];

/// The first executable file of that name in `folders`.
pub fn find_program(folders: &[PathBuf], name: &Path) -> Option<PathBuf> {
    folders.iter().find_map(|folder| program_at(folder.join(name)))
}

/// The file that would run if `path` were started.
#[cfg(unix)]
fn program_at(path: PathBuf) -> Option<PathBuf> {
    use std::os::unix::fs::MetadataExt;

    let is_program = |found: std::fs::Metadata| found.is_file() && found.mode() & 0o111 != 0;
    path.metadata().is_ok_and(is_program).then_some(path)
}

#[cfg(windows)]
fn program_at(path: PathBuf) -> Option<PathBuf> {
    let suffixes = ["exe", "bat", "cmd"];
    let has_suffix = path
        .extension()
        .is_some_and(|found| suffixes.iter().any(|it| found.eq_ignore_ascii_case(it)));
    let suffixed = suffixes.map(|suffix| path.with_added_extension(suffix));
    has_suffix.then_some(path).into_iter().chain(suffixed).find(|path| path.is_file())
}

pub fn starts_with_magic(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    fs_err::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == magic
}

pub fn is_elf(path: &Path) -> bool {
    starts_with_magic(path, b"\x7fELF")
}

pub fn is_binary(path: &Path) -> bool {
    BINARY_MAGIC.iter().any(|magic| starts_with_magic(path, magic))
}
