//! Requests from Triton, which gives one source, and one list of flags for both the compile and the
//! link.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_sys::argv;
use ferrule_toolchain::{Features, Language};

use crate::request::conventions::Conventions;
use crate::request::host::Host;
use crate::request::spec::{Product, Source, Spec};

/// Link flags that take a value, which may be the next argument.
const FOR_LINK: &[&str] = &["-l", "-L", "-Xlinker", "-framework"];
const FOR_LINK_ALONE: &[&str] =
    &["-Wl,", "-fuse-ld=", "-shared", "-static", "-rdynamic", "-nostdlib"];
const FOR_COMPILE: &[&str] =
    &["-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-x", "-std="];

const CONVENTIONS: Conventions = Conventions {
    name: "ferrule.triton",
    default_flags: Some(default_flags),
    has_own_compilers: true,
    names_driver_folder: true,
    // Triton has no list of dependencies, so the general hint serves.
    hint_for_missing: |_| None,
    ..Conventions::PLAIN
};

pub struct TritonCall {
    pub name: String,
    pub source: Source,
    pub library_dirs: Vec<PathBuf>,
    pub include_dirs: Vec<PathBuf>,
    pub libraries: Vec<OsString>,
    pub flags: Vec<OsString>,
    /// What follows the name in the library's file name.
    pub suffix: String,
    pub is_module: bool,
}

impl TritonCall {
    pub fn into_spec(self) -> Spec {
        let mut spec = Spec {
            name: self.name,
            sources: vec![self.source],
            product: if self.is_module { Product::Module } else { Product::Library },
            include_dirs: self.include_dirs,
            conventions: &CONVENTIONS,
            suffix: Some(self.suffix),
            ..Spec::default()
        };
        spec.ldflags.extend(self.libraries.iter().map(library_flag));
        spec.ldflags.extend(self.library_dirs.iter().map(|folder| argv::joined("-L", folder)));
        sort_flags(self.flags, &mut spec);
        spec
    }
}

/// The `-l` flag for a library. Names such as `libx.so.1`, `libx.a` and `x.lib` mean exactly that
/// file.
fn library_flag(name: &OsString) -> OsString {
    argv::joined(if is_library_file(name) { "-l:" } else { "-l" }, name)
}

fn is_library_file(name: &OsString) -> bool {
    let name = name.to_string_lossy();
    let unversioned =
        name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    unversioned.ends_with(".so") || name.ends_with(".a") || name.ends_with(".lib")
}

/// Gives each flag to the compile, to the link, or to both.
fn sort_flags(flags: Vec<OsString>, spec: &mut Spec) {
    let mut flags = flags.into_iter();
    while let Some(flag) = flags.next() {
        if flag == "/link" {
            return spec.ldflags.extend(flags);
        }
        let is_among = |names: &[&str]| names.iter().any(|name| argv::starts_with(&flag, name));
        let takes_next = FOR_LINK.iter().chain(FOR_COMPILE).any(|name| flag == *name);
        let is_file = !argv::starts_with(&flag, "-") && Path::new(&flag).extension().is_some();
        let unit: Vec<_> =
            [flag.clone()].into_iter().chain(takes_next.then(|| flags.next()).flatten()).collect();
        if is_file && Language::of(flag.as_ref()).is_ok() && !argv::starts_with(&flag, "/FI") {
            spec.sources.push(Source::File(flag.into()));
        } else if is_among(FOR_LINK)
            || is_among(FOR_LINK_ALONE)
            || is_file && (is_library_file(&flag) || flag.to_string_lossy().ends_with(".o"))
        {
            spec.ldflags.extend(unit);
        } else if is_among(FOR_COMPILE)
            || argv::starts_with(&flag, "/")
            || argv::starts_with(&flag, "-W")
        {
            spec.cflags.extend(unit);
        } else {
            // Other flags, such as `-fopenmp` and `-flto`, go to both steps.
            spec.cflags.extend(unit.clone());
            spec.ldflags.extend(unit);
        }
    }
}

fn default_flags(language: Language, features: Features) -> Vec<OsString> {
    // Triton leaves Microsoft's runtime at the compiler's default.
    argv::list(match (language == Language::C, features.has_msvc_flags) {
        (true, false) => &["-std=gnu11", "-O3", "-Wno-psabi"],
        (true, true) => &["-std=gnu11", "-O3", "/wd4819"],
        (false, false) => &["-O3", "-Wno-psabi"],
        (false, true) => &["-O3", "/wd4819", "/EHsc"],
    })
}

/// The folder with Triton's own copy of `cuda.h`.
pub(crate) fn bundled_cuda_headers(host: &Host) -> Option<PathBuf> {
    let places = ["backends/nvidia/include", "third_party/cuda/include"];
    let mut folders =
        host.package("triton").into_iter().flat_map(|root| places.map(|it| root.join(it)));
    folders.find(|folder| folder.join("cuda.h").exists())
}
