//! The operating system that code runs on.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Platform {
    #[cfg_attr(not(any(windows, target_os = "macos")), default)]
    Linux,
    #[cfg_attr(target_os = "macos", default)]
    MacOs,
    #[cfg_attr(windows, default)]
    Windows,
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Linux => "Linux",
            Self::MacOs => "macOS",
            Self::Windows => "Windows",
        })
    }
}

/// Tells this machine from others: its host name, and outside Linux its processor's model too.
pub fn machine_name() -> String {
    #[cfg(target_os = "linux")]
    return rustix::system::uname().nodename().to_string_lossy().into();
    #[cfg(not(target_os = "linux"))]
    {
        let mut system = sysinfo::System::new();
        system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
        let model = system.cpus().first().map_or("", sysinfo::Cpu::brand);
        format!("{} {model}", sysinfo::System::host_name().unwrap_or_default())
    }
}
