//! Tells compilers apart by how they behave, since `cc` can be anything.

use std::ffi::OsString;
use std::fmt;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::cuda::{Version, parse_version};
use crate::{Error, Runner, words};

const MARK: &str = "ferrule_kind";
const MACROS: [&str; 11] = [
    "__TINYC__",
    "__clang_major__",
    "__clang_minor__",
    "__clang_patchlevel__",
    "__apple_build_version__",
    "__GNUC__",
    "__GNUC_MINOR__",
    "__GNUC_PATCHLEVEL__",
    "_MSC_VER",
    "_WIN32",
    "__APPLE__",
];

/// Stored by position: only add at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    /// Taken to have gcc's flags. Its results are not cached.
    #[default]
    Other,
    Gcc,
    Clang,
    AppleClang,
    Zig,
    TinyCc,
    Msvc,
    ClangCl,
    Nvcc,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Platform {
    #[cfg_attr(not(any(windows, target_os = "macos")), default)]
    Linux,
    #[cfg_attr(target_os = "macos", default)]
    MacOs,
    #[cfg_attr(windows, default)]
    Windows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind {
    pub family: Family,
    /// For zig, that of its clang.
    pub version: Version,
    pub patch: u32,
    /// What it makes code for.
    pub platform: Platform,
    pub has_msvc_abi: bool,
}

impl Kind {
    /// `None` if the compiler does not work, which may pass.
    pub(crate) fn of_host(runner: &Runner, command: &[OsString]) -> Result<Option<Self>, Error> {
        let source = runner.scratch.join("kind.c");
        fs_err::write(&source, format!("{MARK} {}\n", MACROS.join(" ")))?;
        let source = [source.strip_prefix(runner.workdir).unwrap_or(&source).into()];
        let preprocess =
            |flag| runner.run(&[command, &words::list(&[flag, "-w", "-E"]), &source].concat());
        let output = preprocess("-v")?.output;
        let Some(mut kind) = Self::parse(&output) else { return Ok(None) };
        if kind.family == Family::Clang && runner.zig_cache().exists() {
            kind.family = Family::Zig;
        } else if kind.family == Family::Clang
            && kind.has_msvc_abi
            && preprocess("-nologo")?.status.success()
        {
            kind.family = Family::ClangCl;
        }
        Ok(Some(kind))
    }

    pub(crate) fn of_nvcc(runner: &Runner, command: &[OsString]) -> Result<Option<Self>, Error> {
        let output = runner.run(&[command, &["--version".into()]].concat())?.output;
        let release = output.split_once_str("release ").and_then(|(_, it)| it.split_once_str(","));
        let version = release.and_then(|(version, _)| parse_version(version.to_str().ok()?));
        Ok(version.map(|version| Self { family: Family::Nvcc, version, ..Self::default() }))
    }

    fn parse(output: &[u8]) -> Option<Self> {
        let line =
            output.lines().find_map(|line| line.trim_ascii().strip_prefix(MARK.as_bytes()))?;
        let values: Vec<Option<u32>> =
            line.to_str().ok()?.split_whitespace().map(|word| word.parse().ok()).collect();
        let [
            tcc,
            clang,
            clang_minor,
            clang_patch,
            apple,
            gcc,
            gcc_minor,
            gcc_patch,
            msvc,
            windows,
            mac,
        ] = values.try_into().ok()?;
        let (family, version) = match (tcc, clang.zip(clang_minor), gcc.zip(gcc_minor), msvc) {
            (Some(number), ..) => (Family::TinyCc, (number / 100, number % 100)),
            (_, Some(version), ..) if apple.is_some() => (Family::AppleClang, version),
            (_, Some(version), ..) => (Family::Clang, version),
            // Other compilers define gcc's macros too.
            (_, _, Some(version), _) if output.contains_str("gcc version ") => {
                (Family::Gcc, version)
            }
            (.., Some(number)) => (Family::Msvc, (number / 100, number % 100)),
            _ => (Family::Other, (0, 0)),
        };
        let platform = match (windows, mac) {
            (Some(_), _) => Platform::Windows,
            (_, Some(_)) => Platform::MacOs,
            _ => Platform::Linux,
        };
        Some(Self {
            family,
            version,
            patch: clang_patch.or(gcc_patch).unwrap_or(0),
            platform,
            has_msvc_abi: msvc.is_some(),
        })
    }

    pub fn has_msvc_flags(&self) -> bool {
        matches!(self.family, Family::Msvc | Family::ClangCl)
    }

    /// Whether it has `-ffile-prefix-map`.
    pub(crate) fn maps_paths(&self) -> bool {
        match self.family {
            Family::Gcc => self.version.0 >= 8,
            Family::Clang | Family::Zig => self.version.0 >= 10,
            Family::AppleClang => self.version.0 >= 12,
            _ => false,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.family {
            Family::Other => return formatter.write_str("an unknown compiler"),
            Family::Gcc if self.platform == Platform::Windows => "mingw gcc ",
            Family::Gcc => "gcc ",
            Family::Clang => "clang ",
            Family::AppleClang => "Apple clang ",
            Family::Zig => "zig with clang ",
            Family::TinyCc => "TinyCC 0.",
            Family::Msvc => "MSVC ",
            Family::ClangCl => "clang-cl ",
            Family::Nvcc => "nvcc ",
        };
        write!(formatter, "{name}{}.{}", self.version.0, self.version.1)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Linux => "Linux",
            Self::MacOs => "macOS",
            Self::Windows => "Windows",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those that cannot run here.
    #[test]
    fn compilers_are_known_by_their_macros() {
        let name =
            |values: &str| Kind::parse(format!("x\r\n{MARK} {values}\r\n").as_bytes()).unwrap();
        let apple = name("a 16 0 0 16000026 4 2 1 b c 1");
        assert_eq!(
            (apple.to_string().as_str(), apple.platform),
            ("Apple clang 16.0", Platform::MacOs)
        );
        let msvc = name("a b c c d e f f 1944 1 g");
        assert_eq!((msvc.to_string().as_str(), msvc.platform), ("MSVC 19.44", Platform::Windows));
        assert_eq!(name("a b c c d 12 2 0 e f g").family, Family::Other);
    }
}
