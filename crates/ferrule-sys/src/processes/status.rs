//! What the system reports of a process.

use bstr::ByteSlice;
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub now: u64,
    pub peak: u64,
    /// Whether the process is suspended, as by Ctrl-Z.
    pub is_stopped: bool,
}

/// The number on the line that starts with `label`.
pub fn figure(text: &[u8], label: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label.as_bytes()))?;
    rest.to_str().ok()?.split_whitespace().next()?.parse().ok()
}
