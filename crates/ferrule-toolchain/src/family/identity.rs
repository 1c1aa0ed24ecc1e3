//! A digest that tells one compiler from another, without running either.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use ferrule_cache::{Digest, Files, Key, KeyBuilder, os};
use ferrule_sys::{Env, argv, is_binary};

use crate::discover::compilers::locate;

/// What a wrapper is likely to look up on `PATH`, besides its own name.
const WRAPPED: &[&str] = &["cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc"];

pub(crate) fn identify(words: &[OsString], env: &Env, files: &Files) -> io::Result<Digest> {
    identify_in(Path::new(""), words, env, files)
}

/// Like [`identify`], with `home` left out of the program's path.
pub(crate) fn identify_in(
    home: &Path,
    words: &[OsString],
    env: &Env,
    files: &Files,
) -> io::Result<Digest> {
    let mut key = identify_program(Key::builder("compiler"), words[0].as_ref(), home, env, files)?;
    for word in &words[1..] {
        // After a launcher comes the compiler itself.
        key = match Some(word)
            .filter(|word| !argv::starts_with(word, "-"))
            .and_then(|word| locate(env, word))
        {
            Some(program) => identify_program(key, &program, "".as_ref(), env, files)?,
            None => key.text("argument", word),
        };
    }
    Ok(key.finish().digest())
}

/// Adds a program's identity to `key`. That is not its path as spelt, since `c++`, `g++` and
/// `/usr/bin/g++-12` can be one compiler.
fn identify_program(
    key: KeyBuilder,
    program: &Path,
    home: &Path,
    env: &Env,
    files: &Files,
) -> io::Result<KeyBuilder> {
    let real = os::canonical(program)?;
    let key = key.digest("content", files.fingerprint(&real)?.0);
    let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let (name, real_name, is_binary) = (name_of(program), name_of(&real), is_binary(&real));
    if is_binary && real_name.trim_end_matches(".exe") == "nvcc" {
        // Leave out nvcc's path. Its tools are recorded relative to it, so the same toolkit in
        // another environment can match.
        return Ok(key);
    }
    let key = key.text("location", real.strip_prefix(home).unwrap_or(&real));
    if is_binary && real_name.contains("clang") {
        // clang takes its target and its language from the name that it is called by.
        let target = name.find("clang").map_or("", |start| &name[..start]);
        let driver = ["++", "-cl"].into_iter().find(|mark| name[target.len()..].contains(mark));
        return Ok(key.text("target", target).texts("driver", driver));
    }
    if is_binary && (real_name.contains("gcc") || real_name.contains("++")) {
        return Ok(key);
    }
    // A wrapper runs some compiler that it finds on PATH, usually after itself.
    let mut key = key.text("name", &name);
    for wrapped in WRAPPED.iter().copied().chain([name.as_str()]) {
        let found = env.programs().into_iter().map(|folder| folder.join(wrapped).canonicalize());
        if let Some(next) = found.flatten().find(|found| *found != real) {
            key = key.text(wrapped, next);
        }
    }
    Ok(key)
}
