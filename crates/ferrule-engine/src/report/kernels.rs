//! Tells of a new build's kernels: their spills, and how their resources changed since the build before.

use std::path::PathBuf;

use ferrule_cache::{Key, Store};
use ferrule_inspect::gpu::{self, Kernel};
use ferrule_sys::Env;

use crate::fallback_store;
use crate::observer::{Emit, Event};
use crate::report::history::LastBuild;

/// The build's key, its kernels, and what changed.
type Note = (Key, Vec<Kernel>, Vec<String>);

/// `objects` are the extension's own, so that the kernels of a static library are left out.
pub(crate) fn tell(name: &str, build: Key, objects: &[PathBuf], store: &Store, emit: Emit) {
    let kernels =
        Vec::from_iter(objects.iter().flat_map(|it| gpu::kernels(it).unwrap_or_default()));
    let before = store.note::<Note>(key(name)).map(|(_, kernels, _)| kernels).unwrap_or_default();
    let changes = gpu::changes(&before, &kernels);
    changes.iter().for_each(|it| emit(Event::Notice(it.clone())));
    gpu::spill_warning(&kernels).into_iter().for_each(|it| emit(Event::Warning(it)));
    store.set_note(key(name), &(build, kernels, changes));
}

/// How `build` changed the resources of the extension's kernels, with a line for each kernel.
pub fn kernel_changes(name: &str, build: &LastBuild, env: &Env) -> Vec<String> {
    let mut notes = fallback_store::all_stores(env).filter_map(|it| it.note::<Note>(key(name)));
    notes.find(|(key, ..)| *key == build.key).map(|(.., changes)| changes).unwrap_or_default()
}

fn key(name: &str) -> Key {
    Key::builder("kernels 1").text("name", name).finish()
}
