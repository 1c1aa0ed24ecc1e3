//! Link-time optimisation of device code, whose nvcc flags differ between the compile and the link.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_sys::argv;

use crate::args::flags;
use crate::discover::folders::newest_first;
use crate::family::nvcc::options::{self, LTO_SWITCHES};

const GENCODE: &[&str] = &["-gencode", "--generate-code"];
const LIBRARY: &str = "libnvvm.so";

/// Rewrites a compile's flags for LTO. nvcc refuses `-dlto` together with `-gencode`, and wants
/// `code=lto_80` in place of `code=sm_80`.
pub fn for_compile(mut flags: Vec<OsString>) -> Vec<OsString> {
    if !flags::has_option(&flags, LTO_SWITCHES) || !flags::has_option(&flags, GENCODE) {
        return flags;
    }
    flags.retain(|flag| !LTO_SWITCHES.iter().any(|switch| flag == switch));
    let mut flags = respelt(flags, GENCODE, "sm_", "lto_");
    // Keep the `-rdc=true` that the removed `-dlto` implied.
    flags.extend((!options::is_relocatable(&flags)).then(|| "-rdc=true".into()));
    flags
}

/// Rewrites a device link's flags, so that it makes `sm_80` code from what was compiled as
/// `lto_80`.
pub fn for_link(flags: Vec<OsString>) -> Vec<OsString> {
    let mut real = respelt(flags.clone(), options::ARCHITECTURE, "lto_", "sm_");
    if real != flags && !flags::has_option(&real, LTO_SWITCHES) {
        real.push(LTO_SWITCHES[0].into());
    }
    real
}

/// Replaces `old` by `new` in the values of the options `names`.
fn respelt(mut flags: Vec<OsString>, names: &[&str], old: &str, new: &str) -> Vec<OsString> {
    let mut is_value = false;
    for flag in &mut flags {
        let is_name = names.iter().any(|name| flag == name);
        if is_value || flags::is_option(flag, names) {
            *flag = flag.to_string_lossy().replace(old, new).into();
        }
        is_value = is_name;
    }
    flags
}

/// The library with which nvlink optimises.
pub(crate) enum Optimiser {
    /// The library is where nvcc tells nvlink to look.
    InPlace(PathBuf),
    /// The library has only a versioned name, and is among the others, as in NVIDIA's wheels.
    Elsewhere(PathBuf),
}

impl Optimiser {
    /// The library for the command `nvlink`. `None` if the command needs none, or none is found.
    pub fn of(nvlink: &[OsString]) -> Option<Self> {
        let home = nvlink.iter().rev().find_map(|word| argv::strip(word, "-nvvmpath="));
        let home = home.filter(|_| flags::has_option(nvlink, LTO_SWITCHES))?;
        let expected = Self::place_under(home.as_ref());
        if expected.exists() {
            return Some(Self::InPlace(expected));
        }
        let mut found =
            flags::library_folders(nvlink).into_iter().flat_map(|it| newest_first(&it, LIBRARY));
        found.next().map(Self::Elsewhere)
    }

    pub fn place_under(home: &Path) -> PathBuf {
        home.join("lib64").join(LIBRARY)
    }
}
