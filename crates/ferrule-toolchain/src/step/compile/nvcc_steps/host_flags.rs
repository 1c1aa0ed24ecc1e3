//! Splits nvcc's last step, the host compile, in two: source to assembly, and assembly to object.
//!
//! Both halves get every flag, so the split is made only if each flag is known to be safe in both.

use std::ffi::OsString;
use std::path::Path;

use ferrule_sys::argv;

use crate::args::settings::WITH_VALUE;
use crate::family::interface::driver::Driver;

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

/// The host compile `command`, with `assembly` in place of its source.
pub(crate) fn for_assembly(
    command: &[OsString],
    assembly: &Path,
    compiler: &dyn Driver,
) -> Vec<OsString> {
    let (flags, ending) = command.split_at(command.len() - 3);
    let source = [
        argv::list(compiler.flags_for_one_step()),
        argv::list(&["-x", "assembler"]),
        vec![assembly.into()],
    ];
    [flags, &source.concat(), &ending[1..]].concat()
}
