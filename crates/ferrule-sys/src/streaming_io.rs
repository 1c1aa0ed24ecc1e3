//! Reads and edits large files without leaving their memory in the user's process. Preprocessed
//! CUDA takes tens of megabytes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

const PIECE: u64 = 64 << 10;
/// A capacity that glibc returns to the system when it is freed. glibc keeps a thread's freed
/// blocks of up to 32 MiB. Unused capacity costs nothing.
const NEVER_KEPT: usize = 33 << 20;

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_all(fs_err::File::open(path)?)
}

pub fn read_all(mut source: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(NEVER_KEPT);
    source.read_to_end(&mut text).map(|_| text)
}

/// Copies a file to `sink`, passing batches of whole lines through `change`. A binary file is
/// copied unchanged, since `change` would corrupt it.
pub fn copy_lines(
    path: &Path,
    sink: &mut impl Write,
    change: impl Fn(&[u8]) -> Vec<u8>,
) -> io::Result<()> {
    let (mut source, mut piece) = (BufReader::new(fs_err::File::open(path)?), Vec::new());
    if source.fill_buf()?.contains(&0) {
        return io::copy(&mut source, sink).map(drop);
    }
    while source.by_ref().take(PIECE).read_to_end(&mut piece)? > 0 {
        source.read_until(b'\n', &mut piece)?;
        sink.write_all(&change(&piece))?;
        piece.clear();
    }
    Ok(())
}

pub fn change_lines(path: &Path, change: impl Fn(&[u8]) -> Vec<u8>) -> io::Result<()> {
    let changed = path.with_added_extension("changed");
    copy_lines(path, &mut fs_err::File::create(&changed)?, change)?;
    fs_err::rename(changed, path)
}
