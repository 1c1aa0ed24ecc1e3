//! Turns a command of nvcc's into one with which clangd can read the source.

use std::ffi::OsString;
use std::path::Path;

use ferrule_sys::argv;

use crate::args::flags;
use crate::discover::cuda::Toolkit;

/// Headers that clang includes in every CUDA source, and that a toolkit may lack. CUDA 13 has no
/// texture references, and cuRAND is a separate package. Empty files stand in for them.
pub const OPTIONAL_HEADERS: [&str; 2] = ["texture_fetch_functions.h", "curand_mtgp32_kernel.h"];
/// nvcc's options that bear on the meaning of a source, each with clang's spelling.
const SPELLINGS: [(&str, &str); 12] = [
    ("--define-macro", "-D"),
    ("--undefine-macro", "-U"),
    ("--include-path", "-I"),
    ("--system-include", "-isystem"),
    ("--pre-include", "-include"),
    ("--std", "-std="),
    ("-std", "-std="),
    ("-isystem", "-isystem"),
    ("-include", "-include"),
    ("-D", "-D"),
    ("-U", "-U"),
    ("-I", "-I"),
];

/// `stand_ins` is the folder with the [`OPTIONAL_HEADERS`].
pub(crate) fn command(
    flags: &[OsString],
    source: &Path,
    toolkit: &Toolkit,
    stand_ins: &Path,
) -> Vec<OsString> {
    let mut command = argv::list(&[
        "clang++",
        "-xcuda",
        "--cuda-host-only",
        "-nocudalib",
        "--no-cuda-version-check",
        "-Wno-unknown-cuda-version",
    ]);
    command.push(argv::joined("--cuda-path=", &toolkit.home));
    let mut flags = flags.iter();
    while let Some(flag) = flags.next() {
        let known =
            SPELLINGS.iter().find_map(|(name, clangs)| Some((argv::strip(flag, name)?, clangs)));
        if let Some((joined, clangs)) = known {
            let value = match joined.is_empty() {
                true => flags.next().map(|it| &**it),
                false => Some(argv::strip(joined, "=").unwrap_or(joined)),
            };
            command.extend(value.map(|it| argv::joined(clangs, it)));
        } else if flags::forwards_next(flag) {
            flags.next();
        }
    }
    // nvcc searches these without being told.
    let folders = [toolkit.include.clone(), toolkit.include.join("cccl")];
    command.extend(folders.iter().map(|it| argv::joined("-isystem", it)));
    command.extend([argv::joined("-idirafter", stand_ins), "-c".into(), source.into()]);
    command
}
