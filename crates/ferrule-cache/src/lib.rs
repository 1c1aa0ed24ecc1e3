//! A content-addressed store for build results. It deals in files, and knows nothing of compilers.
//!
//! A [`Key`] selects a few [`Manifest`]s. Each lists [`Fact`]s about the file system and names an
//! immutable [`Artifact`], which may be used only while all of those facts hold.
//!
//! Each folder imports only those before it: `os` (system calls and file stamps), `facts` (what a
//! result depends on), `store` (the cache folder, and writing to it), and then `lookup` (finding a
//! usable result) and `upkeep` (listing, verifying and trimming).

mod digest;
mod facts;
mod file_io;
mod lookup;
pub mod os;
pub mod record;
mod store;
mod upkeep;

pub use digest::{Digest, Key, KeyBuilder};
pub use facts::files::{Files, LARGEST_SOURCE};
pub use facts::inputs::{Fact, Inputs, State};
pub use facts::recorder::{Found, Recorder, Uncacheable};
pub use facts::roots::{Location, Root, Roots};
pub use file_io::{
    open_regular, read_at_most, write_atomically, write_atomically_from, write_program,
};
pub use lookup::checker::{Checker, Miss};
pub use lookup::hit::Hit;
pub use os::moment::Moment;
pub use os::stamp::{FileId, FileKind, Stamp};
pub use store::Store;
pub use store::artifact::Artifact;
pub use store::bucket::{Index, Shelf};
pub use store::jobs::Job;
pub use store::lock::{Attempt, Lock};
pub use store::manifest::Manifest;
pub use store::transfer::{Blob, PortableManifest, SUPPORT_OBJECT};
pub use store::workspace::Workspace;
pub use upkeep::counts::Counts;
pub use upkeep::gc::Removal;
pub use upkeep::inventory::Item;

#[cfg(test)]
mod tests;
