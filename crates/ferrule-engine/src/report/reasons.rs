//! Puts a miss into words. Each reason completes "it was built because".

use std::collections::HashSet;

use bstr::ByteSlice;
use ferrule_cache::{KeyBuilder, Miss};

use crate::plan::revision::Revision;
use crate::plan::steps::{Compile, Plan};
use crate::report::history::{self, LastBuild, Outcome};

const NAMES_LISTED: usize = 4;

const NO_EARLIER_BUILD: &str = "this cache had no earlier build of it";
const REMOVED: &str = "its entry had been removed from the cache";

/// The reason for a miss, or `None` if nothing is stored under the key.
pub(crate) fn describe(miss: &Miss) -> Option<String> {
    Some(match miss {
        Miss::Unknown => return None,
        Miss::Removed => REMOVED.into(),
        Miss::Damaged(path) => format!("`{}` in the cache was damaged", path.display()),
        Miss::Changed(path) => format!("`{}` changed", path.display()),
        Miss::ToolChanged(path) => format!("the toolchain changed, at `{}`", path.display()),
        Miss::Appeared(path) => format!("`{}` appeared on a search path", path.display()),
        Miss::Vanished(path) => format!("`{}` is gone", path.display()),
        Miss::Moved(path) => {
            format!("the code holds the path of a folder that is now `{}`", path.display())
        }
    })
}

/// The kind of a miss, under which it is counted.
pub(crate) fn kind_of(miss: &Miss) -> &'static str {
    match miss {
        Miss::Unknown => "the source, the flags or the compiler were new",
        Miss::Removed => REMOVED,
        Miss::Damaged(_) => "its entry was damaged",
        Miss::Changed(_) | Miss::Appeared(_) | Miss::Vanished(_) => "a header or a library changed",
        Miss::ToolChanged(_) => "the toolchain changed",
        Miss::Moved(_) => "the code holds the path of a folder that moved",
    }
}

/// Why the whole extension missed. `last` is the build before this one.
pub(crate) fn for_extension(miss: &Miss, plan: &Plan, last: Option<&LastBuild>) -> String {
    describe(miss).unwrap_or_else(|| match last {
        None => NO_EARLIER_BUILD.into(),
        Some(last) if last.key != plan.key => difference(last, plan),
        Some(last) => for_the_same_request(last),
    })
}

/// How the shared cache's build differs from this one. `last` gives the last build that was uploaded
/// under the extension's name.
pub(crate) fn for_shared_cache(
    miss: &Miss,
    plan: &Plan,
    last: impl FnOnce() -> Option<LastBuild>,
) -> Option<String> {
    let by_request = || last().filter(|it| it.key != plan.key).map(|it| difference(&it, plan));
    match miss {
        Miss::Removed => Some("the shared cache has lost its files".into()),
        _ => describe(miss)
            .or_else(by_request)
            .map(|it| format!("compared with the shared cache's build, {it}")),
    }
}

pub(crate) fn for_source(miss: &Miss, compile: &Compile, last: Option<&LastBuild>) -> String {
    describe(miss).unwrap_or_else(|| {
        let Some(last) = last else { return NO_EARLIER_BUILD.into() };
        let (name, new) = (compile.unit.file_name(), &compile.key);
        // Sources in different folders may share a name.
        let namesakes =
            last.compiles.iter().filter(|(other, _)| *other == name).map(|(_, key)| key);
        let Some(old) = namesakes.max_by_key(|old| old.values("source") == new.values("source"))
        else {
            return "the build before it did not have this source".into();
        };
        let edit =
            (old.values("source") != new.values("source")).then(|| format!("`{name}` changed"));
        let reasons =
            Vec::from_iter(edit.into_iter().chain(command_difference(old, new, "compile")));
        if reasons.is_empty() { for_the_same_request(last) } else { reasons.join(", and ") }
    })
}

/// Why a link missed. `has_new_objects` says that some source was compiled in this build.
pub(crate) fn for_link(
    miss: &Miss,
    has_new_objects: bool,
    plan: &Plan,
    last: Option<&LastBuild>,
) -> String {
    let changed_command = || command_difference(&last?.link, &plan.link_key, "link");
    let new_objects = || has_new_objects.then(|| "it has new objects".into());
    describe(miss)
        .or_else(changed_command)
        .or_else(new_objects)
        .unwrap_or("this cache had no link of these objects".into())
}

fn for_the_same_request(last: &LastBuild) -> String {
    match &last.outcome {
        Outcome::Unfinished => "the build before it did not finish".into(),
        Outcome::Built | Outcome::Fetched => REMOVED.into(),
        Outcome::NotCached(why) => format!("the build before it was not cached: {why}"),
        Outcome::Failed => "the build before it failed".into(),
    }
}

fn difference(last: &LastBuild, plan: &Plan) -> String {
    let compiles = history::compiles(&plan.compiles);
    let [old, new] = [&last.compiles, &compiles]
        .map(|all| all.iter().map(|(name, _)| name.as_bytes()).collect::<Vec<_>>());
    if old != new {
        return format!("the list of sources changed ({})", changes(&old, &new));
    }
    let pairs =
        || last.compiles.iter().zip(&compiles).map(|((name, old), (_, new))| (name, old, new));
    let edited = pairs().filter(|(_, old, new)| old.values("source") != new.values("source"));
    let edited: Vec<_> = edited.map(|(name, ..)| name.as_bytes()).collect();
    let edit = (!edited.is_empty()).then(|| format!("{} changed", list(&edited)));
    let command = pairs().find_map(|(_, old, new)| command_difference(old, new, "compile"));
    let command = command.or_else(|| command_difference(&last.link, &plan.link_key, "link"));
    let reasons: Vec<_> = edit.into_iter().chain(command).collect();
    if reasons.is_empty() { "the request changed".into() } else { reasons.join(", and ") }
}

fn command_difference(old: &KeyBuilder, new: &KeyBuilder, step: &str) -> Option<String> {
    let tags = [
        "revision",
        "compiler",
        "wrapped",
        "variable",
        "processor",
        "gpus",
        "word",
        "flag",
        "anchor",
        "path",
    ];
    let tag = tags.into_iter().find(|tag| old.values(tag) != new.values(tag))?;
    let changes = changes(&old.values(tag), &new.values(tag));
    Some(match tag {
        "revision" if new.values(tag) == [Revision::Cut.text().as_bytes()] => {
            "Ferrule was upgraded".into()
        }
        // The revision of C also follows the words in its files.
        "revision" => "a C file or its flags changed, or Ferrule was upgraded".into(),
        "compiler" => "the compiler changed".into(),
        "wrapped" => format!("the compiler's wrapper runs another command ({changes})"),
        "variable" => format!("the environment changed ({changes})"),
        "processor" => "the flags say `native`, and the processor changed".into(),
        "gpus" => "the flags say `native`, and the GPUs changed".into(),
        "word" => format!("the {step} flags changed ({changes})"),
        _ => format!("the folders or files on the {step} command changed"),
    })
}

pub(crate) fn changes(old: &[&[u8]], new: &[&[u8]]) -> String {
    let only_in = |these: &[&[u8]], others: &[&[u8]], verb: &str| {
        let others: HashSet<_> = others.iter().collect();
        let only: Vec<_> = these.iter().filter(|item| !others.contains(item)).copied().collect();
        (!only.is_empty()).then(|| format!("{verb} {}", list(&only)))
    };
    let parts = [only_in(new, old, "added"), only_in(old, new, "removed")];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() { "in order or number".into() } else { parts.join("; ") }
}

fn list(items: &[&[u8]]) -> String {
    let shown = items.iter().take(NAMES_LISTED).map(|item| format!("`{}`", item.as_bstr()));
    let shown = shown.collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(NAMES_LISTED) {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}
