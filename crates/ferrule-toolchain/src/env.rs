//! The only reader of the environment.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use ferrule_cache::KeyBuilder;

use crate::trace::{Span, Trace};
use crate::{Error, Role};

/// Switches off all that only saves time.
pub const NO_FAST_PATHS: &str = "FERRULE_NO_FAST_PATHS";
/// Room for the precompiled headers' quota, and for thousands of extensions.
const DEFAULT_CACHE_SIZE: ByteSize = ByteSize::gib(10);
/// Variables that change what compilers and linkers produce.
const SHAPING: &[&str] = &[
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "SOURCE_DATE_EPOCH",
    "CCC_OVERRIDE_OPTIONS",
    "CLANG_NO_DEFAULT_CONFIG",
    "GNUTARGET",
    "LDEMULATION",
    "NIX_CFLAGS_COMPILE",
    "NIX_CFLAGS_LINK",
    "NIX_HARDENING_ENABLE",
    "NIX_LDFLAGS",
    "SDKROOT",
    "DEVELOPER_DIR",
    "MACOSX_DEPLOYMENT_TARGET",
    "ZIG_LIB_DIR",
    "ZIG_LIBC",
    "OBJC_INCLUDE_PATH",
    "OBJCPLUS_INCLUDE_PATH",
    "GCC_COMPARE_DEBUG",
];
/// Variables that nvcc and its profile read besides.
const SHAPING_NVCC: &[&str] = &[
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "CUDAFE_FLAGS",
    "NVVM_FLAGS",
    "PTXAS_FLAGS",
    "OCG_FLAGS",
    "NVLINK_FLAGS",
    "LIBRARIES",
    "NV_NVVM_VERSION",
];

const SHAPING_HIP: &[&str] = &[
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPCC_LINK_FLAGS_APPEND",
    "HIP_PLATFORM",
    "HIP_COMPILER",
    "HIP_CLANG_PATH",
    "HIP_PATH",
    "ROCM_PATH",
    "HIP_DEVICE_LIB_PATH",
    "DEVICE_LIB_PATH",
    "HCC_AMDGPU_TARGET",
    "HIP_CLANG_HCC_COMPAT_MODE",
    "HIP_COMPILE_CXX_AS_HIP",
    "HIP_LIB_PATH",
    "HIP_ROCCLR_HOME",
    "HIP_RUNTIME",
    "HSA_PATH",
];
/// Variables that Microsoft's tools, and those that imitate them, read besides.
const SHAPING_MSVC: &[&str] =
    &["INCLUDE", "EXTERNAL_INCLUDE", "LIB", "CL", "_CL_", "LINK", "_LINK_"];

/// Whether one of those variables holds options, as opposed to folders or a setting.
fn holds_options(name: &str) -> bool {
    name.contains("FLAGS")
        || ["CCC_OVERRIDE_OPTIONS", "ZIG_LIBC", "INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES"]
            .contains(&name)
        || ["CL", "_CL_", "LINK", "_LINK_"].contains(&name)
}

/// The variables that shape a compiler's output.
fn shaping(role: Role) -> impl Iterator<Item = &'static str> {
    let own = match role {
        Role::Host => &[],
        Role::Nvcc => SHAPING_NVCC,
        Role::Hip => SHAPING_HIP,
    };
    SHAPING.iter().chain(own).copied()
}

/// The variables from which a compiler, or a tool that it runs, takes options.
pub(crate) fn option_variables(
    role: Role,
    has_msvc_abi: bool,
) -> impl Iterator<Item = &'static str> {
    let microsofts = SHAPING_MSVC.iter().copied().filter(move |_| has_msvc_abi);
    shaping(role).chain(microsofts).filter(|name| holds_options(name))
}

/// A snapshot, taken for each request. Keys and tools both use it, so they cannot disagree.
#[derive(Clone, Debug)]
pub struct Env {
    variables: BTreeMap<OsString, OsString>,
    cwd: PathBuf,
    trace: Option<Arc<Trace>>,
}

impl Env {
    #[expect(clippy::disallowed_methods, reason = "this is the snapshot")]
    pub fn capture() -> Self {
        // A deleted working folder must not stop a build that names absolute paths.
        let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let variables = std::env::vars_os().map(|(name, value)| (as_stored(&name).into(), value));
        let this = Self { variables: variables.collect(), cwd, trace: None };
        match this.path("FERRULE_TRACE") {
            Some(file) => this.tracing_to(file),
            None => this,
        }
    }

    #[must_use]
    pub fn tracing_to(self, file: PathBuf) -> Self {
        Self { trace: Some(Arc::new(Trace::new(file))), ..self }
    }

    /// Marks a stretch of the timeline, if one is being written.
    pub fn span(&self, name: impl Display) -> Option<Span<'_>> {
        self.detailed_span(name, String::new)
    }

    pub(crate) fn detailed_span(
        &self,
        name: impl Display,
        detail: impl FnOnce() -> String,
    ) -> Option<Span<'_>> {
        Some(self.trace.as_ref()?.span(name.to_string(), detail()))
    }

    #[must_use]
    pub fn with(&self, name: &str, value: impl Into<OsString>) -> Self {
        let mut changed = self.clone();
        changed.variables.insert(name.into(), value.into());
        changed
    }

    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        self.cwd.join(path).components().collect()
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    pub(crate) fn raw(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(&*as_stored(name.as_ref())).map(OsString::as_os_str)
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(|value| self.absolute(value))
    }

    pub fn is_on(&self, name: &str) -> bool {
        let is_off = |value: &OsStr| {
            ["0", "false", "no", "off"].iter().any(|off| value.eq_ignore_ascii_case(off))
        };
        self.get(name).is_some_and(|value| !is_off(value))
    }

    pub fn seconds(&self, name: &str) -> Result<Option<Duration>, Error> {
        let parse = |value: &OsStr| {
            let seconds = value
                .to_str()
                .and_then(|text| text.trim().parse().ok())
                .filter(|it| (0.001..1e6).contains(it));
            let invalid = || {
                Error::Invalid(format!(
                    "{name} is `{}`, which is not a number of seconds",
                    value.display()
                ))
            };
            seconds.map(Duration::from_secs_f64).ok_or_else(invalid)
        };
        self.get(name).map(parse).transpose()
    }

    /// The folders of `PATH`.
    pub fn programs(&self) -> Vec<PathBuf> {
        let path = self.raw("PATH").unwrap_or("/usr/bin:/bin".as_ref());
        std::env::split_paths(path).map(|folder| self.absolute(folder)).collect()
    }

    /// The user's cache folder, in which each program has a folder of its own.
    pub fn user_cache(&self) -> Option<PathBuf> {
        let variable = if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" };
        let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let named = self.get(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        named.or_else(|| Some(self.path("HOME").or_else(std::env::home_dir)?.join(usual)))
    }

    pub fn cache_dir(&self) -> Result<PathBuf, Error> {
        let named = self.get("FERRULE_CACHE_DIR").map(Path::new).map(|path| {
            // Dockerfiles and service files set variables with no shell to expand the tilde.
            match (path.strip_prefix("~"), self.path("HOME")) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => self.absolute(path),
            }
        });
        named.or_else(|| Some(self.user_cache()?.join("ferrule"))).ok_or_else(|| {
            Error::setup(
                "there is no home folder to keep the cache in",
                "set FERRULE_CACHE_DIR to a folder that you can write",
            )
        })
    }

    /// In bytes, or `None` for no limit.
    pub fn cache_size_limit(&self) -> Result<Option<u64>, Error> {
        let Some(value) = self.get("FERRULE_CACHE_MAX_SIZE") else {
            return Ok(Some(DEFAULT_CACHE_SIZE.0));
        };
        let size = parse_size(&value.to_string_lossy())
            .map_err(|problem| Error::Invalid(format!("FERRULE_CACHE_MAX_SIZE: {problem}")))?;
        Ok(Some(size).filter(|size| *size > 0))
    }

    /// Folders for temporary files, the preferred one first.
    pub fn temporary_folders(&self) -> Vec<PathBuf> {
        if cfg!(windows) {
            return vec![std::env::temp_dir()];
        }
        let usual = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
        self.path("TMPDIR").into_iter().chain(usual).collect()
    }

    pub fn library_path(&self) -> Vec<PathBuf> {
        let folders = self.get("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths);
        folders.map(|folder| self.absolute(folder)).collect()
    }

    pub(crate) fn shape(&self, key: KeyBuilder, role: Role) -> KeyBuilder {
        self.add_variables(key, shaping(role))
    }

    pub(crate) fn shape_for_msvc(&self, key: KeyBuilder) -> KeyBuilder {
        self.add_variables(key, SHAPING_MSVC.iter().copied())
    }

    fn add_variables(
        &self,
        key: KeyBuilder,
        names: impl Iterator<Item = &'static str>,
    ) -> KeyBuilder {
        names.filter_map(|name| Some((name, self.raw(name)?))).fold(key, |key, (name, value)| {
            key.text("variable", crate::words::joined(&format!("{name}="), value))
        })
    }

    pub(crate) fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.variables
    }

    #[cfg(test)]
    pub(crate) fn of(variables: &[(&str, &OsStr)]) -> Self {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        Self { variables: variables.collect(), cwd: "/".into(), trace: None }
    }
}

/// Windows ignores the case of names.
fn as_stored(name: &OsStr) -> Cow<'_, OsStr> {
    if cfg!(windows) { name.to_ascii_uppercase().into() } else { name.into() }
}

/// A number needs a unit, since `10` would far more often mean gigabytes than bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let has_unit = text == "0" || text.ends_with(char::is_alphabetic);
    let size = text.parse::<ByteSize>().ok().filter(|_| has_unit);
    size.map(|size| size.0)
        .ok_or_else(|| format!("`{text}` is not a size: write it like 500MB or 20GiB"))
}
