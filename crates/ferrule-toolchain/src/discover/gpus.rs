//! The visible GPUs, from NVML. Asking CUDA itself would make it unusable in forked children.

use std::path::PathBuf;

use ferrule_sys::Env;
use nvml_wrapper::Nvml;

use crate::discover::cuda_driver;
use crate::version::Capability;

pub fn visible(env: &Env) -> Vec<Capability> {
    let load = |library: &PathBuf| Nvml::builder().lib_path(library.as_os_str()).init().ok();
    let Some(nvml) = libraries(env).iter().find_map(load) else {
        return Vec::new();
    };
    let describe = |index| {
        let device = nvml.device_by_index(index).ok()?;
        let capability = device.cuda_compute_capability().ok()?;
        Some((
            device.uuid().unwrap_or_default(),
            (capability.major as u32, capability.minor as u32),
        ))
    };
    let installed: Vec<_> = (0..nvml.device_count().unwrap_or(0)).filter_map(describe).collect();
    select(&installed, env)
}

/// Where NVML may be. Python takes `PATH` out of the search for DLLs, so each place is named.
fn libraries(env: &Env) -> Vec<PathBuf> {
    if !cfg!(windows) {
        let name = "libnvidia-ml.so.1";
        return [name.into()]
            .into_iter()
            .chain(cuda_driver::find(env).map(|it| it.folder.join(name)))
            .collect();
    }
    let system = env.path("SystemRoot").map(|root| root.join("System32"));
    let older = ["ProgramW6432", "ProgramFiles"].into_iter().filter_map(|name| env.path(name));
    let folders = system.into_iter().chain(older.map(|it| it.join(r"NVIDIA Corporation\NVSMI")));
    folders
        .chain(env.programs())
        .map(|folder| folder.join("nvml.dll"))
        .filter(|it| it.is_file())
        .collect()
}

/// Applies `CUDA_VISIBLE_DEVICES`. If an entry could mean any GPU, all GPUs are selected.
fn select(installed: &[(String, Capability)], env: &Env) -> Vec<Capability> {
    let all = || installed.iter().map(|&(_, capability)| capability).collect();
    let Some(list) = env.raw("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy()) else {
        return all();
    };
    // By default CUDA numbers GPUs by their speed, and NVML by their place on the bus.
    let is_numbered_alike = env.get("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
    let mut selected = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let gpu = match entry.parse::<usize>() {
            Ok(index) if index < installed.len() && !is_numbered_alike => return all(),
            Ok(index) => installed.get(index),
            Err(_) if entry.starts_with("MIG-") => return all(),
            Err(_) => installed
                .iter()
                .find(|(uuid, _)| entry.starts_with("GPU-") && uuid.starts_with(entry)),
        };
        // CUDA stops at the first entry that names no GPU.
        let Some(&(_, capability)) = gpu else { break };
        selected.push(capability);
    }
    selected
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_gpus_do_not_count() {
        let installed = [("GPU-aa".to_string(), (8, 0)), ("GPU-bb".to_string(), (9, 0))];
        let select = |list: &str, order: &str| {
            select(
                &installed,
                &Env::of(&[
                    ("CUDA_VISIBLE_DEVICES", list.as_ref()),
                    ("CUDA_DEVICE_ORDER", order.as_ref()),
                ]),
            )
        };
        assert_eq!(select("", ""), []);
        assert_eq!(select("-1,0", ""), []);
        assert_eq!(select("GPU-b", ""), [(9, 0)]);
        assert_eq!(select("1", "PCI_BUS_ID"), [(9, 0)]);
        assert_eq!(select("1", ""), [(8, 0), (9, 0)]);
    }
}
