//! Keeps what a header cut has learnt in the cache, for later compiles.

use std::collections::BTreeSet;
use std::io;

use ferrule_cache::{Checker, Fact, Hit, Index, Key, Manifest, Roots, record};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::build::Build;

/// `roots` has one item if the value was saved with facts.
pub(super) fn load<T: DeserializeOwned>(
    key: Key,
    roots: &[&Roots],
    build: &dyn Build,
) -> Option<T> {
    let hit = look_up(key, roots, build)?;
    Some(record::decode(&fs_err::read(hit.path).ok()?)?.1)
}

/// For a value with no facts.
pub(super) fn has(key: Key, build: &dyn Build) -> bool {
    look_up(key, &[], build).is_some_and(|it| build.workspace().hold(&it.manifest.artifact))
}

fn look_up(key: Key, roots: &[&Roots], build: &dyn Build) -> Option<Hit> {
    (!build.tools().is_forced).then_some(())?;
    Checker::new(build.workspace().store).look_up(Index::Steps, key, roots).ok()
}

/// If this fails, a later compile only has to do the work again.
pub(super) fn save(
    key: Key,
    facts: Option<BTreeSet<Fact>>,
    value: &impl Serialize,
    build: &dyn Build,
) {
    let store = build.workspace().store;
    let save = || -> io::Result<()> {
        let artifact = store.add_text("headers", &record::encode(value)?.1)?;
        let inputs = facts.map(|it| store.save_inputs(it)).transpose()?;
        store.publish(Index::Steps, key, &Manifest::new(Vec::from_iter(inputs), artifact))
    };
    let _ = save();
}
