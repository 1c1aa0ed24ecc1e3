//! Cached libraries that did not load. Each is rebuilt from scratch at most once.

use ferrule_cache::{Digest, Key, Store};

pub(crate) struct Suspect {
    pub digest: Digest,
    /// The dynamic loader's error message.
    pub complaint: String,
}

/// Whether a rebuild might make `library` load. It cannot if the library failed to load straight
/// after a build, or has been rebuilt once already.
pub(crate) fn is_worth_rebuilding(store: &Store, library: Digest) -> bool {
    store.note::<()>(verdict_key(library)).is_none()
}

pub(crate) fn rule_out_rebuilding(store: &Store, library: Digest) {
    store.set_note(verdict_key(library), &());
}

fn verdict_key(library: Digest) -> Key {
    Key::builder("does not load").digest("library", library).finish()
}
