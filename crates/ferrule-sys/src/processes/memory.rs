//! How much memory is available for tools, and how much the running ones use.

use std::path::Path;

use bstr::ByteSlice;

use crate::processes;
use crate::processes::status::{Usage, figure};

/// The files that hold a cgroup's memory limits and usage, and the `memory.stat` labels of its
/// reclaimable memory.
struct Controller {
    limits: &'static [&'static str],
    usage: &'static str,
    reclaimable: [&'static str; 2],
}

const VERSION_1: Controller = Controller {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    reclaimable: ["total_inactive_file ", "total_active_file "],
};
const VERSION_2: Controller = Controller {
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    reclaimable: ["inactive_file ", "active_file "],
};

/// The bytes that new processes can take, on this machine and within every cgroup above them.
pub fn available() -> Option<u64> {
    available_under(Path::new("/")).or_else(processes::available_memory)
}

/// Gives the memory that this process has freed back to the system. glibc would keep it for each thread.
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "it only touches memory that is free")]
    unsafe {
        libc::malloc_trim(0);
    }
}

fn available_under(root: &Path) -> Option<u64> {
    let machine = figure(&read(&root.join("proc/meminfo")), "MemAvailable:").map(|kib| kib << 10);
    let memberships = read(&root.join("proc/self/cgroup"));
    let in_cgroups = memberships.lines().filter_map(|line| {
        let mut fields = line.to_str().ok()?.splitn(3, ':').skip(1);
        let (names, group) = fields.next().zip(fields.next())?;
        let (mount, controller) = match names {
            "" => ("sys/fs/cgroup", &VERSION_2),
            _ if names.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", &VERSION_1)
            }
            _ => return None,
        };
        // Check each ancestor too. That includes the top of the mount, where a container sees its
        // own group.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| controller.room(&root.join(mount).join(group))).min()
    });
    in_cgroups.chain(machine).min()
}

impl Controller {
    fn room(&self, group: &Path) -> Option<u64> {
        let number = |file: &str| figure(&read(&group.join(file)), "");
        let limit = self.limits.iter().filter_map(|file| number(file)).min()?;
        let statistics = read(&group.join("memory.stat"));
        let cached = self.reclaimable.iter().filter_map(|label| figure(&statistics, label)).sum();
        Some(limit.saturating_sub(number(self.usage)?.saturating_sub(cached)))
    }
}

fn read(path: &Path) -> Vec<u8> {
    fs_err::read(path).unwrap_or_default()
}

/// A snapshot of the running tools, each identified by the scratch folder in its arguments. This
/// also finds the tools that a launcher starts, and works across PID namespaces.
#[derive(Default)]
pub struct ProcessScan(Vec<(Vec<u8>, Usage)>);

impl ProcessScan {
    pub fn take() -> Self {
        Self(processes::naming("step-"))
    }

    /// The usage of a step's tools together. If each has a job of its own, the peak is the largest one's.
    pub fn usage(&self, scratch: &Path, are_separate_jobs: bool) -> Usage {
        let scratch = scratch.as_os_str().as_encoded_bytes();
        let tools = self.0.iter().filter(|(arguments, _)| arguments.contains_str(scratch));
        tools.fold(Usage::default(), |total, (_, usage)| Usage {
            now: total.now + usage.now,
            peak: if are_separate_jobs {
                total.peak.max(usage.peak)
            } else {
                total.peak + usage.peak
            },
            is_stopped: total.is_stopped || usage.is_stopped,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in
            [("proc/meminfo", "MemFree: 1 kB\nMemAvailable:  8 kB\n")].iter().chain(files)
        {
            let file = root.path().join(name);
            fs_err::create_dir_all(file.parent().unwrap()).unwrap();
            fs_err::write(file, text).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn the_tightest_limit_counts_and_file_cache_is_free() {
        assert_eq!(available_with(&[]), Some(8192));
        let nested = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/step/memory.current", "100\n"),
            ("sys/fs/cgroup/job/memory.max", "1000\n"),
            ("sys/fs/cgroup/job/memory.current", "900\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n"),
        ];
        assert_eq!(available_with(&nested), Some(400));
        let container = [
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "600\n"),
            ("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 150\n"),
        ];
        assert_eq!(available_with(&container), Some(50));
    }
}
