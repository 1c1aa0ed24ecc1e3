//! `ferrule cache`

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use ferrule_cache::{Index, Removal, Store};
use ferrule_engine::{Env, Error, parse_size};
use ferrule_remote::bundle::Counts;
use ferrule_remote::{Keys, REMOTE_CACHE, SharedCache, bundle};
use ferrule_sys::Cancel;
use serde_json::{Value, json};

use crate::answer::{Answer, ago, count, timestamp};
use crate::terminal::Terminal;
use crate::totals;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the extensions, the most recently used first
    List,
    /// Show where the cache is, what takes its space, and its hits and misses
    Stats,
    /// Check every file against its digest, and set the damaged ones aside
    Verify,
    /// Remove the least recently used entries
    Prune {
        /// Shrink to this size, such as 2GB [default: the cache's limit]
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        max_size: Option<u64>,
        /// Also remove what has not been used for this long, such as 30d
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
    },
    /// Remove everything that Ferrule has stored, except what running builds need
    Clean,
    /// Upload the extensions and object files to the shared cache
    Push,
    /// Write the extensions to one file, for another machine
    Export { file: PathBuf },
    /// Add the extensions in such a file. They then load even with no compiler
    Import {
        file: PathBuf,
        /// Refuse a file that unpacks to more than this
        #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "16GiB")]
        max_size: u64,
    },
}

pub(crate) fn run(
    arguments: &Arguments,
    env: &Env,
    terminal: &mut Terminal,
) -> Result<Answer, Error> {
    let store = Store::open(env.cache_dir()?);
    // Fail if the cache cannot be read, since it would otherwise look empty.
    if let Err(error) = fs_err::read_dir(store.root())
        && error.kind() != io::ErrorKind::NotFound
    {
        return Err(error.into());
    }
    let (text, value, is_success) = match &arguments.action {
        Action::List => list(&store),
        Action::Stats => stats(&store, env.cache_size_limit()?),
        Action::Verify => verify(&store, terminal)?,
        Action::Prune { max_size, older_than } => {
            let size = max_size.or(env.cache_size_limit()?).unwrap_or(u64::MAX);
            removed(store.prune(size, *older_than))?
        }
        Action::Clean => removed(store.clean())?,
        Action::Push => push(&store, env, terminal)?,
        Action::Export { file } => {
            let (file, keys) = (env.absolute(file), &Keys::from_env(env)?);
            carry("export", &file, terminal, |stop| bundle::export(&store, &file, keys, stop))?
        }
        Action::Import { file, max_size } => {
            let (file, keys) = (env.absolute(file), &Keys::from_env(env)?);
            carry("import", &file, terminal, |stop| {
                bundle::import(&store, &file, keys, *max_size, stop)
            })?
        }
    };
    Ok(Answer::choose(arguments.json, text, &value).with_success(is_success))
}

/// The text, the JSON, and whether all is well.
type Summary = (String, Value, bool);

fn list(store: &Store) -> Summary {
    let mut products = store.products(Index::Extensions);
    products.sort_by_key(|(manifest, _)| Reverse(manifest.used));
    let (mut lines, mut values, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for (manifest, artifact) in products {
        let path = store.path(&artifact);
        let (Ok(metadata), true) = (path.metadata(), seen.insert(path.clone())) else { continue };
        let file_name = artifact.name.to_string_lossy();
        let stem = file_name.trim_end_matches(".so").trim_end_matches(".pyd");
        // Python's own suffix has a tag before that, such as `cpython-311-x86_64-linux-gnu`.
        let untagged =
            stem.rsplit_once('.').filter(|(_, tag)| tag.starts_with("cp") && tag.contains('-'));
        let (name, size) = (untagged.map_or(stem, |(name, _)| name), metadata.len());
        let (shown_size, used) = (ByteSize(size).to_string(), ago(manifest.used));
        lines.push(format!("{name:<24} {shown_size:>10}  {used:<16} {}", path.display()));
        values.push(json!({
            "name": name,
            "size": size,
            "last_used": timestamp(manifest.used),
            "path": path.to_string_lossy(),
        }));
    }
    let text =
        if lines.is_empty() { "The cache has no extensions.".into() } else { lines.join("\n") };
    (text, json!({"extensions": values}), true)
}

fn stats(store: &Store, limit: Option<u64>) -> Summary {
    let mut sizes = BTreeMap::<_, u64>::new();
    store.inventory().iter().for_each(|item| *sizes.entry(item.kind()).or_default() += item.size);
    let size = sizes.values().sum();
    let distinct = |index| {
        let paths = store.products(index).into_iter().map(|(_, artifact)| store.path(&artifact));
        paths.filter(|path| path.exists()).collect::<HashSet<_>>().len()
    };
    let (extensions, objects) = (distinct(Index::Extensions), distinct(Index::Objects));
    let mut lines = vec![
        format!("Folder:     {}", store.root().display()),
        format!("Extensions: {extensions}"),
        format!("Objects:    {objects}"),
        format!("Limit:      {}", limit.map_or("none".into(), |limit| ByteSize(limit).to_string())),
        format!("Size:       {}", ByteSize(size)),
    ];
    lines.extend(
        sizes
            .iter()
            .map(|(kind, size)| format!("  {}: {}", kind.replace('_', " "), ByteSize(*size))),
    );
    let counts = store.counts().into();
    lines.extend(totals::lines(&counts));
    let value = json!({
        "folder": store.root().to_string_lossy(),
        "extensions": extensions,
        "objects": objects,
        "limit": limit,
        "size": size,
        "sizes": sizes,
        "counts": totals::to_json(&counts),
    });
    (lines.join("\n"), value, true)
}

fn verify(store: &Store, terminal: &mut Terminal) -> Result<Summary, Error> {
    let (mut checked, mut damaged) = (0, Vec::new());
    for item in store.inventory() {
        if terminal.interpreter.is_interrupted() {
            return Err(Error::Interrupted);
        }
        if let Some(files) = store.verify(&item) {
            checked += 1;
            damaged.extend(files.iter().map(|file| file.to_string_lossy().into_owned()));
        }
    }
    let mut lines: Vec<_> = damaged.iter().map(|file| format!("damaged: {file}")).collect();
    let finding = match damaged.len() {
        0 => "no damage.".into(),
        some => format!("{some} damaged. They will be built again when needed."),
    };
    lines.push(format!("Checked {}, and found {finding}", count(checked, "entry", "entries")));
    Ok((lines.join("\n"), json!({"checked": checked, "damaged": damaged}), damaged.is_empty()))
}

fn push(store: &Store, env: &Env, terminal: &mut Terminal) -> Result<Summary, Error> {
    let cancel = Cancel::default();
    let unset = || Error::Invalid(format!("set {REMOTE_CACHE} to the shared cache to upload to"));
    let cache = SharedCache::from_env(env, &cancel)?.ok_or_else(unset)?.patient();
    let workspace = store.workspace()?;
    let mut upload = |index, manifests: Vec<_>| {
        let mut uploaded = 0;
        for (key, manifest) in manifests {
            if terminal.interpreter.is_interrupted() {
                return Err(Error::Interrupted);
            }
            let shared = cache.share((index, key), &manifest, &workspace);
            uploaded += usize::from(shared.map_err(|failure| Error::Setup {
                problem: format!("cannot write to the shared cache `{cache}`: {failure}"),
                hint: "check its address, and that this machine may write to it".into(),
            })?);
        }
        Ok(uploaded)
    };
    let extensions = upload(Index::Extensions, store.manifests(Index::Extensions))?;
    let objects = upload(Index::Objects, store.manifests(Index::Objects))?
        + upload(Index::Precompiled, store.support_objects())?;
    let text = format!(
        "Uploaded {} and {} to `{cache}`.",
        count(extensions, "extension", "extensions"),
        count(objects, "object file", "object files")
    );
    Ok((text, json!({"extensions": extensions, "objects": objects}), true))
}

/// Runs `work`, and passes it a function that fails once the user has pressed Ctrl-C.
fn carry(
    verb: &str,
    file: &Path,
    terminal: &mut Terminal,
    work: impl FnOnce(&mut dyn FnMut() -> io::Result<()>) -> io::Result<Counts>,
) -> Result<Summary, Error> {
    let mut is_interrupted = false;
    let result = work(&mut || {
        is_interrupted = terminal.interpreter.is_interrupted();
        if is_interrupted { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    });
    let refusal = |cause: &dyn Display| {
        Error::Invalid(format!("cannot {verb} `{}`: {cause}", file.display()))
    };
    match result {
        _ if is_interrupted => Err(Error::Interrupted),
        Err(error) => Err(refusal(&error)),
        Ok(Counts { extensions: 0, support_objects: 0 }) => {
            Err(refusal(&"there are no extensions"))
        }
        Ok(Counts { extensions, support_objects }) => {
            let mut parts = vec![count(extensions, "extension", "extensions")];
            parts.extend(
                (support_objects > 0)
                    .then(|| count(support_objects, "support object", "support objects")),
            );
            let value = json!({"extensions": extensions, "file": file.to_string_lossy()});
            Ok((format!("{} {verb}ed.", parts.join(" and ")), value, true))
        }
    }
}

fn removed(Removal { entries, freed, remaining, failure }: Removal) -> Result<Summary, Error> {
    if let Some(error) = failure {
        return Err(error.into());
    }
    let text = format!(
        "Removed {} ({}). {} is left.",
        count(entries, "entry", "entries"),
        ByteSize(freed),
        ByteSize(remaining)
    );
    Ok((text, json!({"removed": entries, "freed": freed, "size": remaining}), true))
}
