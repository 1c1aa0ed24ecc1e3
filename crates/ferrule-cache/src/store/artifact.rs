//! Immutable files, each in a folder named after its content.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::record::ReadError;
use crate::store::bucket::Bucket;
use crate::{Digest, Files, Shelf, Store, open_regular, os};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub shelf: Shelf,
    pub digest: Digest,
    pub name: OsString,
}

impl Artifact {
    pub fn of_text(name: &str, text: &[u8]) -> Self {
        Self { shelf: Shelf::Main, digest: Digest::of(text), name: name.into() }
    }

    pub(crate) fn of_file(shelf: Shelf, file: &Path) -> io::Result<Self> {
        let digest = Digest::of_reader(open_regular(file)?)?;
        Ok(Self { shelf, digest, name: file.file_name().unwrap_or_default().into() })
    }
}

impl Store {
    pub fn path(&self, artifact: &Artifact) -> PathBuf {
        self.entry(Bucket::Artifacts(artifact.shelf), artifact.digest).join(&artifact.name)
    }

    /// Checks that the artifact exists and matches its digest. Loading a truncated library would
    /// kill the process.
    pub(crate) fn check(&self, artifact: &Artifact) -> Result<(), ReadError> {
        self.check_with(self.files(), artifact)
    }

    /// The same, with the digests that `files` remembers. A layer cannot remember any itself.
    pub(crate) fn check_with(&self, files: &Files, artifact: &Artifact) -> Result<(), ReadError> {
        let path = self.path(artifact);
        if files.verify(&path)? != artifact.digest {
            return Err(ReadError::Damaged);
        }
        self.mark_used(path.parent().unwrap_or(&path));
        Ok(())
    }

    /// Stores `text` as an artifact, unless the store has it already.
    pub fn add_text(&self, name: &str, text: &[u8]) -> io::Result<Artifact> {
        let artifact = Artifact::of_text(name, text);
        if self.check(&artifact).is_err() {
            self.create()?;
            self.place(self.draft(text)?.path(), &artifact)?;
        }
        Ok(artifact)
    }

    /// Moves `file` into the store as `artifact`. An intact copy that is there already stays, since
    /// a process may have loaded it. A damaged one is set aside.
    pub(crate) fn place(&self, file: &Path, artifact: &Artifact) -> io::Result<()> {
        let path = self.path(artifact);
        match self.check(artifact) {
            Ok(()) => return Ok(()),
            Err(ReadError::Damaged) => self.set_aside(&path),
            Err(ReadError::Missing) => {}
        }
        // Do not replace an equal copy that another process has just stored: a build that is
        // reading it would take that for an edit.
        self.move_in_with(file, &path, |file, path| match os::rename_to_new(file, path) {
            Err(_) if self.check(artifact).is_err() => fs_err::rename(file, path),
            _ => Ok(()),
        })
    }

    /// The store's own copy of `file`, if it has one under the same name.
    pub fn find_copy(&self, file: &Path) -> Option<PathBuf> {
        let digest = self.files().digest(file).ok()?;
        let artifact = Artifact { shelf: Shelf::Main, digest, name: file.file_name()?.into() };
        self.check(&artifact).is_ok().then(|| self.path(&artifact))
    }

    /// Removes an artifact that proved unusable. Its manifests become misses.
    pub fn discard(&self, artifact: &Artifact) {
        let _ = fs_err::remove_file(self.path(artifact));
    }
}
