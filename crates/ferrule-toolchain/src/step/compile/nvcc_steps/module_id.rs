//! Chooses the id after which nvcc names a source's anonymous namespace and its private device symbols.
//!
//! nvcc's own id is known only once a front end has run. For a source that has only templates it comes from the
//! clock, so no two runs of a stage would agree.

use std::io;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_sys::streaming_io;

use crate::family::nvcc::plan::{Chain, ID_FILE, has, value};

/// Writes the id for all front ends, once the `host` has its input. Two sources get one id only if they have the
/// same name and the same preprocessed code.
pub(super) fn write(host: &Chain) -> io::Result<()> {
    let path_after =
        |flag| value(&host.front_end, flag).map(Path::new).ok_or(io::ErrorKind::InvalidInput);
    let source = path_after("--orig_src_path_name")?;
    // Relocatable code has a global symbol with the id, which even equal sources must not share.
    let name = if has(&host.front_end, "--device-c") {
        Some(source.as_os_str())
    } else {
        source.file_name()
    };
    let mut hasher = blake3::Hasher::new();
    hasher.update(name.unwrap_or_default().as_encoded_bytes());
    streaming_io::copy_lines(
        host.input().ok_or(io::ErrorKind::InvalidInput)?,
        &mut hasher,
        |text| {
            let is_code = |line: &&[u8]| !line.starts_with(b"#") && !line.trim_ascii().is_empty();
            bstr::concat(text.lines_with_terminator().filter(is_code))
        },
    )?;
    fs_err::write(path_after(ID_FILE)?, format!("_{:.16}", hasher.finalize().to_hex()))
}
