//! nvcc's options, and those that it takes from variables.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ferrule_cache::os;
use ferrule_sys::{Env, Error, argv};

use crate::args::flags;
use crate::args::response_files::{self, Expansion};
use crate::discover::compilers;

const LAUNCHERS: &[&str] = &["ccache", "sccache", "distcc"];
pub const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
pub(crate) const LTO_SWITCHES: &[&str] = &["-dlto", "--dlink-time-opt", "-lto", "--lto"];
/// The options that choose the architectures.
pub(super) const ARCHITECTURE: &[&str] =
    &["-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code"];
pub(super) const HOST_COMPILER: &[&str] = &["-ccbin", "--compiler-bindir"];

/// The options that nvcc puts before and after those on its command, with their files expanded.
pub fn options_from_variables(env: &Env, workdir: &Path) -> Result<[Vec<OsString>; 2], Error> {
    let [before, after] = FLAG_VARIABLES.map(|name| {
        let options = argv::of_response_file(env.get(name).unwrap_or_default().as_encoded_bytes());
        response_files::expand(&options, workdir, Expansion::NvccsOwn)
            .map_err(|error| Error::Invalid(format!("{name}: {error}")))
    });
    Ok([before?, after?])
}

/// Whether the flags ask for relocatable device code, which needs a device link.
pub fn is_relocatable(flags: &[OsString]) -> bool {
    let line = flags.join(" ".as_ref()).to_string_lossy().replace('=', " ");
    let words: Vec<_> = line.split(' ').collect();
    let last =
        words.windows(2).rfind(|pair| ["-rdc", "--relocatable-device-code"].contains(&pair[0]));
    last.map_or(
        flags::has_option(flags, &[&["-dc", "--device-c"], LTO_SWITCHES].concat()),
        |pair| pair[1] == "true",
    )
}

/// The flags without `--threads`, which changes nothing that nvcc makes. One with a wrong value stays.
pub(super) fn without_threads(flags: &[OsString]) -> Vec<OsString> {
    let is_count = |text: &OsStr| text.to_str().is_some_and(|it| it.parse::<u16>().is_ok());
    let (mut kept, mut flags) = (Vec::new(), flags.iter().peekable());
    while let Some(flag) = flags.next() {
        let is_threads = match flag == "--threads" || flag == "-t" {
            true => flags.next_if(|it| is_count(it)).is_some(),
            false => ["--threads=", "-t=", "-t"]
                .iter()
                .filter_map(|it| argv::strip(flag, it))
                .any(is_count),
        };
        if !is_threads {
            kept.push(flag.clone());
            kept.extend(flags.next_if(|_| flags::forwards_next(flag)).cloned());
        }
    }
    kept
}

/// The program that a link to nvcc leads to. nvcc seeks its profile beside the name that it is started by, and
/// cannot compile without that.
pub(crate) fn beside_its_profile(program: &Path) -> Option<PathBuf> {
    let has_profile = |it: &Path| it.with_file_name("nvcc.profile").exists();
    (!has_profile(program)).then_some(())?;
    os::canonical(program).ok().filter(|real| has_profile(real))
}

/// The compile flags that the device link must have too.
pub fn for_device_link(flags: &[OsString]) -> Vec<OsString> {
    const TUNING: &[&str] = &["-Xnvlink", "--nvlink-options", "-maxrregcount", "--maxrregcount"];
    const ALONE: &[&str] = &[
        "-G",
        "--device-debug",
        "-lineinfo",
        "--no-compress",
        "-allow-unsupported-compiler",
        "--allow-unsupported-compiler",
    ];
    let with_value = [ARCHITECTURE, HOST_COMPILER, TUNING].concat();
    let (mut kept, mut flags) = (Vec::new(), flags.iter());
    while let Some(flag) = flags.next() {
        if with_value.iter().any(|name| flag == name) {
            kept.extend([flag].into_iter().chain(flags.next()).cloned());
        } else if flags::forwards_next(flag) {
            flags.next();
        } else if flags::is_option(flag, &[&with_value, ALONE, LTO_SWITCHES].concat()) {
            kept.push(flag.clone());
        }
    }
    kept
}

/// Escapes one argument for the host compiler. nvcc splits it at commas, and then a shell reads it.
pub fn for_host(argument: &OsStr) -> [OsString; 2] {
    let mut escaped = Vec::new();
    for &byte in argument.as_encoded_bytes() {
        match byte {
            b',' => escaped.push(b'\\'),
            b'\\' | b'"' | b'\'' => escaped.extend(br"\\\"),
            _ if byte.is_ascii_alphanumeric()
                || !byte.is_ascii()
                || b"-_=+/.:@%".contains(&byte) => {}
            _ => escaped.extend(br"\\"),
        }
        escaped.push(byte);
    }
    ["-Xcompiler".into(), argv::from_bytes(&escaped)]
}

/// Passes each `-iquote` on to the host compiler, which preprocesses. nvcc does not know the flag.
pub(crate) fn with_quote_folders(flags: Vec<OsString>) -> Vec<OsString> {
    let mut translated = Vec::<OsString>::new();
    for flag in flags {
        let is_forwarded = translated.last().is_some_and(|previous| flags::forwards_next(previous));
        if argv::starts_with(&flag, "-iquote") && !is_forwarded {
            translated.extend(for_host(&flag));
        } else {
            translated.push(flag);
        }
    }
    translated
}

/// Makes `CC` nvcc's host compiler, unless the flags name one.
pub fn host_compiler_flags(env: &Env, flags: &[OsString]) -> Result<Vec<OsString>, Error> {
    if flags::has_option(flags, HOST_COMPILER) {
        return Ok(Vec::new());
    }
    let command = compilers::command_in(env, "CC")?.unwrap_or_default();
    let is_launcher =
        |word: &&OsString| LAUNCHERS.iter().any(|launcher| Path::new(word).ends_with(launcher));
    let mut command = command.iter().skip_while(is_launcher);
    let Some(program) = command.next() else { return Ok(Vec::new()) };
    Ok(["-ccbin".into(), program.clone()]
        .into_iter()
        .chain(command.flat_map(|word| for_host(word)))
        .collect())
}

/// The host compiler that nvcc runs with these flags, on Linux.
pub(super) fn host_program(flags: &[OsString], env: &Env) -> Option<PathBuf> {
    let named = flags.iter().enumerate().rev().find_map(|(index, flag)| {
        let rest = HOST_COMPILER.iter().find_map(|name| argv::strip(flag, name))?;
        argv::strip(rest, "=").or(flags.get(index + 1).map(|it| &**it))
    });
    let name = Path::new(named.or(env.get("NVCC_CCBIN")).unwrap_or("gcc".as_ref()));
    let program = if name.is_dir() { name.join("gcc") } else { name.into() };
    compilers::locate(env, program.as_os_str()).filter(|_| cfg!(target_os = "linux"))
}
