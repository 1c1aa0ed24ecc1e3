//! The only reader of the environment.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;

use crate::error::Error;
use crate::processes::wrappers;
use crate::trace::{Span, Trace};

/// The default size limit. It fits the precompiled headers' quota and thousands of extensions.
const DEFAULT_CACHE_SIZE: ByteSize = ByteSize::gib(10);

/// A snapshot of the environment, taken for each request. Keys and tools both use it, so they
/// cannot disagree.
#[derive(Clone, Debug)]
pub struct Env {
    variables: BTreeMap<OsString, OsString>,
    cwd: PathBuf,
    trace: Option<Arc<Trace>>,
}

impl Env {
    pub const TIMEOUT: &str = "FERRULE_TIMEOUT";

    #[expect(clippy::disallowed_methods, reason = "this is the snapshot")]
    pub fn capture() -> Self {
        // A deleted working folder must not stop a build that names absolute paths.
        let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let variables = std::env::vars_os()
            .map(|(name, value)| (as_stored(&name).into(), wrappers::without(&name, value)));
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

    /// Starts a span of the trace, if a trace is being written.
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

    #[must_use]
    pub fn in_folder(self, cwd: PathBuf) -> Self {
        Self { cwd, ..self }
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

    /// Unlike [`Self::get`], this also gives an empty value.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(&*as_stored(name.as_ref())).map(OsString::as_os_str)
    }

    /// A variable that turns a check on. An empty one is refused, since CI systems pass a missing
    /// secret that way.
    pub fn unless_empty(&self, name: &str) -> Result<Option<&OsStr>, Error> {
        match self.raw(name) {
            Some(value) if value.as_encoded_bytes().trim_ascii().is_empty() => Err(Error::Invalid(
                format!("{name} is empty: give it a value, or unset it to go without its check"),
            )),
            value => Ok(value),
        }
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

    /// How long a build may take.
    pub fn timeout(&self) -> Result<Option<Duration>, Error> {
        self.seconds(Self::TIMEOUT)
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

    /// The user's folder for files that must outlast any cache.
    pub fn user_data(&self) -> Option<PathBuf> {
        let named = self.get("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        named.or_else(|| Some(self.path("HOME").or_else(std::env::home_dir)?.join(".local/share")))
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

    /// The cache's size limit in bytes, or `None` for no limit.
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

    pub(crate) fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.variables
    }

    /// An environment with these variables alone, whose working folder is the root.
    pub fn of(variables: &[(&str, &OsStr)]) -> Self {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        Self { variables: variables.collect(), cwd: "/".into(), trace: None }
    }
}

/// A variable's name as the snapshot stores it: in upper case on Windows, which ignores case.
fn as_stored(name: &OsStr) -> Cow<'_, OsStr> {
    if cfg!(windows) { name.to_ascii_uppercase().into() } else { name.into() }
}

/// Parses a size such as `20GiB`. The unit is required, since a bare `10` would far more often mean
/// gigabytes than bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let has_unit = text == "0" || text.ends_with(char::is_alphabetic);
    let size = text.parse::<ByteSize>().ok().filter(|_| has_unit);
    size.map(|size| size.0)
        .ok_or_else(|| format!("`{text}` is not a size: write it like 500MB or 20GiB"))
}
