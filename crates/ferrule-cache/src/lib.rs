//! A content-addressed store that knows files, not compilers.
//!
//! A [`Key`] selects a few [`Manifest`]s. Each lists [`Fact`]s about the file system and names an
//! immutable [`Artifact`], which may be used only while all of those facts hold.

mod artifact;
mod checker;
mod digest;
mod files;
mod gc;
mod inputs;
mod inventory;
mod jobs;
mod lock;
mod manifest;
mod notes;
pub mod os;
mod part;
pub mod record;
mod recorder;
mod repair;
mod roots;
mod snapshot;
mod stamp;
mod store;
mod transfer;
mod verify;
mod workspace;

pub use artifact::{Artifact, Shelf};
pub use checker::{Checker, Miss};
pub use digest::{Digest, Key, KeyBuilder};
pub use files::{Files, LARGEST_SOURCE};
pub use gc::Removal;
pub use inputs::{Fact, Inputs, State};
pub use inventory::Item;
pub use jobs::Job;
pub use lock::{Attempt, Lock};
pub use manifest::{Hit, Index, Manifest};
pub use record::{open_regular, read_at_most, write_atomically, write_atomically_from};
pub use recorder::{Doubt, Found, Recorder};
pub use roots::{Location, Root, Roots, find_program};
pub use stamp::{FileId, FileKind, Moment, Stamp};
pub use store::Store;
pub use transfer::{Blob, Passport};
pub use workspace::Workspace;

#[cfg(test)]
mod tests;
