use bstr::ByteSlice;
use rustix::process::{Pid, Signal, kill_process};

use crate::processes::status::{Usage, figure};

/// Always `None`: on Linux the only source is /proc/meminfo, which the caller has tried.
pub fn available_memory() -> Option<u64> {
    None
}

/// The arguments and the memory of each process that has `mark` among its arguments.
pub fn naming(mark: &str) -> Vec<(Vec<u8>, Usage)> {
    let describe = |id: u32| {
        let arguments = read(id, "cmdline").filter(|arguments| arguments.contains_str(mark))?;
        let status = read(id, "status")?;
        let (now, peak) = figure(&status, "VmRSS:").zip(figure(&status, "VmHWM:"))?;
        let is_stopped = status.contains_str("State:\tT");
        Some((arguments, Usage { now: now << 10, peak: peak << 10, is_stopped }))
    };
    all().filter_map(describe).collect()
}

/// Kills a process and its descendants. Each is stopped before its children are listed, so that it
/// cannot start another.
pub fn kill_tree(root: u32) {
    let Some(id) = Pid::from_raw(root as i32) else { return };
    let _ = kill_process(id, Signal::STOP);
    all().filter(|id| parent(*id) == Some(root)).for_each(kill_tree);
    let _ = kill_process(id, Signal::KILL);
}

fn parent(id: u32) -> Option<u32> {
    let stat = read(id, "stat")?;
    // The process's name, in parentheses, may hold any character. The state and the parent follow
    // it.
    let (_, after_name) = stat.rsplit_once_str(")")?;
    after_name.fields_with(char::is_whitespace).nth(1)?.to_str().ok()?.parse().ok()
}

fn all() -> impl Iterator<Item = u32> {
    let entries = fs_err::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn read(id: u32, file: &str) -> Option<Vec<u8>> {
    fs_err::read(format!("/proc/{id}/{file}")).ok()
}

pub fn kill_children() {
    all().filter(|id| parent(*id) == Some(std::process::id())).for_each(kill_tree);
}

/// Whether this process ignores `signal`, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    let mask = || {
        let status = read(std::process::id(), "status")?;
        let digits = status.lines().find_map(|line| line.strip_prefix(b"SigIgn:"))?;
        u64::from_str_radix(digits.trim_ascii().to_str().ok()?, 16).ok()
    };
    mask().is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
