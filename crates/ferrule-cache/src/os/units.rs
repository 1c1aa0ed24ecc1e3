//! Units of time and of disk space.

/// One second, in the nanoseconds that file times are kept in.
pub(super) const SECOND: i128 = 1_000_000_000;
/// The usual size of a disk block: the least that a file or a folder takes.
pub(crate) const BLOCK: u64 = 4096;
