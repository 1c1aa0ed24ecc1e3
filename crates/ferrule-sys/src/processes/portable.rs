use bstr::ByteSlice;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use crate::processes::status::Usage;

pub fn available_memory() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    Some(system.available_memory()).filter(|bytes| *bytes > 0)
}

/// The arguments and the memory of each process that has `mark` among its arguments.
pub fn naming(mark: &str) -> Vec<(Vec<u8>, Usage)> {
    let system = snapshot(ProcessRefreshKind::nothing().with_memory().with_cmd(UpdateKind::Always));
    let describe = |process: &sysinfo::Process| {
        let arguments = process.cmd().join(" ".as_ref()).into_encoded_bytes();
        let (now, is_stopped) = (process.memory(), process.status() == ProcessStatus::Stop);
        arguments.contains_str(mark).then_some((arguments, Usage { now, peak: now, is_stopped }))
    };
    system.processes().values().filter_map(describe).collect()
}

pub fn kill_tree(root: u32) {
    let system = snapshot(ProcessRefreshKind::nothing());
    let mut pending = Vec::from_iter(system.process(Pid::from_u32(root)));
    while let Some(parent) = pending.pop() {
        // Compare start times, since Windows reuses PIDs and an older process can seem a child.
        pending.extend(system.processes().values().filter(|process| {
            process.parent() == Some(parent.pid()) && process.start_time() >= parent.start_time()
        }));
        parent.kill();
    }
}

fn snapshot(details: ProcessRefreshKind) -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    system
}
