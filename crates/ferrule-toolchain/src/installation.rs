//! Lets a copy of gcc or clang in another folder share results with the original.
//!
//! Both find their programs and headers relative to their own folder. So two copies are one compiler
//! if they have the same content, and report the same paths once each one's folder is taken out. The
//! files in that folder are then facts under `Root::Compiler`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Digest, Key, Location, Recorder, Root, Uncacheable, os};
use ferrule_sys::{Env, Error, Runner};
use serde::{Deserialize, Serialize};

use crate::args::flags;
use crate::family::role::{self, Role};
use crate::probe::parts::Parts;
use crate::probe::search_path::Probe;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Installation {
    /// The folder above the compiler's `bin`.
    pub home: OsString,
    /// Stands for the compiler in keys, and has no path in `home`.
    pub identity: Digest,
}

/// `None` for the system's own compilers, which are at the same path on every machine. They also
/// name `/usr/include` outright, and that could not be told from a path in their own folder.
pub(crate) fn home_of(program: &Path) -> Option<PathBuf> {
    let real = os::canonical(program).ok().filter(|_| cfg!(target_os = "linux"))?;
    let home = real.parent().filter(|it| it.ends_with("bin"))?.parent()?;
    (home != Path::new("/") && !home.starts_with("/usr")).then(|| home.into())
}

/// A digest of where the compiler looks and what it runs, apart from the path of `home`.
pub(crate) fn layout(
    runner: &Runner,
    program: &Path,
    home: &Path,
) -> Result<Option<Digest>, Error> {
    let Some(probe) = Probe::of_gnu(runner, vec![program.into()], "c++", &[])? else {
        return Ok(None);
    };
    let Probe { quote, angle, missing, duplicates, parts, .. } = probe;
    let Parts { mut programs, program_folders, mut files, listed_folders, absent } = parts;
    programs.retain(|it| it != program);
    let without_home =
        |path: &PathBuf| path.strip_prefix(home).map_or(path.clone(), |it| Path::new("~").join(it));
    // These two are in the order of their full paths.
    for list in [&mut programs, &mut files] {
        list.sort_by_cached_key(without_home);
    }
    let lists = [
        quote,
        angle,
        missing,
        duplicates,
        programs,
        program_folders,
        files,
        listed_folders,
        absent,
    ];
    let key = lists.iter().fold(Key::builder("layout"), |key, list| {
        key.text("list", "").texts("path", list.iter().map(without_home))
    });
    Ok(Some(key.finish().digest()))
}

/// Ties a step's result to the compiler's folder, if the path of that folder may be in the `product`.
/// So does a flag or a variable that names the folder, since it would not move with the compiler.
pub(crate) fn pin_if_named(
    recorder: &mut Recorder,
    flags: &[OsString],
    product: &Path,
    env: &Env,
) -> Result<(), Uncacheable> {
    let Some(home) = &recorder.roots.compiler else { return Ok(()) };
    let names_it = |text: &[u8]| text.contains_str(home.as_os_str().as_encoded_bytes());
    let variables = role::shaping(Role::Host).filter_map(|name| env.raw(name));
    // Debugging information and the code for link-time optimisation may be compressed.
    let is_named = flags::keeps_paths(flags, true)
        || flags::has_option(flags, &["-flto"])
        || flags.iter().map(|it| &**it).chain(variables).any(|it| names_it(it.as_encoded_bytes()))
        || product.exists() && names_it(&fs_err::read(product)?);
    if is_named {
        recorder.pin(Location { root: Root::Compiler, path: PathBuf::new() }, home);
    }
    Ok(())
}
