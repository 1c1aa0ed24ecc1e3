//! The flags of gcc that shape only its code or its messages. A compile with no others may be run in
//! several steps, or behind a prelude.

use std::ffi::OsString;

use ferrule_sys::argv;

use crate::args::settings::WITH_VALUE;

const ALONE: &[&str] = &[
    "-c",
    "-w",
    "-pedantic",
    "-pedantic-errors",
    "-pthread",
    "-pipe",
    "-g",
    "-g0",
    "-g1",
    "-g2",
    "-ggdb",
];
/// Flags that start with `-f` or `-fno-`, and that shape only the code or the messages.
const FEATURES: &[&str] = &[
    "PIC",
    "pic",
    "PIE",
    "pie",
    "plt",
    "gnu-unique",
    "canonical-system-headers",
    "file-prefix-map=",
    "debug-prefix-map=",
    "macro-prefix-map=",
    "visibility",
    "openmp",
    "strict-",
    "wrapv",
    "fast-math",
    "finite-math-only",
    "math-errno",
    "trapping-math",
    "fp-contract=",
    "unroll-",
    "align-",
    "omit-frame-pointer",
    "exceptions",
    "rtti",
    "permissive",
    "signed-char",
    "unsigned-char",
    "stack-protector",
    "stack-clash-protection",
    "cf-protection",
    "asynchronous-unwind-tables",
    "message-length=",
    "inline",
    "function-sections",
    "data-sections",
    "tree-",
    "semantic-interposition",
    "diagnostics-color",
    "template-",
    "max-errors=",
];

/// The first word that keeps `command` from being split, if any. `command` is the host compile as
/// nvcc lists it: flags, one source, and `-o OBJECT`.
pub(crate) fn unknown_flag(command: &[OsString]) -> Option<String> {
    let [_, flags @ .., _, output, _] = command else { return Some(argv::quote(command)) };
    let mut flags = flags.iter().map(|flag| flag.to_string_lossy());
    while let Some(flag) = flags.next() {
        let starts = |names: &[&str]| names.iter().any(|name| flag.starts_with(name));
        let feature = flag.strip_prefix("-fno-").or(flag.strip_prefix("-f"));
        let is_known = match &*flag {
            "-x" => flags.next().is_some_and(|language| language == "c++"),
            name if WITH_VALUE.contains(&name) => flags.next().is_some(),
            name if ALONE.contains(&name) => true,
            _ if starts(&["-Wa,", "-Wp,", "-Wl,", "-mllvm", "-masm", "-include-"]) => false,
            _ if starts(WITH_VALUE) || starts(&["-O", "-W", "-m", "-std="]) => true,
            _ => feature.is_some_and(|it| FEATURES.iter().any(|known| it.starts_with(known))),
        };
        if !is_known {
            return Some(flag.into());
        }
    }
    (output != "-o").then(|| output.to_string_lossy().into())
}
