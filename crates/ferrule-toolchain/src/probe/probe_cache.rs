//! Caches a probe's answer for later builds, while the files and folders that it names are
//! unchanged.
//!
//! For a small source, probing takes half as long as compiling.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use ferrule_cache::{FileId, KeyBuilder, Stamp, Store};
use ferrule_sys::{Error, argv, find_program};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::probe::parts::Parts;
use crate::probe::question::Question;

/// Options that let files which the answer does not name change the answer.
const UNCACHEABLE_OPTIONS: &[&str] =
    &["-B", "--sysroot", "-specs", "--specs", "--config", "--gcc-", "-wrapper", "@"];

pub(crate) trait Answer: Serialize + DeserializeOwned {
    fn parts(&self) -> &Parts;

    /// The folders that the answer lists. It holds only while each is still absent, or still the
    /// same folder.
    fn folders(&self) -> Vec<&PathBuf>;
}

type Guard = (Vec<Option<Stamp>>, Vec<Option<FileId>>);

/// Whether the answer to a command with these options can be checked later.
pub(crate) fn can_keep<'a>(mut options: impl Iterator<Item = &'a OsString>) -> bool {
    !options.any(|word| UNCACHEABLE_OPTIONS.iter().any(|it| argv::starts_with(word, it)))
}

/// The cached answer to `question`, or else the result of `ask`. `key` covers the compiler. Paths
/// in the scratch folder do not affect the answer, so they are left out of the key.
pub(crate) fn cached_probe<T: Answer>(
    store: &Store,
    key: KeyBuilder,
    question: &Question,
    ask: impl FnOnce() -> Result<Option<T>, Error>,
) -> Result<Option<T>, Error> {
    let Question { runner, command, .. } = *question;
    let matters = |word: &&OsString| {
        let is_macro = argv::starts_with(word, "-D") && word.len() > 2;
        !is_macro && !PathBuf::from(word).starts_with(runner.scratch)
    };
    let key = key.text("workdir", runner.workdir);
    let key =
        key.texts("programs", runner.env.programs()).texts("libraries", runner.env.library_path());
    let key = key.texts("word", command.iter().filter(matters)).finish();
    if let Some((answer, guard)) = store.note::<(T, Guard)>(key)
        && guard == guard_of(&answer, question)
    {
        return Ok(Some(answer));
    }
    let started = Instant::now();
    let Some(answer) = ask()? else { return Ok(None) };
    let was_quick = started.elapsed().as_secs() == 0;
    let guard = guard_of(&answer, question);
    // Cache the answer only if the probe was quick and nothing changed lately. A change while it
    // ran would be in the guard, but perhaps not in the answer.
    let folders =
        answer.folders().into_iter().filter_map(|it| Stamp::at(&runner.workdir.join(it)).ok());
    if was_quick && guard.0.iter().flatten().copied().chain(folders).all(|it| it.is_settled()) {
        store.set_note(key, &(&answer, guard));
    }
    Ok(Some(answer))
}

fn guard_of(answer: &impl Answer, question: &Question) -> Guard {
    let runner = question.runner;
    let Parts { programs, program_folders, files, listed_folders, absent } = answer.parts();
    let searched = [program_folders.clone(), runner.env.programs()].concat();
    let programs = programs.iter().map(|name| find_program(&searched, name).unwrap_or_default());
    // clang reads configuration files from its own folder.
    let home =
        question.program().canonicalize().ok().and_then(|real| Some(real.parent()?.to_path_buf()));
    let watched = programs
        .chain(files.iter().chain(&searched).chain(listed_folders).chain(absent).cloned())
        .chain(home);
    let stamp = |path: &PathBuf| Stamp::at(&runner.workdir.join(path)).ok();
    let folders = answer.folders().into_iter().map(|folder| Some(stamp(folder)?.id));
    (watched.map(|path| stamp(&path)).collect(), folders.collect())
}
