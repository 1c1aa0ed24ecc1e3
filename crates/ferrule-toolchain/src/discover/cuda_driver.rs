//! Finds NVIDIA's driver library without `ldconfig`, which is often not on the path.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::{Env, Error, argv};

pub const LIBRARY: &str = "libcuda.so.1";
const VARIABLE: &str = "TRITON_LIBCUDA_PATH";
/// Where WSL, NixOS, containers and the distributions keep the driver. The dynamic loader may not
/// know the first three.
const USUAL_FOLDERS: &[&str] = &[
    "usr/lib/wsl/lib",
    "run/opengl-driver/lib",
    "usr/local/nvidia/lib64",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib64",
    "usr/lib",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DriverLibrary {
    pub folder: PathBuf,
    /// Whether the dynamic loader searches `folder`. If not, a library that needs the driver must
    /// have the folder on its run path.
    pub is_known_to_loader: bool,
}

pub fn find(env: &Env) -> Option<DriverLibrary> {
    find_first_in(&[], env)
}

/// Looks in `folders` before the usual places.
pub fn find_first_in(folders: &[PathBuf], env: &Env) -> Option<DriverLibrary> {
    find_under(Path::new("/"), folders, env)
}

/// The folder of the toolkit's stub driver library, if `lib` has one.
pub fn stubs_in(lib: &Path) -> Option<PathBuf> {
    Some(lib.join("stubs")).filter(|folder| folder.join("libcuda.so").exists())
}

/// The folder of conda's stub driver library, which is a separate package and suits any toolkit.
pub fn stubs_in_conda(env: &Env, python_prefix: &Path) -> Option<PathBuf> {
    let prefixes = env.path("CONDA_PREFIX").into_iter().chain([python_prefix.into()]);
    let mut targets = prefixes
        .flat_map(|prefix| crate::discover::folders::newest_first(&prefix.join("targets"), ""));
    targets.find_map(|target| stubs_in(&target.join("lib")))
}

/// The folders of Triton's `libcuda_dirs`.
pub fn folders(env: &Env) -> Result<Vec<PathBuf>, Error> {
    let found = env.path(VARIABLE).or_else(|| Some(find(env)?.folder));
    found.map(|folder| vec![folder]).ok_or_else(|| {
        Error::setup(
            format!("NVIDIA's driver library, {LIBRARY}, was not found"),
            "install the driver, start the container with `--gpus all`, or set TRITON_LIBCUDA_PATH to its folder",
        )
    })
}

fn find_under(root: &Path, named: &[PathBuf], env: &Env) -> Option<DriverLibrary> {
    // The loader's cache is binary, but holds each path as a C string.
    let cache = fs_err::read(root.join("etc/ld.so.cache")).unwrap_or_default();
    let cached = cache.split_str("\0").filter(|text| text.starts_with(b"/")).filter_map(|text| {
        Some(root.join(argv::path(text[1..].strip_suffix(LIBRARY.as_bytes())?)))
    });
    let known: Vec<_> = env.library_path().into_iter().chain(cached).collect();
    let driver = |folder: PathBuf| DriverLibrary {
        is_known_to_loader: known.contains(&folder),
        folder: folder.components().collect(),
    };
    let named = named.iter().cloned().map(driver).filter(|it| !it.is_stub());
    let usual = USUAL_FOLDERS.iter().map(|folder| root.join(folder));
    let others =
        env.path(VARIABLE).into_iter().chain(known.iter().cloned()).chain(usual).map(driver);
    named.chain(others).find(|it| is_native(&it.folder.join(LIBRARY)))
}

/// Whether `library` is 64-bit. The driver also installs a 32-bit library of the same name.
fn is_native(library: &Path) -> bool {
    ferrule_sys::starts_with_magic(library, b"\x7fELF\x02")
}

impl DriverLibrary {
    /// Whether this is a toolkit's stub, which is only for linking and must never be on a run path.
    pub fn is_stub(&self) -> bool {
        let real = self.folder.join(LIBRARY).canonicalize().unwrap_or_default();
        real.iter().any(|part| part == "stubs")
    }
}

/// Whether `flag` links the driver.
pub fn is_named_by(flag: &OsString) -> bool {
    flag == "-lcuda" || argv::starts_with(flag, "-l:libcuda.so")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_is_found_where_each_system_keeps_it() {
        let root = tempfile::tempdir().unwrap();
        let put = |name: &str, text: &[u8]| {
            ferrule_cache::write_atomically(&root.path().join(name), text).unwrap()
        };
        let find = || {
            let driver = find_under(root.path(), &[], &Env::of(&[]))?;
            Some((
                driver.folder.strip_prefix(root.path()).ok()?.to_str()?.to_string(),
                driver.is_known_to_loader,
            ))
        };
        assert_eq!(find(), None);
        for folder in ["run/opengl-driver/lib", "usr/lib/wsl/lib"] {
            put(&format!("{folder}/{LIBRARY}"), b"\x7fELF\x02");
            assert_eq!(find(), Some((folder.into(), false)));
        }
        put("lib32/libcuda.so.1", b"\x7fELF\x01");
        put("odd/libcuda.so.1", b"\x7fELF\x02");
        put(
            "etc/ld.so.cache",
            b"glibc\x01\0/gone/libcuda.so.1\0/lib32/libcuda.so.1\0/odd/libcuda.so.1\0",
        );
        assert_eq!(find(), Some(("odd".into(), true)));
    }
}
