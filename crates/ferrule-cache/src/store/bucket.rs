//! The folders at the top of a store. Each holds one kind of entry.

use serde::{Deserialize, Serialize};

/// Which kind of result a manifest describes. Each kind has its own bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    Extensions,
    Objects,
    Links,
    Precompiled,
    /// The steps within one of nvcc's compiles.
    Steps,
    /// Extensions imported from bundles, keyed by their portable manifests.
    Imported,
}

impl Index {
    pub(crate) const ALL: [Self; 6] = [
        Self::Extensions,
        Self::Objects,
        Self::Links,
        Self::Precompiled,
        Self::Steps,
        Self::Imported,
    ];
}

/// Which bucket an artifact is in. Precompiled headers are huge and never leave the machine, so
/// they have a bucket and a quota of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shelf {
    Main,
    Precompiled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bucket {
    Manifests(Index),
    Artifacts(Shelf),
    FactSets,
    Stamps,
    Notes,
    Logs,
    Locks,
    Scratch,
    Jobs,
    Damaged,
    Usage,
}

impl Bucket {
    pub fn all() -> impl Iterator<Item = Self> {
        Index::ALL.map(Self::Manifests).into_iter().chain([
            Self::Artifacts(Shelf::Main),
            Self::Artifacts(Shelf::Precompiled),
            Self::FactSets,
            Self::Stamps,
            Self::Notes,
            Self::Logs,
            Self::Locks,
            Self::Scratch,
            Self::Jobs,
            Self::Damaged,
            Self::Usage,
        ])
    }

    pub fn is_in_use_by_builds(self) -> bool {
        matches!(self, Self::Locks | Self::Scratch | Self::Jobs)
    }

    /// The bucket's folder name. Its suffix is the version of the bucket's format.
    pub(super) fn folder(self) -> &'static str {
        match self {
            Self::Manifests(Index::Extensions) => "extensions-v1",
            Self::Manifests(Index::Objects) => "objects-v1",
            Self::Manifests(Index::Links) => "links-v1",
            Self::Manifests(Index::Precompiled) => "pch-v1",
            Self::Manifests(Index::Steps) => "steps-v1",
            Self::Manifests(Index::Imported) => "imported-v1",
            Self::Artifacts(Shelf::Main) => "files-v1",
            Self::Artifacts(Shelf::Precompiled) => "pch-files-v1",
            Self::FactSets => "facts-v1",
            Self::Stamps => "stamps-v1",
            Self::Notes => "notes-v1",
            Self::Logs => "logs-v1",
            Self::Locks => "locks-v1",
            Self::Scratch => "scratch-v1",
            Self::Jobs => "jobs-v1",
            Self::Damaged => "damaged-v1",
            Self::Usage => "usage-v1",
        }
    }
}
