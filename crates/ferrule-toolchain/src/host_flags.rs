//! The last of nvcc's steps, the host's compile, as two: to assembly, and from there to the object.
//!
//! Each of the two gets every flag. That is done only for flags that are known to mean the same then.

use std::ffi::OsString;
use std::path::Path;

use crate::{Family, words};

/// These have their value in the next word, unless it is joined to them.
const WITH_VALUE: &[&str] = &["-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include"];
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
    "omit-frame-pointer",
    "exceptions",
    "rtti",
    "permissive",
    "signed-char",
    "unsigned-char",
    "stack-protector",
    "inline",
    "function-sections",
    "data-sections",
    "tree-",
    "semantic-interposition",
    "diagnostics-color",
    "template-",
    "max-errors=",
];

/// `command` is the host's compile, as nvcc lists it: flags, one source, and `-o OBJECT`.
pub(crate) fn can_compile_in_two_steps(command: &[OsString]) -> bool {
    let [_, flags @ .., _, output, _] = command else { return false };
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
            return false;
        }
    }
    output == "-o"
}

/// The same command for `assembly` in place of the source.
pub(crate) fn for_assembly(command: &[OsString], assembly: &Path, family: Family) -> Vec<OsString> {
    let (flags, ending) = command.split_at(command.len() - 3);
    // clang would warn of each flag that only its compiler has a use for.
    let quiet = if family == Family::Gcc { &[][..] } else { &["-Qunused-arguments"] };
    let source = [words::list(quiet), words::list(&["-x", "assembler"]), vec![assembly.into()]];
    [flags, &source.concat(), &ending[1..]].concat()
}
