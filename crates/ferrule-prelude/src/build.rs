//! What this crate needs of the build that calls it.

use std::path::PathBuf;

use ferrule_cache::{Store, Workspace};
use ferrule_toolchain::Toolbox;

use crate::header_library::HeaderLibrary;
use crate::part::job::PartJob;

pub trait Build: Sync {
    fn tools(&self) -> &Toolbox<'_>;

    /// Keeps the files that the build uses from being pruned.
    fn workspace(&self) -> &Workspace<'_>;

    /// The read-only caches that may have parts too.
    fn layers(&self) -> &[Store];

    /// How many tools may run at once.
    fn jobs(&self) -> usize;

    /// The libraries whose headers are worth a prelude.
    fn libraries(&self) -> &'static [&'static HeaderLibrary];

    /// The macro that has the extension's name, and so differs between builds that share all else.
    fn name_macro(&self) -> &'static str;

    /// Goes into every key. It must change whenever this crate or the `libraries` do.
    fn revision(&self) -> &'static str;

    /// Runs the job now, as one of the build's jobs, and stores its part. The error is one line.
    fn make(&self, part: &PartJob) -> Result<PathBuf, String>;
}
