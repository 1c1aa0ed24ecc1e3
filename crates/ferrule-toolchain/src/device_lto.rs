//! Link-time optimisation of device code. nvcc wants it spelt one way to compile and another to link.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::cuda::newest_first;
use crate::{link, nvcc, words};

pub(crate) const SWITCHES: &[&str] = &["-dlto", "--dlink-time-opt", "-lto", "--lto"];
const GENCODE: &[&str] = &["-gencode", "--generate-code"];
const ARCH: &[&str] = &["-arch", "--gpu-architecture", "-code", "--gpu-code"];
const LIBRARY: &str = "libnvvm.so";

/// nvcc refuses `-dlto` beside `-gencode`, and wants `code=lto_80` for `code=sm_80` instead.
pub fn for_compile(mut flags: Vec<OsString>) -> Vec<OsString> {
    if !nvcc::has_option(&flags, SWITCHES) || !nvcc::has_option(&flags, GENCODE) {
        return flags;
    }
    flags.retain(|flag| !SWITCHES.iter().any(|switch| flag == switch));
    let mut flags = respelt(flags, GENCODE, "sm_", "lto_");
    // `-dlto` implies it.
    flags.extend((!nvcc::is_relocatable(&flags)).then(|| "-rdc=true".into()));
    flags
}

/// The link makes machine code of what was compiled as `lto_80`.
pub fn for_link(flags: Vec<OsString>) -> Vec<OsString> {
    let mut real = respelt(flags.clone(), &[GENCODE, ARCH].concat(), "lto_", "sm_");
    if real != flags && !nvcc::has_option(&real, SWITCHES) {
        real.push(SWITCHES[0].into());
    }
    real
}

/// With `old` replaced in the values of the options `names`.
fn respelt(mut flags: Vec<OsString>, names: &[&str], old: &str, new: &str) -> Vec<OsString> {
    let mut is_value = false;
    for flag in &mut flags {
        let is_name = names.iter().any(|name| flag == name);
        if is_value || nvcc::has_option(std::slice::from_ref(flag), names) {
            *flag = flag.to_string_lossy().replace(old, new).into();
        }
        is_value = is_name;
    }
    flags
}

/// The library with which nvlink optimises.
pub(crate) enum Optimiser {
    /// Where nvcc tells nvlink that it is.
    InPlace(PathBuf),
    /// NVIDIA's wheels have it only under a versioned name, among their other libraries.
    Elsewhere(PathBuf),
}

impl Optimiser {
    /// `None` if this command of nvlink's needs none, or there is none.
    pub fn of(nvlink: &[OsString]) -> Option<Self> {
        let home = nvlink.iter().rev().find_map(|word| words::strip(word, "-nvvmpath="));
        let home = home.filter(|_| nvcc::has_option(nvlink, SWITCHES))?;
        let expected = Self::place_under(home.as_ref());
        if expected.exists() {
            return Some(Self::InPlace(expected));
        }
        let mut found =
            link::library_folders(nvlink).into_iter().flat_map(|it| newest_first(&it, LIBRARY));
        found.next().map(Self::Elsewhere)
    }

    pub fn place_under(home: &Path) -> PathBuf {
        home.join("lib64").join(LIBRARY)
    }
}
