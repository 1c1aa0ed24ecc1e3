//! What a command's flags mean for caching.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{KeyBuilder, Location, Recorder, Uncacheable};
use ferrule_sys::argv;

/// Flags that make the compiler read files that it does not report.
pub(crate) const UNTRACKABLE: &[&str] = &[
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
/// Flags that put paths into the output, for tools that need the real paths.
const KEEP_PATHS: &[&str] =
    &["-fsanitize", "-fprofile", "--coverage", "-ftest-coverage", "-frecord"];
/// Flags that ask a compiler to keep its intermediate files.
pub(crate) const KEEP_FILES: [&str; 4] = ["--keep", "-keep", "-save-temps", "--save-temps"];
const FORCE_INCLUDE: &[&str] = &["-include", "-imacros", "--include", "--pre-include"];
const SEPARATORS: &[u8] = b",= \"'";

/// Whether the next word is meant for another tool.
pub(crate) fn forwards_next(word: &OsStr) -> bool {
    let is_long_form =
        argv::starts_with(word, "--") && word.as_encoded_bytes().ends_with(b"-options");
    let is_short_form = argv::starts_with(word, "-X") && !word.as_encoded_bytes().contains(&b'=');
    is_long_form || is_short_form
}

/// Each flag, with the one before it. The first comes with an empty word.
pub(crate) fn with_previous(flags: &[OsString]) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    let flags = flags.iter().map(OsString::as_os_str);
    std::iter::once(OsStr::new("")).chain(flags.clone()).zip(flags)
}

/// Every flag and value, including those packed into lists such as `-Wl,a,b`. Macros are left out.
pub(crate) fn pieces<'a>(
    flags: impl IntoIterator<Item = &'a OsString>,
) -> impl Iterator<Item = &'a [u8]> {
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

pub(crate) fn says_native<'a>(flags: impl IntoIterator<Item = &'a OsString>) -> bool {
    pieces(flags).any(|piece| piece == b"native")
}

/// Whether the last `-O` flag turns optimisation on.
pub(crate) fn optimises(flags: &[OsString]) -> bool {
    flags.iter().rfind(|flag| argv::starts_with(flag, "-O")).is_some_and(|flag| flag != "-O0")
}

/// Whether the compile must run locally, because after preprocessing it uses more than its source
/// and its object.
pub(crate) fn needs_this_machine(flags: &[OsString]) -> bool {
    let others =
        ["-B", "-fplugin", "-fpass-plugin", "-load", "-specs", "--specs", "-gsplit", "-fno-ident"];
    pieces(flags).any(|piece| {
        piece == b"native"
            || [UNTRACKABLE, KEEP_PATHS, &others].iter().any(|it| starts_with_any(piece, it))
    })
}

/// Adds the CPU's model and features to `key` if a flag such as `-march=native` depends on them.
pub(crate) fn key_processor<'a>(
    key: KeyBuilder,
    flags: impl IntoIterator<Item = &'a OsString>,
) -> KeyBuilder {
    if !says_native(flags) {
        return key;
    }
    let Ok(description) = fs_err::read("/proc/cpuinfo") else {
        // Without a list of features, the result is only good for this machine.
        return key.text("processor", ferrule_sys::machine_name());
    };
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
) -> Result<(), Uncacheable> {
    for piece in pieces(flags) {
        if starts_with_any(piece, UNTRACKABLE) {
            return Err(Uncacheable::new(format!(
                "`{}` reads files that cannot be tracked",
                piece.as_bstr()
            )));
        }
        let location = Location::literal(argv::path(piece.strip_prefix(b"@").unwrap_or(piece)));
        if !piece.starts_with(b"-") && recorder.roots.path(&location).is_file() {
            recorder.content(location)?;
        }
    }
    Ok(())
}

/// The prefixes that `-B` flags give, under which the driver looks for its programs and files.
pub(crate) fn tool_prefixes<'a>(flags: impl IntoIterator<Item = &'a OsString>) -> Vec<&'a OsStr> {
    let mut flags = flags.into_iter();
    let mut prefixes = Vec::new();
    while let Some(flag) = flags.next() {
        match argv::strip(flag, "-B") {
            Some(prefix) if prefix.is_empty() => prefixes.extend(flags.next().map(|it| &**it)),
            prefix => prefixes.extend(prefix),
        }
    }
    prefixes
}

/// The folders that a flag such as `-I` names, in order.
pub(crate) fn folders_after(flags: &[OsString], name: &str) -> Vec<PathBuf> {
    let folders = with_previous(flags).filter_map(|(previous, flag)| match previous == name {
        true => Some(flag),
        false => argv::strip(flag, name).filter(|folder| !folder.is_empty()),
    });
    folders.map(PathBuf::from).collect()
}

/// The folders in which `#embed` seeks its files.
pub(crate) fn embed_folders(flags: &[OsString]) -> Vec<PathBuf> {
    let words = Vec::from_iter(flags.iter().flat_map(|flag| {
        let flag = flag.as_encoded_bytes();
        flag.splitn_str(if flag.starts_with(b"-Wp,") { usize::MAX } else { 1 }, ",")
    }));
    let folder = |(index, word): (usize, &&[u8])| {
        let rest = word.strip_prefix(b"--embed-dir")?;
        let next = || words[index + 1..].iter().copied().find(|it| !it.starts_with(b"-X"));
        Some(argv::path(rest.split_once_str("=").map(|it| it.1).or_else(next)?))
    };
    words.iter().enumerate().filter_map(folder).collect()
}

/// Splits the flags into the headers that they force into each source, and the remaining flags.
pub(crate) fn split_forced_includes(flags: &[OsString]) -> (Vec<&Path>, Vec<OsString>) {
    let (mut headers, mut rest) = (Vec::new(), Vec::new());
    let mut flags = flags.iter();
    while let Some(flag) = flags.next() {
        if forwards_next(flag) {
            rest.extend([flag].into_iter().chain(flags.next()).cloned());
        } else if let Some(name) = argv::strip(flag, "/FI").or(argv::strip(flag, "-FI")) {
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

/// The forced includes in any spelling, such as `-Wp,-include,a.h` or `--include=a.h`. The list may
/// have false positives.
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
    headers.into_iter().map(|name| argv::path(name.strip_suffix(b"\\").unwrap_or(name))).collect()
}

/// Whether a flag may put text before a source's first line, or change its language.
pub(crate) fn precedes_source<'a>(flags: impl IntoIterator<Item = &'a OsString>) -> bool {
    pieces(flags).any(|piece| starts_with_any(piece, FORCE_INCLUDE) || piece.starts_with(b"-x"))
}

/// Drops the caller's flags for a dependency file, which would override Ferrule's complete one.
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

/// The folders that `-L` flags name, in order.
pub fn library_folders(flags: &[OsString]) -> Vec<PathBuf> {
    let folders = with_previous(flags).filter_map(|(previous, flag)| {
        if previous == "-L" || previous == "--library-path" {
            return Some(flag);
        }
        argv::strip(flag, "-L")
            .or(argv::strip(flag, "--library-path="))
            .filter(|folder| !folder.is_empty())
    });
    folders.map(PathBuf::from).collect()
}

/// Whether `flags` set one of the compiler's own options, as opposed to passing it on to another
/// tool.
pub fn has_option(flags: &[OsString], names: &[&str]) -> bool {
    with_previous(flags).any(|(previous, flag)| is_option(flag, names) && !forwards_next(previous))
}

/// Whether `flag` is one of `names`, alone or with a value after `=`.
pub(crate) fn is_option(flag: &OsStr, names: &[&str]) -> bool {
    let name = flag.as_encoded_bytes().split_str("=").next().unwrap_or_default();
    names.iter().any(|known| name == known.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_debugging_flags_keep_paths() {
        for flag in ["-g", "-ggdb3", "-lineinfo", "-Xcompiler=-O2,-g", "-fsanitize=address"] {
            assert!(keeps_paths(&argv::list(&[flag]), true), "{flag}");
        }
        assert!(!keeps_paths(
            &argv::list(&["-g0", "-gencode=arch=compute_90,code=sm_90", "-DX=-g"]),
            true
        ));
    }

    #[test]
    fn the_processor_is_keyed_only_when_native() {
        let key = |flag| {
            key_processor(ferrule_cache::Key::builder("test"), &argv::list(&[flag])).finish()
        };
        assert_eq!(key("-O2"), key("-march=x86-64"));
        assert_ne!(key("-O2"), key("-march=native"));
    }
}
