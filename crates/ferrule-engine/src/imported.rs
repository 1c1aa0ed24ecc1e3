//! Builds that were made elsewhere: read-only layers, and what stands in where nothing can be built.

use std::path::PathBuf;

use ferrule_cache::{Checker, Index, KeyBuilder, Miss, Passport, Store};
use ferrule_inspect::gpu::runs_on;
use ferrule_toolchain::Env;

use crate::portable::{Portable, code_names};
use crate::{Built, Error, Event, Front, Host, Spec, gpu, history};

pub(crate) const NO_BUILD: &str = "FERRULE_NO_BUILD";
pub(crate) const LAYERS: &str = "FERRULE_CACHE_LAYERS";
/// The fields of a portable request, and what people call them.
const FIELDS: &[(&str, &str)] = &[
    ("system", "the system differs"),
    ("Python", "Python differs"),
    ("torch", "torch differs"),
    ("interface", "the loader differs"),
    ("dependency", "the dependencies differ"),
    ("word", "the flags differ"),
    ("flag", "the search folders differ"),
    ("inline", "the inline sources differ"),
    ("text", "the inline source differs"),
    ("path", "the files on the command differ"),
    ("processor", "the flags say `native`, and the processor differs"),
];

pub(crate) fn layer_folders(env: &Env) -> Vec<PathBuf> {
    let folders = env.get(LAYERS).into_iter().flat_map(std::env::split_paths);
    folders.filter(|it| !it.as_os_str().is_empty()).map(|it| env.absolute(it)).collect()
}

/// The cache comes first, since a read-only one is as good as a layer.
pub(crate) fn layers(env: &Env) -> impl Iterator<Item = Store> {
    env.cache_dir().into_iter().chain(layer_folders(env)).map(Store::read_only)
}

pub(crate) fn warn_of_missing_layers(env: &Env, front: &mut dyn Front) {
    for folder in layer_folders(env).iter().filter(|folder| !folder.is_dir()) {
        let warning = format!("{LAYERS} names `{}`, which is not a folder", folder.display());
        front.event(Event::Warning(warning));
    }
}

/// An imported build that matches in all but the toolchain, or else `obstacle` with what differed.
pub(crate) fn stand_in(
    obstacle: Error,
    spec: &Spec,
    host: &Host,
    env: &Env,
    front: &mut dyn Front,
) -> Result<Built, Error> {
    let portable = Portable::of(spec, host, env)?;
    let name = spec.product_name(host.platform);
    let mut difference = None;
    for layer in layers(env).filter(|layer| layer.has_index(Index::Imported)) {
        let gpus = Gpus::wanted(spec, host, env, front)?;
        let found = Checker::new(&layer).look_up_where(
            Index::Imported,
            portable.request.finish(),
            &[&portable.roots],
            |manifest| manifest.passport().is_some_and(|it| gpus.lacking_in(&it).is_none()),
        );
        match found {
            Ok(hit) => {
                let (digest, store) = (hit.manifest.artifact.digest, layer.root().into());
                return Ok(Built {
                    path: hit.path,
                    cached: true,
                    digest,
                    store,
                    dll_folders: Vec::new(),
                });
            }
            Err(Miss::Unknown) => {
                let manifests = layer.manifests(Index::Imported).into_iter().map(|(_, it)| it);
                let passports =
                    manifests.filter(|it| it.artifact.name == *name).flat_map(|it| it.passport());
                let all = passports.map(|it| differences(&it, &portable.request, &gpus));
                difference = difference.or(all.min_by_key(Vec::len).map(|it| it.join(", and ")));
            }
            Err(miss) => difference = history::describe(&miss),
        }
    }
    let difference = difference.map(|it| format!("the imported build does not match: {it}"));
    if matches!(obstacle, Error::Setup { .. }) {
        warn_of_missing_layers(env, front);
    }
    Err(match (obstacle, difference) {
        (Error::NotBuilt(_) | Error::Setup { .. }, Some(it)) if env.is_on(NO_BUILD) => {
            Error::NotBuilt(it)
        }
        (Error::Setup { problem, .. }, None) if env.is_on(NO_BUILD) => {
            Error::NotBuilt(format!("no build of that name has been imported, and {problem}"))
        }
        (Error::Setup { problem, hint }, Some(it)) => {
            Error::setup(format!("{problem}; {it}"), hint)
        }
        (obstacle, _) => obstacle,
    })
}

fn differences(passport: &Passport, request: &KeyBuilder, gpus: &Gpus) -> Vec<String> {
    let differing = FIELDS.iter().filter_map(|&(tag, phrase)| {
        let (old, new) = (passport.request.values(tag), request.values(tag));
        (old != new).then(|| match (tag, &old[..], &new[..]) {
            ("text" | "processor", ..) => phrase.into(),
            ("word" | "flag" | "path", ..) => {
                format!("{phrase} ({})", history::changes(&old, &new))
            }
            (_, [old], [new]) => {
                let [old, new] = [old, new].map(|it| String::from_utf8_lossy(it));
                format!("{phrase} (`{old}` there, `{new}` here)")
            }
            _ => format!("{phrase} ({})", history::changes(&old, &new)),
        })
    });
    let lack = gpus.lacking_in(passport).map(|gpu| {
        format!("it has no code for {gpu}, only for {}", passport.architectures.join(", "))
    });
    let all: Vec<_> = differing.chain(lack).collect();
    if all.is_empty() { vec!["its folders are laid out otherwise".into()] } else { all }
}

enum Gpus {
    /// The caller named them, so just this code is wanted.
    Named(Vec<String>),
    Visible(Vec<String>),
}

impl Gpus {
    fn wanted(spec: &Spec, host: &Host, env: &Env, front: &mut dyn Front) -> Result<Self, Error> {
        if !gpu::has_kernels(spec) {
            return Ok(Self::Named(Vec::new()));
        }
        Ok(match gpu::named_architectures(spec, host, env, front)? {
            Some(flags) => Self::Named(code_names(&flags)),
            None => Self::Visible(gpu::visible(spec, host, env, front)),
        })
    }

    /// A passport names none if the flags do, and those have been compared.
    fn lacking_in(&self, passport: &Passport) -> Option<&String> {
        let code = Some(&passport.architectures).filter(|code| !code.is_empty())?;
        match self {
            Self::Named(names) => names.iter().find(|name| !code.contains(name)),
            Self::Visible(gpus) => gpus.iter().find(|gpu| !code.iter().any(|it| runs_on(it, gpu))),
        }
    }
}
