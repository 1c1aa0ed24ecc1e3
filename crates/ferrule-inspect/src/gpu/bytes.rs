//! Bounded reads of binary data, for both formats of GPU code.

use std::io::Read;

use object::ReadRef;

/// A little-endian number of `size` bytes.
pub(super) fn number<'a>(data: impl ReadRef<'a>, start: u64, size: u64) -> Option<u64> {
    let bytes = data.read_bytes_at(start, size).ok()?;
    Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

pub(super) fn first_bytes(source: impl Read, count: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(count).read_to_end(&mut bytes).ok().map(|_| bytes)
}
