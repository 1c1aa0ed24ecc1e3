//! Whether a pip command builds in an isolated environment, which Ferrule does not reach.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_engine::Env;
use ini::Ini;

const OPTION: &str = "no-build-isolation";
const VARIABLE: &str = "PIP_NO_BUILD_ISOLATION";
/// The values of pip's `no-build-isolation` setting that turn isolation off. They are the false
/// ones, because pip stores the value as "build isolation".
const FALSE: &[&str] = &["0", "f", "false", "n", "no", "off"];
const CONFIG_FILE: &str = if cfg!(windows) { "pip.ini" } else { "pip.conf" };

/// The note to show if `command` is a pip command that builds in isolation.
pub fn isolation_note(command: &[OsString], env: &Env) -> Option<String> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let start =
        words.iter().position(|word| program_name(word.trim_start_matches("-m")) == "pip")?;
    let (before, arguments) = words.split_at(start + 1);
    let action = arguments.iter().find(|word| ["install", "wheel"].contains(&&***word))?;
    // pip takes any unambiguous start of an option.
    let is_option = |word: &str| word.starts_with("--no-bu") && OPTION.starts_with(&word[2..]);
    let is_uv = start > 0 && program_name(&before[start - 1]) == "uv";
    if is_uv || arguments.iter().any(|word| is_option(word)) {
        return None;
    }
    // Apply the assignments before the program, as in `env NAME=VALUE pip`.
    let assignments = before.iter().filter_map(|word| word.split_once('='));
    let env = &assignments.fold(env.clone(), |env, (name, value)| env.with(name, value));
    let is_isolated = arguments.iter().any(|word| word == "--isolated");
    let from_variable = env.get(VARIABLE).filter(|_| !is_isolated);
    let setting = from_variable.map(|it| (VARIABLE, it.to_string_lossy().into())).or_else(|| {
        let program = before.iter().rfind(|it| ["pip", "python"].contains(&&*program_name(it)));
        let files = config_files(program.map_or("", |it| it), is_isolated, env);
        Some((OPTION, configured(&files, action)?))
    });
    let misread = match setting {
        Some((_, value)) if FALSE.contains(&value.to_lowercase().as_str()) => return None,
        Some((name, value)) => format!(" pip reads {name}={value} as leaving isolation on."),
        None => String::new(),
    };
    Some(format!(
        "pip builds each package in an isolated environment, which Ferrule does not reach.\
         {misread} Add --no-build-isolation to build with Ferrule."
    ))
}

/// A program's name without its folder and its version: `pip` for `bin/pip3.11`.
fn program_name(word: &str) -> String {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".exe")
        .trim_end_matches(|it: char| it.is_ascii_digit() || it == '.')
        .into()
}

/// The setting's value in pip's configuration files. A later file overrides an earlier one, and the
/// action's own section overrides `global`.
fn configured(files: &[PathBuf], action: &str) -> Option<String> {
    let read = |file| Ini::load_from_str_noescape(&fs_err::read_to_string(file).ok()?).ok();
    let files: Vec<_> = files.iter().rev().filter_map(read).collect();
    [action, "global"].into_iter().find_map(|section| {
        let mut pairs =
            files.iter().filter_map(|it| it.section(Some(section))).flat_map(|it| it.iter());
        let (_, value) = pairs.find(|(key, _)| key.to_lowercase().replace('_', "-") == OPTION)?;
        Some(value.to_string()).filter(|it| !it.is_empty())
    })
}

/// pip's configuration files: the machine's, the user's, the environment's, and `PIP_CONFIG_FILE`.
fn config_files(program: &str, is_isolated: bool, env: &Env) -> Vec<PathBuf> {
    let named = env.path("PIP_CONFIG_FILE");
    if named.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    let shared = env.get("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".as_ref());
    let mut folders: Vec<_> = std::env::split_paths(shared).map(|it| it.join("pip")).collect();
    folders.push("/etc".into());
    if !is_isolated && !named.as_ref().is_some_and(|file| file.exists()) {
        let in_home = |name| env.path("HOME").map(|home| home.join(name));
        let usual = env.path(if cfg!(windows) { "APPDATA" } else { "XDG_CONFIG_HOME" });
        folders.extend(in_home(".pip"));
        folders.extend(usual.or(in_home(".config")).map(|it| it.join("pip")));
    }
    let program = match Path::new(program).iter().count() {
        1 => env.programs().iter().map(|it| it.join(program)).find(|it| it.is_file()),
        _ => Some(env.absolute(program)),
    };
    folders.extend(program.and_then(|it| Some(it.parent()?.parent()?.into())));
    folders.iter().map(|folder| folder.join(CONFIG_FILE)).chain(named).collect()
}
