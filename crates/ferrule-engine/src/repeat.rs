//! Answers a request that this process has just answered, without planning it again.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ferrule_cache::{State, Store, Watch, open_regular};
use ferrule_toolchain::{NO_FAST_PATHS, words};

use crate::build::Request;
use crate::plan::Plan;
use crate::{Built, Env, Host, Source, Spec};

const ANSWERS_KEPT: usize = 32;

/// Only ever tried: after a fork, it may belong to a thread that is gone.
static ANSWERS: Mutex<Vec<Arc<Answer>>> = Mutex::new(Vec::new());

struct Answer {
    spec: Spec,
    host: Host,
    env: Env,
    built: Built,
    watch: Watch,
}

impl Answer {
    fn is_for(&self, request: &Request) -> bool {
        self.spec == *request.spec && self.host == *request.host && self.env.is_same(request.env)
    }
}

pub(crate) fn recall(request: &Request, store: &Store) -> Option<Built> {
    if request.suspect.is_some() {
        ANSWERS.try_lock().ok()?.retain(|answer| !answer.is_for(request));
        return None;
    }
    let answer = ANSWERS.try_lock().ok()?.iter().rfind(|it| it.is_for(request))?.clone();
    // Only opening a file makes NFS ask its server again.
    let is_there = |source: &Source| match source {
        Source::File(path) => open_regular(&request.env.absolute(path)).is_ok(),
        Source::Text { .. } => true,
    };
    (request.spec.sources.iter().all(is_there) && answer.watch.holds(store.files()))
        .then(|| answer.built.clone())
}

/// Covers the places where a plan has just looked, apart from those of installed toolkits.
/// `None` if they are not all known.
pub(crate) fn watch_over(request: &Request, plan: &Plan) -> Option<Watch> {
    let Request { spec, host, env, .. } = *request;
    let mut flags = spec.cflags.iter().chain(&spec.cuda_flags).chain(&spec.ldflags);
    let compilers = plan.compiles.iter().map(|it| it.compilation.compiler());
    let compilers: Vec<_> = compilers.chain([plan.link.compiler()]).collect();
    let may_be_a_list = |folder: &PathBuf| folder.as_os_str().as_encoded_bytes().contains(&b',');
    // The plan searches far for libraries, and reads response files.
    if env.is_on(NO_FAST_PATHS)
        || !spec.libraries.is_empty()
        || flags.any(|it| words::starts_with(it, "@"))
        || !compilers.iter().all(|compiler| compiler.is_bare())
        || plan
            .roots()
            .iter()
            .flat_map(|it| &it.anchors)
            .any(|it| may_be_a_list(it) && !it.is_dir())
    {
        return None;
    }
    let mut paths =
        [&env.programs()[..], &plan.headers_sought, &plan.link.roots().anchors].concat();
    paths.extend(host.torch.iter().map(|torch| torch.loader.clone()));
    paths.extend(compilers.iter().map(|compiler| compiler.program().into()));
    let mut watch = Watch::default();
    paths.iter().for_each(|path| watch.forbid_change(path));
    plan.files_read.iter().for_each(|(path, digest)| watch.expect(path, &State::Content(*digest)));
    Some(watch)
}

/// `watch` covers the plan and the facts of `built`.
pub(crate) fn remember(request: &Request, built: &Built, watch: Watch) {
    let Request { spec, host, env, .. } = *request;
    if let Ok(mut answers) = ANSWERS.try_lock() {
        answers.retain(|answer| !answer.is_for(request));
        let surplus = answers.len().saturating_sub(ANSWERS_KEPT - 1);
        answers.drain(..surplus);
        let (spec, host, env, built) =
            (spec.clone(), host.clone(), env.without_trace(), built.clone());
        answers.push(Arc::new(Answer { spec, host, env, built, watch }));
    }
}
