//! Tells whether a tool failed for lack of disk space.
//!
//! Tools word that in many ways, and some only trip over a file that was cut short. They also remove
//! their temporary files as they fail, so some space is free again by then.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use bstr::ByteSlice;
use ferrule_cache::os;

use crate::diagnostic::Diagnostic;

/// About what nvcc's temporary files take for a source with torch's headers.
const NEEDED_SPACE: u64 = 256 << 20;
/// Only a write shows a quota.
const TRIAL_WRITE: usize = 4 << 20;

/// `output` is that of a tool which failed, and which wrote to `scratch`.
pub(crate) fn has_caused(output: &[u8], scratch: &Path) -> bool {
    // The words matter for a file on another disk. Indented lines quote the user's source.
    let says_so = |line: &[u8]| {
        !line.starts_with(b" ")
            && ["No space left on", "quota exceeded"].iter().any(|it| line.contains_str(it))
    };
    let is_mistake = || Diagnostic::first_in(output).is_some_and(|it| it.is_in_source(scratch));
    output.lines().any(says_so) || !is_mistake() && is_nearly_full(scratch)
}

fn is_nearly_full(folder: &Path) -> bool {
    let write = || -> io::Result<()> {
        let mut file = tempfile::tempfile_in(folder)?;
        file.write_all(&vec![1; TRIAL_WRITE]).and_then(|()| file.sync_data())
    };
    let is_for_space = |error: io::Error| {
        matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
    };
    os::free_space(folder).is_some_and(|it| it < NEEDED_SPACE) || write().is_err_and(is_for_space)
}
