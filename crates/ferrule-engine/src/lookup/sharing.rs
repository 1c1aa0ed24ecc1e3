//! One build's use of the shared cache. A failure of that cache gives one warning, and the build
//! goes on.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use ferrule_cache::{Index, Key, Manifest, Miss, Roots};
use ferrule_remote::{Failure, SharedCache};

use crate::context::build_context::BuildContext;
use crate::error::Error;
use crate::observer::Event;
use crate::report::counts::Counted;
use crate::report::history::LastBuild;

/// The limit on parallel transfers. They wait on the network, so they are not counted as jobs.
pub(crate) const TRANSFERS_AT_ONCE: usize = 8;
/// How long a slow shared cache is skipped, so that a program with a thousand kernels does not wait
/// for it each time.
const PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Sharing<'a> {
    context: &'a BuildContext<'a>,
    cache: Option<SharedCache<'a>>,
    has_failed: AtomicBool,
    /// Whether the shared cache failed in such a way that writes would fail too. Serving wrong
    /// bytes does not count, since a write repairs that.
    is_unusable: AtomicBool,
}

impl<'a> Sharing<'a> {
    pub fn open(context: &'a BuildContext) -> Result<Self, Error> {
        let env = context.tools.env;
        let is_paused = |cache: &mut SharedCache| {
            let since = context.store.note::<SystemTime>(pause_key(cache));
            since.and_then(|it| it.elapsed().ok()).is_some_and(|it| it < PAUSE)
                && context.policy.may_build
        };
        let mut cache = SharedCache::from_env(env, context.tools.cancel)?;
        if let Some(cache) = cache.take_if(is_paused) {
            (context.emit)(Event::Detail(format!(
                "`{cache}` was slow just now, so it is not asked"
            )));
        }
        Ok(Self { context, cache, has_failed: false.into(), is_unusable: false.into() })
    }

    pub fn can_fetch(&self) -> bool {
        self.cache.is_some() && !self.has_failed.load(Relaxed)
    }

    pub fn can_share(&self) -> bool {
        self.cache.as_ref().is_some_and(|it| it.is_writable) && !self.is_unusable.load(Relaxed)
    }

    /// Fetches a result from the shared cache. On success, its artifact is in the store and pinned.
    pub fn fetch(&self, index: Index, key: Key, roots: &[&Roots]) -> Result<Manifest, Miss> {
        let cache = self.cache.as_ref().filter(|_| self.can_fetch()).ok_or(Miss::Unknown)?;
        let context = self.context;
        let _span = context.tools.env.span("fetch");
        let fetched = cache.fetch((index, key), roots, &context.workspace);
        let manifest =
            fetched.map_err(|it| self.fail("read", cache, it)).unwrap_or(Err(Miss::Unknown))?;
        let name = manifest.artifact.name.display();
        (context.emit)(Event::Detail(format!("fetched {name} from `{cache}`")));
        if context.workspace.hold(&manifest.artifact) { Ok(manifest) } else { Err(Miss::Removed) }
    }

    pub fn share(&self, index: Index, key: Key, manifest: &Manifest) {
        let Some(cache) = self.cache.as_ref().filter(|_| self.can_share()) else { return };
        let _span = self.context.tools.env.span("share");
        if let Err(failure) = cache.share((index, key), manifest, &self.context.workspace) {
            self.fail("write to", cache, failure);
        }
    }

    /// The last build that was uploaded under this build's name. It only explains a miss, so a
    /// failure is not worth a warning.
    pub fn last_build(&self) -> Option<LastBuild> {
        let cache = self.cache.as_ref().filter(|_| self.can_fetch())?;
        cache.note(LastBuild::key_for(self.context.name), &self.context.workspace).ok()?
    }

    pub fn share_last_build(&self, build: impl FnOnce() -> LastBuild) {
        let Some(cache) = self.cache.as_ref().filter(|_| self.can_share()) else { return };
        let key = LastBuild::key_for(self.context.name);
        if let Err(failure) = cache.set_note(key, &build(), &self.context.workspace) {
            self.fail("write to", cache, failure);
        }
    }

    fn fail(&self, verb: &str, cache: &SharedCache, failure: Failure) {
        let is_curable = matches!(failure, Failure::Wrong(_) | Failure::TooLarge(_));
        self.is_unusable.fetch_or(!is_curable, Relaxed);
        if cache.is_slow() {
            self.context.store.set_note(pause_key(cache), &SystemTime::now());
        }
        let hint = match failure {
            _ if matches!(failure.status(), Some(401 | 403)) => {
                ". Check the credentials; S3 also says this of a missing entry, without s3:ListBucket"
            }
            Failure::Interrupted => return,
            _ => "",
        };
        if !self.has_failed.swap(true, Relaxed) {
            Counted::RemoteFailure.record(self.context.store, self.context.tools.env);
            let warning = format!("cannot {verb} the shared cache `{cache}`: {failure}{hint}");
            (self.context.emit)(Event::Warning(warning));
        }
    }
}

fn pause_key(cache: &SharedCache) -> Key {
    Key::builder("slow remote").text("address", cache.to_string()).finish()
}
