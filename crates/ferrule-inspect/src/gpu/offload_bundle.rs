//! clang's offload bundles, which hold code for AMD's GPUs.

use std::collections::BTreeSet;

use flate2::bufread::ZlibDecoder;
use memchr::memmem;
use ruzstd::decoding::StreamingDecoder;

use super::bytes::{first_bytes, number};

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
const ZLIB: u64 = 0;
const ZSTD: u64 = 1;
/// How much of a bundle is decompressed. It starts with its list of targets, about 60 bytes for
/// each.
const LARGEST_LIST: u64 = 16 << 10;

pub fn in_bundles(data: &[u8]) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for start in memmem::find_iter(data, MAGIC) {
        found.extend(targets(&data[start..]).unwrap_or_default());
    }
    for start in memmem::find_iter(data, COMPRESSED_MAGIC) {
        found.extend(unpack(&data[start..]).and_then(|it| targets(&it)).unwrap_or_default());
    }
    if found.is_empty() && data.starts_with(COMPRESSED_MAGIC) {
        found.insert("AMD (compressed)".into());
    }
    found
}

fn targets(bundle: &[u8]) -> Option<Vec<String>> {
    let list = bundle.strip_prefix(MAGIC)?;
    let (mut entry, mut targets) = (8, Vec::new());
    for _ in 0..number(list, 0, 8)? {
        let length = number(list, entry + 16, 8)?;
        // Such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`.
        let target = list.get(usize::try_from(entry + 24).ok()?..)?.get(..length as usize)?;
        let target = str::from_utf8(target).ok()?;
        targets.extend(target.find("gfx").map(|start| target[start..].to_string()));
        entry += 24 + length;
    }
    Some(targets)
}

/// Decompresses the start of a compressed bundle.
fn unpack(bundle: &[u8]) -> Option<Vec<u8>> {
    let header_size = match number(bundle, 4, 2)? {
        1 => 20,
        2 => 24,
        3 => 32,
        _ => return None,
    };
    let packed = bundle.get(header_size..)?;
    match number(bundle, 6, 2)? {
        ZLIB => first_bytes(ZlibDecoder::new(packed), LARGEST_LIST),
        ZSTD => first_bytes(StreamingDecoder::new(packed).ok()?, LARGEST_LIST),
        _ => None,
    }
}
