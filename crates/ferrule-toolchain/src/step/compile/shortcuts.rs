//! The ways in which a compile can be asked to save time.

use std::path::PathBuf;

use ferrule_cache::{Key, Manifest, Moment};

use crate::step::compile::launcher::Launcher;

#[derive(Clone, Copy, Default)]
pub enum Mode<'a> {
    #[default]
    Plain,
    /// Make a precompiled header of the source.
    Precompile,
    Using(&'a Precompiled),
    /// The caller's own commands make a file of this name, which is no object.
    Making(&'static str),
}

impl<'a> Mode<'a> {
    /// The precompiled header that the compile starts from.
    pub(crate) fn header(self) -> Option<&'a Precompiled> {
        if let Self::Using(header) = self { Some(header) } else { None }
    }
}

/// Ways to the same object that are quicker, but may fail where the plain compile would not.
#[derive(Clone, Copy, Default)]
pub struct Shortcuts<'a> {
    pub mode: Mode<'a>,
    /// Whether the caller runs the compiler's steps one by one, which leaves their files beside the object.
    pub by_steps: bool,
    pub stages: Option<&'a dyn Stages>,
    pub launcher: Option<&'a Launcher>,
    /// Whether a failure will be retried without shortcuts.
    pub is_trial: bool,
}

/// What a build does for the stages of one of nvcc's compiles.
pub trait Stages: Sync {
    /// Runs `work` as one more job if a processor and memory are free now, and gives whether it ran.
    fn try_extra_job(&self, work: &mut dyn FnMut()) -> bool;

    /// Notes that a stage starts. The result is to be called at its end, with whether a cache had it.
    fn start(&self, stage: String) -> Box<dyn FnOnce(bool) + '_>;

    /// The macro that has the extension's name, and so differs between builds that share all else.
    fn name_macro(&self) -> &str;

    /// Brings an entry from the shared cache into the store, and gives whether there was one.
    fn fetch(&self, key: Key) -> bool;

    fn share(&self, key: Key, manifest: &Manifest);
}

pub struct Precompiled {
    pub file: PathBuf,
    /// The headers that went into the precompiled header. gcc does not list them when it uses it.
    pub headers: Vec<PathBuf>,
    /// The source of the precompiled header, which is not an input of the compiles that use it.
    pub source: PathBuf,
    /// A moment from before `headers` were checked for changes.
    pub checked_from: Moment,
}

impl Precompiled {
    /// Starts the names of the temporary files that a header is made from. clang lists them for each compile that uses it.
    pub const TEMPORARY: &str = "ferrule-precompiled";
}
