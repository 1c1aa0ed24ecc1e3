//! What a command's flags mean for caching.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Doubt, KeyBuilder, Location, Recorder};

use crate::words;

/// These make the compiler read files that it does not report.
const UNTRACKABLE: &[&str] = &[
    "-fprofile-use",
    "-fprofile-instr-use",
    "-fprofile-sample-use",
    "-fauto-profile",
    "-fbranch-probabilities",
    "-fmodule",
    "-fprebuilt-module-path",
    "-include-pch",
    "/Yu",
    "/USEPROFILE",
];
const DEBUGGING: &[&str] =
    &["-g", "-G", "--debug", "--device-debug", "-lineinfo", "--generate-line-info"];
/// These put paths into the output for tools that need the real ones.
const KEEP_PATHS: &[&str] =
    &["-fsanitize", "-fprofile", "--coverage", "-ftest-coverage", "-frecord"];
const FORCE_INCLUDE: &[&str] = &["-include", "-imacros", "--include", "--pre-include"];
const SEPARATORS: &[u8] = b",= \"'";

/// Whether the next word is meant for another tool.
pub(crate) fn forwards_next(word: &OsStr) -> bool {
    let is_long_form =
        words::starts_with(word, "--") && word.as_encoded_bytes().ends_with(b"-options");
    let is_short_form = words::starts_with(word, "-X") && !word.as_encoded_bytes().contains(&b'=');
    is_long_form || is_short_form
}

/// Every flag and value, including those packed into lists such as `-Wl,a,b`. Macros are left out.
fn pieces<'a>(flags: impl IntoIterator<Item = &'a OsString>) -> impl Iterator<Item = &'a [u8]> {
    let flags = flags
        .into_iter()
        .map(|flag| flag.as_encoded_bytes())
        .filter(|flag| !flag.starts_with(b"-D"));
    flags.flat_map(|flag| {
        // Microsoft's options have a colon, as in `/DEF:file`.
        let value = ["=", ":"].map(|sign| flag.split_once_str(sign).map(|(_, value)| value));
        let value = value.into_iter().flatten();
        // A path in a list may have spaces.
        let items =
            flag.split_str(",").map(|item| item.split_once_str("=").map_or(item, |it| it.1));
        flag.split(|byte| SEPARATORS.contains(byte)).chain([flag]).chain(value).chain(items)
    })
}

fn starts_with_any(piece: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| piece.starts_with(prefix.as_bytes()))
}

pub(crate) fn keeps_paths(flags: &[OsString], for_debugging: bool) -> bool {
    let debugs = |piece| {
        starts_with_any(piece, DEBUGGING) && !starts_with_any(piece, &["-g0", "-gen", "-gcc"])
    };
    pieces(flags).any(|piece| starts_with_any(piece, KEEP_PATHS) || for_debugging && debugs(piece))
}

pub(crate) fn saves_temps(flag: &OsString) -> bool {
    starts_with_any(flag.as_encoded_bytes(), &["-save-temps", "--save-temps"])
}

/// Whether the compile, past its preprocessor, reads or writes more than its source and its object.
pub(crate) fn needs_this_machine(flags: &[OsString]) -> bool {
    let others =
        ["-B", "-fplugin", "-fpass-plugin", "-load", "-specs", "--specs", "-gsplit", "-fno-ident"];
    pieces(flags).any(|piece| {
        piece == b"native"
            || [UNTRACKABLE, KEEP_PATHS, &others].iter().any(|it| starts_with_any(piece, it))
    })
}

/// With `-march=native` and its kin, the processor is an input.
pub(crate) fn key_processor<'a>(
    key: KeyBuilder,
    flags: impl IntoIterator<Item = &'a OsString>,
) -> KeyBuilder {
    if !pieces(flags).any(|piece| piece == b"native") {
        return key;
    }
    let description = fs_err::read("/proc/cpuinfo").unwrap_or_default();
    let lasting = [
        "vendor_id",
        "cpu family",
        "model",
        "cache size",
        "flags",
        "Features",
        "CPU ",
        "isa",
        "uarch",
    ];
    let first_processor = description.lines().take_while(|line| !line.is_empty());
    first_processor
        .filter(|line| starts_with_any(line, &lasting))
        .fold(key, |key, line| key.bytes("processor", line))
}

/// Records any file that a flag names: plugins, specs, version scripts, ignore lists and the like.
pub(crate) fn record_named_files<'a>(
    recorder: &mut Recorder,
    flags: impl IntoIterator<Item = &'a OsString>,
) -> Result<(), Doubt> {
    for piece in pieces(flags) {
        if starts_with_any(piece, UNTRACKABLE) {
            return Err(Doubt::new(format!(
                "`{}` reads files that cannot be tracked",
                piece.as_bstr()
            )));
        }
        let location = Location::literal(words::path(piece.strip_prefix(b"@").unwrap_or(piece)));
        if !piece.starts_with(b"-") && recorder.roots.path(&location).is_file() {
            recorder.content(location)?;
        }
    }
    Ok(())
}

/// What `-B` flags put before the names of the toolchain's parts.
pub(crate) fn tool_prefixes<'a>(flags: impl IntoIterator<Item = &'a OsString>) -> Vec<&'a OsStr> {
    let mut flags = flags.into_iter();
    let mut prefixes = Vec::new();
    while let Some(flag) = flags.next() {
        match words::strip(flag, "-B") {
            Some(prefix) if prefix.is_empty() => prefixes.extend(flags.next().map(|it| &**it)),
            prefix => prefixes.extend(prefix),
        }
    }
    prefixes
}

/// The folders that a flag such as `-I` names, in order.
pub(crate) fn folders_after(flags: &[OsString], name: &str) -> Vec<PathBuf> {
    let previous = std::iter::once(OsStr::new("")).chain(flags.iter().map(OsString::as_os_str));
    let folders = previous.zip(flags).filter_map(|(previous, flag)| match previous == name {
        true => Some(flag.as_os_str()),
        false => words::strip(flag, name).filter(|folder| !folder.is_empty()),
    });
    folders.map(PathBuf::from).collect()
}

/// Parts the flags into the headers that they force into each source, and the rest.
pub(crate) fn split_forced_includes(flags: &[OsString]) -> (Vec<&Path>, Vec<OsString>) {
    let (mut headers, mut rest) = (Vec::new(), Vec::new());
    let mut flags = flags.iter();
    while let Some(flag) = flags.next() {
        if forwards_next(flag) {
            rest.extend([flag].into_iter().chain(flags.next()).cloned());
        } else if let Some(name) = words::strip(flag, "/FI").or(words::strip(flag, "-FI")) {
            headers.extend(if name.is_empty() {
                flags.next().map(Path::new)
            } else {
                Some(name.as_ref())
            });
        } else if FORCE_INCLUDE.iter().any(|forcing| flag == forcing) {
            headers.extend(flags.next().map(Path::new));
        } else {
            rest.push(flag.clone());
        }
    }
    (headers, rest)
}

/// The headers that options may force in by any spelling, as in `-Wp,-include,a.h` or `--include=a.h`.
pub(crate) fn forced_includes_within(flags: &[OsString]) -> Vec<PathBuf> {
    let pieces = flags
        .iter()
        .flat_map(|flag| flag.as_encoded_bytes().split(|byte| SEPARATORS.contains(byte)));
    let (mut headers, mut is_expected) = (Vec::new(), false);
    for piece in pieces.filter(|piece| !piece.is_empty() && !piece.starts_with(b"-X")) {
        if piece.starts_with(b"-") {
            let rest = FORCE_INCLUDE.iter().find_map(|name| piece.strip_prefix(name.as_bytes()));
            is_expected = rest == Some(b"");
            headers.extend(rest.filter(|rest| !is_expected && !rest.starts_with(b"-")));
        } else if is_expected {
            headers.push(piece);
        }
    }
    headers.into_iter().map(|name| words::path(name.strip_suffix(b"\\").unwrap_or(name))).collect()
}

/// Whether anything may come before a source's first line, or change its language.
pub(crate) fn precedes_source<'a>(flags: impl IntoIterator<Item = &'a OsString>) -> bool {
    pieces(flags).any(|piece| starts_with_any(piece, FORCE_INCLUDE) || piece.starts_with(b"-x"))
}

/// Drops the caller's requests for a dependency file, which would displace the full one.
pub(crate) fn without_dependency_flags(flags: Vec<OsString>) -> Vec<OsString> {
    let mut kept = Vec::new();
    let mut flags = flags.into_iter();
    while let Some(flag) = flags.next() {
        match flag.to_str().unwrap_or_default() {
            "-MF" | "-MT" | "-MQ" => drop(flags.next()),
            "-MD" | "-MMD" | "-MP" | "--write-dependencies" | "--write-user-dependencies" => {}
            "--generate-dependencies-with-compile" => {}
            "--generate-nonsystem-dependencies-with-compile" => {}
            text if starts_with_any(
                text.as_bytes(),
                &["-MF", "-MT", "-MQ", "-Wp,-MD,", "-Wp,-MMD,"],
            ) => {}
            _ if forwards_next(&flag) => kept.extend([flag].into_iter().chain(flags.next())),
            _ => kept.push(flag),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_debugging_flags_keep_paths() {
        for flag in ["-g", "-ggdb3", "-lineinfo", "-Xcompiler=-O2,-g", "-fsanitize=address"] {
            assert!(keeps_paths(&words::list(&[flag]), true), "{flag}");
        }
        assert!(!keeps_paths(
            &words::list(&["-g0", "-gencode=arch=compute_90,code=sm_90", "-DX=-g"]),
            true
        ));
    }

    #[test]
    fn the_processor_is_keyed_only_when_native() {
        let key = |flag| {
            key_processor(ferrule_cache::Key::builder("test"), &words::list(&[flag])).finish()
        };
        assert_eq!(key("-O2"), key("-march=x86-64"));
        assert_ne!(key("-O2"), key("-march=native"));
    }
}
