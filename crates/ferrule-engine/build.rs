//! Derives the version of the cuts from their own source, so that nobody has to remember to raise it.

use std::io;
use std::path::Path;

/// The code that decides what a C++ or CUDA source is compiled from, and how its object is completed.
const SOURCES: &[&str] = &[
    "../ferrule-cxx/src",
    "../ferrule-prelude/src",
    "../ferrule-toolchain/src/args/host_flags.rs",
    "../ferrule-toolchain/src/args/settings.rs",
    "../ferrule-toolchain/src/family/nvcc/plan.rs",
    "../ferrule-toolchain/src/step/compile",
    "src/fastpath",
    "src/framework",
];

fn main() -> io::Result<()> {
    let mut hasher = blake3::Hasher::new();
    for path in SOURCES {
        println!("cargo::rerun-if-changed={path}");
        add(Path::new(path), &mut hasher)?;
    }
    println!("cargo::rustc-env=FERRULE_CUT_VERSION={}", &hasher.finalize().to_hex()[..16]);
    Ok(())
}

fn add(path: &Path, hasher: &mut blake3::Hasher) -> io::Result<()> {
    if path.is_dir() {
        let entries = fs_err::read_dir(path)?.map(|it| Ok(it?.path()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        entries.iter().try_for_each(|it| add(it, hasher))?;
    } else if path.extension().is_some_and(|it| it == "rs") {
        // A checkout on Windows may have other line ends.
        hasher.update(fs_err::read_to_string(path)?.replace('\r', "").as_bytes());
    }
    Ok(())
}
