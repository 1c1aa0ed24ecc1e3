//! Sending results to another store and receiving them. Every received file is checked against its
//! digest.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::facts::inputs::{FactList, Group};
use crate::store::bucket::Bucket;
use crate::{
    Artifact, Digest, Index, Inputs, Key, KeyBuilder, Manifest, Shelf, Store, Workspace, record,
};

/// The name of the one part of a prelude that leaves the machine.
pub const SUPPORT_OBJECT: &str = "support.o";
/// Stands in for a missing portable manifest. No reader takes it for one, as it is no valid length.
const NO_PORTABLE: &[u8] = &[0xFF; 10];

/// A file that a manifest names by its digest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blob {
    File(Artifact),
    List(Digest),
}

/// What must match for an extension to be used on a machine that lacks the toolchain to build it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableManifest {
    pub request: KeyBuilder,
    /// The project's own files.
    pub inputs: Inputs,
    pub architectures: Vec<String>,
}

impl Blob {
    /// The blob's name in a remote cache or a bundle.
    pub fn name(&self) -> String {
        match self {
            Self::File(artifact) => format!("files/{}", artifact.digest),
            Self::List(digest) => format!("lists/{digest}"),
        }
    }
}

impl Manifest {
    /// The shared lists, and then the artifact.
    pub fn blobs(&self) -> Vec<Blob> {
        let groups = self.inputs.iter().flat_map(|inputs| &inputs.0);
        let shared = groups.filter_map(|(_, group)| match group {
            Group::Shared(digest) => Some(*digest),
            Group::Inline(_) => None,
        });
        let lists = BTreeSet::from_iter(shared).into_iter().map(Blob::List);
        lists.chain([Blob::File(self.artifact.clone())]).collect()
    }

    pub fn is_support_object(&self) -> bool {
        self.artifact.shelf == Shelf::Main && self.artifact.name == SUPPORT_OBJECT
    }

    pub fn portable(&self) -> Option<PortableManifest> {
        postcard::from_bytes(&self.attachment).ok()
    }

    /// What each of an extension's compiles printed. The list is empty if none printed anything.
    pub fn outputs(&self) -> Vec<Vec<u8>> {
        let outputs = match self.attachment.strip_prefix(NO_PORTABLE) {
            Some(rest) => postcard::from_bytes(rest),
            None => postcard::from_bytes::<(PortableManifest, _)>(&self.attachment).map(|it| it.1),
        };
        outputs.unwrap_or_default()
    }

    /// Adds them after the portable manifest, where readers that do not know of them never look.
    #[must_use]
    pub fn with_outputs(mut self, outputs: &[Vec<u8>]) -> Self {
        if outputs.iter().any(|it| !it.is_empty()) {
            if self.attachment.is_empty() {
                self.attachment = NO_PORTABLE.into();
            }
            self.attachment.extend(postcard::to_stdvec(outputs).unwrap_or_default());
        }
        self
    }

    #[must_use]
    pub fn with_portable(self, portable: Option<PortableManifest>) -> Self {
        let attachment = portable.and_then(|it| postcard::to_stdvec(&it).ok()).unwrap_or_default();
        Self { attachment, ..self }
    }
}

impl Artifact {
    /// Whether the artifact's path is inside its own folder of the store. An artifact from another
    /// machine could have any name, such as `../x`.
    pub fn stays_in_store(&self) -> bool {
        self.shelf == Shelf::Main && Path::new(&self.name).file_name() == Some(&self.name)
    }
}

impl Store {
    /// The blob's path, or `None` if it is missing or damaged.
    pub fn find_blob(&self, blob: &Blob) -> Option<PathBuf> {
        match blob {
            Blob::File(artifact) => (artifact.stays_in_store() && self.check(artifact).is_ok())
                .then(|| self.path(artifact)),
            Blob::List(digest) => {
                self.shared_facts(*digest).ok().map(|_| self.entry(Bucket::FactSets, *digest))
            }
        }
    }

    /// The keys and the manifests of the preludes' support objects.
    pub fn support_objects(&self) -> Vec<(Key, Manifest)> {
        let mut all = self.manifests(Index::Precompiled);
        all.retain(|(_, it)| it.is_support_object());
        all
    }

    /// Publishes an extension whose blobs have been received: under `key` for machines with its
    /// toolchain, and under its portable manifest for those without.
    pub fn import(&self, key: Key, manifest: &Manifest) -> io::Result<()> {
        if manifest.is_support_object() {
            return self.publish(Index::Precompiled, key, manifest);
        }
        self.publish(Index::Extensions, key, manifest)?;
        let Some(PortableManifest { request, inputs, .. }) = manifest.portable() else {
            return Ok(());
        };
        let portable = Manifest { inputs: vec![inputs], ..manifest.clone() };
        self.publish(Index::Imported, request.finish(), &portable)
    }
}

impl Workspace<'_> {
    /// Stores the bytes of `source` as `blob`. It fails with `InvalidData` if they do not match the
    /// digest or exceed `limit`.
    pub fn receive(&self, blob: &Blob, source: impl Read, limit: u64) -> io::Result<()> {
        let invalid = |problem| Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        if matches!(blob, Blob::File(artifact) if !artifact.stays_in_store()) {
            return invalid("it names a file outside the cache");
        }
        let scratch = self.scratch()?;
        let draft = scratch.path().join("blob");
        let mut source = source.take(limit.saturating_add(1));
        if io::copy(&mut source, &mut fs_err::File::create(&draft)?)? > limit {
            return invalid("it is larger than it was said to be");
        }
        match blob {
            Blob::File(it) if Artifact::of_file(it.shelf, &draft)?.digest == it.digest => {
                self.pin(it);
                self.store.place(&draft, it)
            }
            Blob::List(digest)
                if record::read::<FactList>(&draft).is_ok_and(|(found, _)| found == *digest) =>
            {
                let path = self.store.entry(Bucket::FactSets, *digest);
                self.store.move_in_with(&draft, &path, |from, to| fs_err::rename(from, to))
            }
            _ => invalid("it does not match its digest"),
        }
    }
}
