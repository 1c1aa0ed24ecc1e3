//! Looks for an extension in the cache, and in the read-only layers behind it.

use std::path::PathBuf;

use ferrule_cache::{Checker, Digest, Index, Manifest, Store};

use crate::observer::{Event, Observer};
use crate::plan::steps::Plan;
use crate::request::Request;
use crate::request::policy::{LAYERS, Policy};

/// A library in a store.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub path: PathBuf,
    pub digest: Digest,
    /// The root of the store that holds the notes about this library, such as that it did not load.
    pub store: PathBuf,
}

/// Looks in `store`, and then in the layers. It starts no process, takes no lock and needs no
/// write.
pub(crate) fn look_up(request: Request, plan: &Plan, store: &Store) -> Option<(Stored, Manifest)> {
    let (_span, roots) = (request.env.span("look up"), plan.roots());
    let look_in = |layer: &Store| {
        let mut checker = Checker::with_snapshots(store, &plan.installed).in_layer(layer);
        let hit = checker.look_up(Index::Extensions, plan.key, &roots).ok()?;
        let (path, digest) = (hit.path, hit.manifest.artifact.digest);
        Some((Stored { path, digest, store: store.root().into() }, hit.manifest))
    };
    let mut layers = request.policy.layers_behind(store, request.env);
    look_in(store).or_else(|| layers.find_map(|layer| look_in(&layer)))
}

pub(crate) fn warn_of_missing_layers(policy: &Policy, observer: &mut dyn Observer) {
    for folder in policy.layers.iter().filter(|folder| !folder.is_dir()) {
        let warning = format!("{LAYERS} names `{}`, which is not a folder", folder.display());
        observer.event(Event::Warning(warning));
    }
}
