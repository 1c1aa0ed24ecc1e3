//! Keeps a probe's answer for later builds, for as long as nothing that it speaks of has changed.
//!
//! For a small source, probing takes half as long as compiling.

use std::ffi::OsString;
use std::path::PathBuf;

use ferrule_cache::{FileId, Stamp, find_program};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::probe::Parts;
use crate::{Compiler, Error, Family, NO_FAST_PATHS, Runner, Toolbox, words};

/// With these, files that no answer names could change it.
const UNFORESEEABLE: &[&str] =
    &["-B", "--sysroot", "-specs", "--specs", "--config", "--gcc-", "-wrapper", "@"];

pub(crate) trait Answer: Serialize + DeserializeOwned {
    fn parts(&self) -> &Parts;

    /// Whether these exist, and which of them are one folder, is a part of the answer.
    fn folders(&self) -> Vec<&PathBuf>;
}

type Guard = (Vec<Option<Stamp>>, Vec<Option<FileId>>);

impl Toolbox<'_> {
    /// `command` may name files in the scratch folder, whose paths make no difference.
    pub(crate) fn recall_or_ask<T: Answer>(
        &self,
        subject: &str,
        (compiler, runner, command): (&Compiler, &Runner, &[OsString]),
        ask: impl FnOnce() -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        let is_foreseeable = compiler.is_bare_driver()
            && matches!(compiler.kind().family, Family::Gcc | Family::Clang)
            && !command
                .iter()
                .chain(&compiler.indirect.words)
                .any(|word| UNFORESEEABLE.iter().any(|it| words::starts_with(word, it)));
        if !is_foreseeable || self.env.is_on(NO_FAST_PATHS) {
            return ask();
        }
        let matters = |word: &&OsString| {
            let is_macro = words::starts_with(word, "-D") && word.len() > 2;
            !is_macro && !PathBuf::from(word).starts_with(runner.scratch)
        };
        let key = compiler
            .key("answer 2", self.env)
            .text("subject", subject)
            .text("workdir", runner.workdir);
        let key =
            key.texts("programs", self.env.programs()).texts("libraries", self.env.library_path());
        let key = key.texts("word", command.iter().filter(matters)).finish();
        if let Some((answer, guard)) = self.store.note::<(T, Guard)>(key)
            && guard == guard_of(&answer, compiler, runner)
        {
            return Ok(Some(answer));
        }
        let (Some(answer), asked_for) = timed(ask)? else { return Ok(None) };
        let guard = guard_of(&answer, compiler, runner);
        // A change while the probe ran would be in the guard, but perhaps not in the answer.
        let folders =
            answer.folders().into_iter().filter_map(|it| Stamp::at(&runner.workdir.join(it)).ok());
        if asked_for.as_secs() == 0
            && guard.0.iter().flatten().copied().chain(folders).all(|it| it.is_settled())
        {
            self.store.set_note(key, &(&answer, guard));
        }
        Ok(Some(answer))
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<(T, std::time::Duration), Error> {
    let started = std::time::Instant::now();
    work().map(|result| (result, started.elapsed()))
}

fn guard_of(answer: &impl Answer, compiler: &Compiler, runner: &Runner) -> Guard {
    let Parts { programs, program_folders, files, listed_folders, absent } = answer.parts();
    let searched = [program_folders.clone(), runner.env.programs()].concat();
    let programs = programs.iter().map(|name| find_program(&searched, name).unwrap_or_default());
    // clang reads configuration files from its own folder.
    let home =
        compiler.program().canonicalize().ok().and_then(|real| Some(real.parent()?.to_path_buf()));
    let watched = programs
        .chain(files.iter().chain(&searched).chain(listed_folders).chain(absent).cloned())
        .chain(home);
    let stamp = |path: &PathBuf| Stamp::at(&runner.workdir.join(path)).ok();
    let folders = answer.folders().into_iter().map(|folder| Some(stamp(folder)?.id));
    (watched.map(|path| stamp(&path)).collect(), folders.collect())
}
