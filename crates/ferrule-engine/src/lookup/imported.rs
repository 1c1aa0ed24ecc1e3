//! Builds that were imported from bundles. One is used when this machine cannot build, if
//! everything but the toolchain matches.

use ferrule_cache::{Checker, Index, KeyBuilder, Miss, PortableManifest};
use ferrule_inspect::gpu::runs_on;

use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::lookup::local::{self, Stored};
use crate::lookup::portable::{Portable, code_names};
use crate::observer::Observer;
use crate::plan::gpu::{cuda, hip, toolkit};
use crate::report::reasons;
use crate::request::Request;

/// The fields of a portable request, and how to say that one differs. Without a phrase, the field's
/// name is used.
const FIELDS: &[(&str, &str)] = &[
    ("system", "the system differs"),
    ("Python", ""),
    (FRAMEWORK.name, ""),
    ("interface", "the loader differs"),
    ("dependency", "the dependencies differ"),
    ("word", "the flags differ"),
    ("flag", "the search folders differ"),
    ("inline", "the inline sources differ"),
    ("text", "the inline source differs"),
    ("path", "the files on the command differ"),
    ("processor", "the flags say `native`, and the processor differs"),
];

/// Finds an imported build that matches in everything but the toolchain. If there is none, fails
/// with `obstacle`, and adds what differed.
pub(crate) fn stand_in(
    obstacle: Error,
    request: Request,
    observer: &mut dyn Observer,
) -> Result<Stored, Error> {
    let Request { spec, host, env, policy } = request;
    let portable = Portable::of(spec, host, env)?;
    let name = spec.product_name(host.platform);
    let mut difference = None;
    for layer in policy.all_layers(env).filter(|layer| layer.has_index(Index::Imported)) {
        let gpus = Gpus::wanted(request, observer)?;
        let found = Checker::new(&layer).look_up_where(
            Index::Imported,
            portable.request.finish(),
            &[&portable.roots],
            |manifest| manifest.portable().is_some_and(|it| gpus.lacking_in(&it).is_none()),
        );
        match found {
            Ok(hit) => {
                return Ok(Stored {
                    path: hit.path,
                    digest: hit.manifest.artifact.digest,
                    store: layer.root().into(),
                });
            }
            Err(Miss::Unknown) => {
                let manifests = layer.manifests(Index::Imported).into_iter().map(|(_, it)| it);
                let portables =
                    manifests.filter(|it| it.artifact.name == *name).flat_map(|it| it.portable());
                let all = portables.map(|it| differences(&it, &portable.request, &gpus));
                difference = difference.or(all.min_by_key(Vec::len).map(|it| it.join(", and ")));
            }
            Err(miss) => difference = reasons::describe(&miss),
        }
    }
    let difference = difference.map(|it| format!("the imported build does not match: {it}"));
    if matches!(obstacle, Error::Setup { .. }) {
        local::warn_of_missing_layers(policy, observer);
    }
    Err(match (obstacle, difference) {
        (Error::NotBuilt(_) | Error::Setup { .. }, Some(it)) if !policy.may_build => {
            Error::NotBuilt(it)
        }
        (Error::Setup { problem, .. }, None) if !policy.may_build => {
            Error::NotBuilt(format!("no build of that name has been imported, and {problem}"))
        }
        (Error::Setup { problem, hint }, Some(it)) => {
            Error::setup(format!("{problem}; {it}"), hint)
        }
        (obstacle, _) => obstacle,
    })
}

fn differences(portable: &PortableManifest, request: &KeyBuilder, gpus: &Gpus) -> Vec<String> {
    let differing = FIELDS.iter().filter_map(|&(tag, phrase)| {
        let phrase = &if phrase.is_empty() { format!("{tag} differs") } else { phrase.into() };
        let (old, new) = (portable.request.values(tag), request.values(tag));
        (old != new).then(|| match (tag, &old[..], &new[..]) {
            ("text" | "processor", ..) => phrase.into(),
            (_, [old], [new]) if !matches!(tag, "word" | "flag" | "path") => {
                let [old, new] = [old, new].map(|it| String::from_utf8_lossy(it));
                format!("{phrase} (`{old}` there, `{new}` here)")
            }
            _ => format!("{phrase} ({})", reasons::changes(&old, &new)),
        })
    });
    let lack = gpus.lacking_in(portable).map(|gpu| {
        format!("it has no code for {gpu}, only for {}", portable.architectures.join(", "))
    });
    let all: Vec<_> = differing.chain(lack).collect();
    if all.is_empty() { vec!["its folders are laid out otherwise".into()] } else { all }
}

enum Gpus {
    /// The caller named the architectures, so the build must have code for exactly these.
    Named(Vec<String>),
    Visible(Vec<String>),
}

impl Gpus {
    /// This works without a toolkit.
    fn wanted(request: Request, observer: &mut dyn Observer) -> Result<Self, Error> {
        let Request { spec, host, env, .. } = request;
        if !toolkit::has_kernels(spec) {
            return Ok(Self::Named(Vec::new()));
        }
        let argument = spec.cuda_archs.as_deref();
        if toolkit::is_hip(spec, host) {
            return Ok(match hip::named(argument, env, observer)? {
                Some(names) => Self::Named(code_names(&hip::flags_for(&names))),
                None => Self::Visible(Vec::from_iter(hip::visible(env, observer))),
            });
        }
        let named = cuda::named(argument, env)?;
        if !named.needs_gpus() {
            return Ok(Self::Named(code_names(&named.flags())));
        }
        let visible = cuda::visible(env, observer).into_iter();
        Ok(Self::Visible(visible.map(|(major, minor)| format!("sm_{major}{minor}")).collect()))
    }

    /// A wanted GPU for which `portable` has no code. A manifest lists no architectures if the
    /// user's flags chose them, and those flags have been compared already.
    fn lacking_in(&self, portable: &PortableManifest) -> Option<&String> {
        let code = Some(&portable.architectures).filter(|code| !code.is_empty())?;
        match self {
            Self::Named(names) => names.iter().find(|name| !code.contains(name)),
            Self::Visible(gpus) => gpus.iter().find(|gpu| !code.iter().any(|it| runs_on(it, gpu))),
        }
    }
}
