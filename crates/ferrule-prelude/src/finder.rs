//! Looks for parts in the build's cache, and then in its read-only layers.

use std::path::PathBuf;

use ferrule_cache::{Checker, Hit, Index, Store};

use crate::build::Build;
use crate::part::job::PartJob;
use crate::skip::Skip;

/// It checks the headers that several parts have read only once.
pub(crate) struct Finder<'a> {
    pub build: &'a dyn Build,
    stores: Vec<(&'a Store, Checker<'a>)>,
}

impl<'a> Finder<'a> {
    pub fn new(build: &'a dyn Build, installed: &'a [PathBuf]) -> Self {
        let own = build.workspace().store;
        let checker = |it| (it, Checker::with_snapshots(own, installed).in_layer(it));
        Self { build, stores: [own].into_iter().chain(build.layers()).map(checker).collect() }
    }

    /// The part, and the store that has it. One in the build's cache is kept from being pruned.
    pub fn find(&mut self, part: &PartJob) -> Option<(Hit, &'a Store)> {
        let workspace = self.build.workspace();
        self.stores.iter_mut().enumerate().find_map(|(index, (store, checker))| {
            let hit =
                checker.look_up(Index::Precompiled, part.key, &[part.compilation.roots()]).ok()?;
            (index > 0 || workspace.hold(&hit.manifest.artifact)).then_some((hit, *store))
        })
    }

    /// The file of a part that takes only as long to make as preprocessing does. If it is missing, it is
    /// made at once with `may_run`.
    pub fn quick_part(&mut self, part: &PartJob, may_run: bool) -> Result<Option<PathBuf>, Skip> {
        match self.find(part) {
            Some((hit, _)) => Ok(Some(hit.path)),
            None => {
                may_run.then(|| self.build.make(part).map_err(Skip::NotPreprocessed)).transpose()
            }
        }
    }

    /// Whether there is a support object for any library and flags.
    pub fn has_any_support(&self) -> bool {
        self.stores.iter().any(|(store, _)| !store.support_objects().is_empty())
    }
}
