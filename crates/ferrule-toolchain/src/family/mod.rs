//! The compiler families. Each has a [`Driver`] in a file or folder of its own, and a line in
//! [`FAMILIES`].

mod gnu;
pub mod hip;
pub mod identity;
pub mod interface;
mod msvc;
pub mod nvcc;
pub mod role;
mod tinycc;
mod unknown;
pub mod wrapper;
mod zig;

use std::ffi::OsString;
use std::fmt;

use ferrule_sys::{Error, Runner, argv};

use crate::family::gnu::clang::Clang;
use crate::family::gnu::gcc::Gcc;
use crate::family::interface::driver::Driver;
use crate::family::interface::features::Features;
use crate::family::interface::kind::Kind;
use crate::family::interface::macro_probe::{self, MacroProbe};
use crate::family::msvc::Msvc;
use crate::family::nvcc::Nvcc;
use crate::family::role::Role;
use crate::family::tinycc::TinyCc;
use crate::family::unknown::Unknown;
use crate::family::zig::Zig;
use crate::version::Version;

/// The drivers, in the order in which they try to recognise a compiler. The first match wins, so a
/// family comes before those that it imitates.
const FAMILIES: &[&dyn Driver] = &[
    &TinyCc,
    &Clang { is_apples: true },
    &Zig,
    &Msvc { is_clang: true },
    &Clang { is_apples: false },
    &Gcc,
    &Msvc { is_clang: false },
    &Nvcc,
    &Unknown,
];

/// The driver for a compiler. The role of nvcc always gets nvcc's, even if its release is unknown.
pub(crate) fn driver_for(role: Role, kind: Kind) -> &'static dyn Driver {
    if role == Role::Nvcc { &Nvcc } else { kind.driver() }
}

/// Runs the compiler to learn its kind. `None` if it does not work, which may be temporary.
pub(crate) fn learn_kind(
    role: Role,
    runner: &Runner,
    command: &[OsString],
) -> Result<Option<Kind>, Error> {
    if role == Role::Nvcc {
        return nvcc::learn_kind(runner, command);
    }
    let source = runner.scratch.join("kind.c");
    fs_err::write(&source, macro_probe::source())?;
    let source = [source.strip_prefix(runner.workdir).unwrap_or(&source).into()];
    let preprocess =
        |flag: &str| runner.run(&[command, &argv::list(&[flag, "-w", "-E"]), &source].concat());
    let output = preprocess("-v")?.output;
    let accepts = |flag: &str| Ok(preprocess(flag)?.status.success());
    MacroProbe::read(&output, runner.zig_cache().exists(), &accepts)
        .map_or(Ok(None), |macro_probe| recognise(&macro_probe))
}

fn recognise(macro_probe: &MacroProbe) -> Result<Option<Kind>, Error> {
    for driver in FAMILIES {
        if let Some(version) = driver.recognise(macro_probe)? {
            return Ok(Some(macro_probe.kind(driver.id(), version)));
        }
    }
    Ok(None)
}

impl Kind {
    /// The kind that is shown with this name and version, such as `gcc` and (12, 2).
    pub fn named(name: &str, version: Version) -> Option<Self> {
        let kind = Self { version, ..Self::default() };
        Some(Self {
            family: FAMILIES.iter().find(|driver| driver.name(kind) == name)?.id(),
            ..kind
        })
    }

    pub(crate) fn driver(self) -> &'static dyn Driver {
        FAMILIES.iter().copied().find(|driver| driver.id() == self.family).unwrap_or(&Unknown)
    }

    pub fn features(self) -> Features {
        self.driver().features(self)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.driver().describe(*self))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use ferrule_sys::Platform;

    use super::*;

    /// The kind of a compiler that defines only these macros.
    fn kind_with(defined: &[(&str, &str)], takes_nologo: bool) -> Kind {
        let source = macro_probe::source();
        let value = |word| defined.iter().find(|(name, _)| *name == word).map_or(word, |it| it.1);
        let output =
            format!("x\r\n{}\r\n", Vec::from_iter(source.split_whitespace().map(value)).join(" "));
        let accepts = |_: &str| Ok(takes_nologo);
        recognise(&MacroProbe::read(output.as_bytes(), false, &accepts).unwrap()).unwrap().unwrap()
    }

    #[test]
    fn compilers_are_known_by_their_macros() {
        let gcc = [("__GNUC__", "4"), ("__GNUC_MINOR__", "2")];
        let clang = [("__clang_major__", "16"), ("__clang_minor__", "0")];
        let apple = kind_with(
            &[gcc, clang, [("__apple_build_version__", "16000026"), ("__APPLE__", "1")]].concat(),
            false,
        );
        assert_eq!(
            (apple.to_string().as_str(), apple.platform),
            ("Apple clang 16.0", Platform::MacOs)
        );
        let windows = [("_MSC_VER", "1944"), ("_WIN32", "1")];
        let msvc = kind_with(&windows, true);
        assert_eq!((msvc.to_string().as_str(), msvc.platform), ("MSVC 19.44", Platform::Windows));
        assert_eq!(kind_with(&[windows, clang].concat(), true).to_string(), "clang-cl 16.0");
        assert_eq!(kind_with(&[windows, clang].concat(), false).to_string(), "clang 16.0");
        assert_eq!(kind_with(&gcc, false).to_string(), "an unknown compiler");
    }

    #[test]
    fn families_keep_the_numbers_that_released_caches_hold() {
        let released = [
            "an unknown compiler",
            "gcc",
            "clang",
            "Apple clang",
            "zig with clang",
            "TinyCC",
            "MSVC",
            "clang-cl",
            "nvcc",
        ];
        for (name, id) in released.into_iter().zip(0..) {
            let kind = Kind { platform: Platform::Linux, ..Kind::default() };
            assert_eq!(Kind { family: id, ..kind }.driver().name(kind), name);
        }
        assert_eq!(
            HashSet::<u32>::from_iter(FAMILIES.iter().map(|it| it.id())).len(),
            FAMILIES.len()
        );
    }
}
