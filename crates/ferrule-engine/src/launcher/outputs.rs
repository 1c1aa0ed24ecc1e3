//! Writes the object file or the library, and the dependency file, where the caller asked for them.

use std::collections::HashSet;
use std::io;
use std::path::{Component, Path, PathBuf};

use ferrule_cache::{
    Roots, Stamp, Store, open_regular, write_atomically, write_atomically_from, write_program,
};
use ferrule_toolchain::{CompileCommand, SYSTEM_FOLDERS, Setting, settings};

use crate::context::build_context::Made;
use crate::exec::execution::Object;
use crate::launcher::call::Call;

/// Whether each output would be an ordinary file in a folder that exists. A rename must not replace
/// `/dev/null`, a link or the source.
pub(crate) fn are_plain_files(command: &CompileCommand, workdir: &Path) -> bool {
    let mut files = command.dependencies.iter().map(|it| &*it.file).chain([command.product.path()]);
    let id = |file: &Path| Stamp::at(&workdir.join(file)).ok().map(|it| it.id);
    files.all(|file| {
        let path = workdir.join(file);
        let is_free = |_| path.parent().is_some_and(Path::is_dir);
        file != "-"
            && path
                .symlink_metadata()
                .map_or_else(is_free, |found| found.is_file() && id(file) != id(&command.source))
    })
}

pub(crate) fn write(
    call: &Call,
    object: &Object,
    library: Option<&Made>,
    store: &Store,
) -> io::Result<()> {
    let (command, roots) = (&call.command, call.compile.compilation.roots());
    if let Some(wanted) = &command.dependencies {
        let mut headers = files_read(object, roots, store).ok_or(io::ErrorKind::NotFound)?;
        let mut seen = HashSet::from([command.source.clone()]);
        let system = if wanted.lists_system_headers { Vec::new() } else { system_folders(command) };
        headers.retain(|it| {
            seen.insert(it.clone()) && !system.iter().any(|folder| it.starts_with(folder))
        });
        write_atomically(
            &roots.workdir.join(&wanted.file),
            &wanted.text(&command.source, &headers),
        )?;
    }
    let target = &roots.workdir.join(command.product.path());
    match library {
        Some(library) => write_program(target, &fs_err::read(store.path(&library.artifact))?),
        None => write_atomically_from(target, open_regular(&store.path(&object.made.artifact))?),
    }
}

/// The paths are relative where the command's were, since make and ninja know a generated header
/// only by the spelling in its rule.
fn files_read(object: &Object, roots: &Roots, store: &Store) -> Option<Vec<PathBuf>> {
    let as_written = |path: &PathBuf| {
        let relative = path.strip_prefix(&roots.workdir).ok().filter(|it| it.starts_with("../.."));
        relative.unwrap_or(path).to_path_buf()
    };
    let (anchors, compiler) =
        (roots.anchors.iter().map(as_written).collect(), roots.compiler.clone());
    let files = match &object.made.inputs {
        Ok(inputs) => store.files_read(inputs, &Roots { anchors, compiler, ..Roots::default() })?,
        Err(_) if object.untracked_inputs.is_empty() => return None,
        Err(_) => object.untracked_inputs.iter().map(as_written).collect(),
    };
    let without_dot =
        |path: PathBuf| path.components().filter(|it| *it != Component::CurDir).collect();
    Some(files.into_iter().map(without_dot).collect())
}

/// The folders whose headers `-MMD` leaves out. Listing too many headers does no harm, so this need
/// not have all of them.
fn system_folders(command: &CompileCommand) -> Vec<&Path> {
    let (mut system, mut own) =
        (Vec::from_iter(SYSTEM_FOLDERS.iter().map(Path::new)), vec![&*command.source]);
    for (setting, words) in settings(&command.flags) {
        if let Setting::Folder { path, .. } = setting {
            let is_system = ferrule_sys::argv::starts_with(&words[0], "-isystem");
            if is_system { &mut system } else { &mut own }.push(path);
        }
    }
    system.retain(|folder| !own.iter().any(|it| it.starts_with(folder)));
    system
}
