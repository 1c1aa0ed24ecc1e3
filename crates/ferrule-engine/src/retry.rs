//! The faults that another try may cure, and the one place that decides whether there is one.
//!
//! A step, a build and a load each keep a [`Retries`]. When a fast path fails, its runner falls
//! back instead.

use std::path::Path;

use ferrule_sys::Env;
use ferrule_toolchain::Symptom;

use crate::error::Error;

/// The dynamic loader's errors that a clean rebuild might cure.
const CURABLE: &[&str] = &[
    "undefined symbol",
    "cannot open shared object file",
    "file too short",
    "invalid ELF header",
    "wrong ELF class",
    "not found (required by",
];

/// A failure that another try may cure. Each variant's comment says what that try does differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The step runs with fewer jobs beside it.
    Killed { was_alone: bool },
    /// The step runs in a way that avoids the symptom.
    Tool(Symptom),
    /// The build removes the older half of the cache first.
    DiskFull,
    /// Cache files were deleted during the build. The build starts again.
    CacheDeleted,
    /// The build moves to the fallback store.
    CacheUnusable,
    /// A wrapper script now runs a different compiler from the one in the plan. The build plans
    /// again.
    CompilerChanged,
    /// The library was trimmed from the cache between its check and its load. It is looked up
    /// again.
    LibraryVanished,
    /// The cached library does not load. It is rebuilt from scratch.
    Unloadable,
    /// The library clashes with its earlier version in this process. It gets another name.
    NameCollision,
}

impl Fault {
    /// How often one step, build or load may be tried again for this fault.
    fn limit(self) -> usize {
        match self {
            // Each try halves the jobs, so the step ends up alone.
            Self::Killed { was_alone: false } => usize::MAX,
            Self::LibraryVanished => 8,
            Self::CacheDeleted => 3,
            _ => 1,
        }
    }

    /// The fault behind a step's `symptom`. `was_alone` says that the build allowed no other job
    /// beside this one.
    pub fn of_step(symptom: Symptom, was_alone: bool) -> Option<Self> {
        match symptom {
            Symptom::Killed => Some(Self::Killed { was_alone }),
            // A step cannot free disk space, so the whole build is retried instead.
            Symptom::DiskFull => None,
            _ => Some(Self::Tool(symptom)),
        }
    }

    /// The faults that `error` may come from, the likeliest first. `lost_files` says that the
    /// build's workspace files were deleted.
    pub fn of_build(error: &Error, lost_files: bool, env: &Env) -> Vec<Self> {
        use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem};

        let kind = match error {
            Error::Interrupted | Error::TimedOut(..) => return Vec::new(),
            _ if error.is_for_lack_of_space() => return vec![Self::DiskFull],
            Error::Cache(cause) => Some(cause.kind()),
            _ => None,
        };
        // If the user named a cache folder that cannot exist, report that mistake and do not fall
        // back.
        let is_unusable = matches!(kind, Some(PermissionDenied | ReadOnlyFilesystem))
            || matches!(kind, Some(NotADirectory | NotFound))
                && env.get("FERRULE_CACHE_DIR").is_none();
        let deleted = (lost_files || kind == Some(NotFound)).then_some(Self::CacheDeleted);
        deleted.into_iter().chain(is_unusable.then_some(Self::CacheUnusable)).collect()
    }

    /// The fault behind a failed load. It goes by the text of `complaint`, since the dynamic loader
    /// has no error codes.
    pub fn of_load(complaint: &str, library: &Path) -> Option<Self> {
        if complaint.starts_with(&format!("{}: cannot open", library.display())) {
            Some(Self::LibraryVanished)
        } else if CURABLE.iter().any(|words| complaint.contains(words)) {
            Some(Self::Unloadable)
        } else {
            complaint.contains("already registered").then_some(Self::NameCollision)
        }
    }

    fn is_like(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Killed { .. }, Self::Killed { .. }))
    }
}

/// The faults that have caused a retry so far.
#[derive(Default)]
pub(crate) struct Retries(Vec<Fault>);

impl Retries {
    /// Whether to try again after `fault`. If so, the try is counted.
    pub fn allow(&mut self, fault: Fault) -> bool {
        let is_allowed =
            self.0.iter().filter(|earlier| earlier.is_like(fault)).count() < fault.limit();
        self.0.extend(is_allowed.then_some(fault));
        is_allowed
    }

    /// The symptoms that the next run of a step must avoid.
    pub fn symptoms(&self) -> Vec<Symptom> {
        self.0
            .iter()
            .filter_map(
                |fault| if let Fault::Tool(symptom) = fault { Some(*symptom) } else { None },
            )
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::error::{Cause, DISK_FULL, Failure};

    #[test]
    fn each_fault_has_its_own_count() {
        let mut retries = Retries::default();
        assert_eq!([Fault::CacheDeleted; 4].map(|it| retries.allow(it)), [true, true, true, false]);
        assert_eq!([Fault::DiskFull; 2].map(|it| retries.allow(it)), [true, false]);
    }

    #[test]
    fn a_step_that_is_killed_alone_gets_no_third_try() {
        let tries = |kills: &[bool]| {
            let mut retries = Retries::default();
            kills
                .iter()
                .map(|&was_alone| retries.allow(Fault::Killed { was_alone }))
                .collect::<Vec<_>>()
        };
        assert_eq!(tries(&[true, true]), [true, false]);
        assert_eq!(tries(&[false, false, true]), [true, true, false]);
    }

    #[test]
    fn a_builds_fault_goes_by_the_errors_type_and_not_its_words() {
        let (unset, named) = (Env::of(&[]), Env::of(&[("FERRULE_CACHE_DIR", "/a".as_ref())]));
        let of_io =
            |kind: io::ErrorKind, env| Fault::of_build(&Error::Cache(kind.into()), false, env);
        assert_eq!(
            of_io(io::ErrorKind::NotFound, &unset),
            [Fault::CacheDeleted, Fault::CacheUnusable]
        );
        assert_eq!(of_io(io::ErrorKind::NotFound, &named), [Fault::CacheDeleted]);
        assert_eq!(of_io(io::ErrorKind::QuotaExceeded, &named), [Fault::DiskFull]);
        let of_tool = |cause| {
            let failure = Failure {
                hint: Some(DISK_FULL.into()),
                cause,
                ..Failure::of("No space left".into())
            };
            Fault::of_build(&Error::Failed(failure.into()), false, &named)
        };
        assert_eq!(
            (of_tool(Cause::DiskFull), of_tool(Cause::Tool)),
            (vec![Fault::DiskFull], vec![])
        );
        assert_eq!(Fault::of_build(&Error::Interrupted, true, &unset), []);
    }
}
