//! Tells compilers apart by how they behave, since `cc` can be anything.

use std::collections::HashMap;

use bstr::ByteSlice;
use ferrule_sys::{Error, Platform};

use crate::family::interface::kind::Kind;
use crate::version::Version;

const MARK: &str = "ferrule_kind";
/// The macros that give a compiler's family, version and target.
const MACROS: &str = "__GNUC_MINOR__ __GNUC__ __TINYC__ __apple_build_version__ __clang_major__ \
    __clang_minor__ __clang_patchlevel__ __GNUC_PATCHLEVEL__ _MSC_VER _WIN32 __APPLE__";

/// What a compiler did when it was asked to expand a list of macros.
pub struct MacroProbe<'a> {
    macros: HashMap<&'static str, u32>,
    /// All that the compiler printed under `-v`.
    pub output: &'a [u8],
    /// Whether the compiler wrote to the folder that is set aside for zig's cache.
    pub has_zig_cache: bool,
    /// Runs the compiler again with one more flag, and returns whether it accepted the flag.
    pub accepts: &'a dyn Fn(&str) -> Result<bool, Error>,
}

/// The source to preprocess.
pub(in crate::family) fn source() -> String {
    format!("{MARK} {MACROS}\n")
}

impl<'a> MacroProbe<'a> {
    /// `None` if `output` lacks the expansion of [`source`].
    pub(in crate::family) fn read(
        output: &'a [u8],
        has_zig_cache: bool,
        accepts: &'a dyn Fn(&str) -> Result<bool, Error>,
    ) -> Option<Self> {
        let line =
            output.lines().find_map(|line| line.trim_ascii().strip_prefix(MARK.as_bytes()))?;
        let names = Vec::from_iter(MACROS.split(' '));
        let values = Vec::from_iter(line.to_str().ok()?.split_whitespace());
        (names.len() == values.len()).then_some(())?;
        let macros = names
            .into_iter()
            .zip(values)
            .filter_map(|(name, value)| Some((name, value.parse().ok()?)));
        Some(Self { macros: macros.collect(), output, has_zig_cache, accepts })
    }

    /// The value of one of the [`MACROS`], if it is defined as a number.
    pub fn number(&self, name: &str) -> Option<u32> {
        self.macros.get(name).copied()
    }

    pub(in crate::family) fn kind(&self, family: u32, version: Version) -> Kind {
        let platform = match (self.number("_WIN32"), self.number("__APPLE__")) {
            (Some(_), _) => Platform::Windows,
            (_, Some(_)) => Platform::MacOs,
            _ => Platform::Linux,
        };
        let patch = self.number("__clang_patchlevel__").or(self.number("__GNUC_PATCHLEVEL__"));
        Kind {
            family,
            version,
            patch: patch.unwrap_or(0),
            platform,
            has_msvc_abi: self.number("_MSC_VER").is_some(),
        }
    }
}
