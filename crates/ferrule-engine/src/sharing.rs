//! One build's use of the shared cache. Whatever goes wrong with that costs one warning, and no more.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use ferrule_cache::{Index, Key, Manifest, Miss, Roots};
use ferrule_remote::{Failure, SharedCache};

use crate::imported::NO_BUILD;
use crate::steps::Workshop;
use crate::{Error, Event};

/// They wait on the network, so they are not counted as jobs.
pub(crate) const TRANSFERS_AT_ONCE: usize = 8;
/// A program with a thousand kernels must not wait for each.
const PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Sharing<'a> {
    workshop: &'a Workshop<'a>,
    cache: Option<SharedCache<'a>>,
    has_failed: AtomicBool,
    /// Unlike one that served wrong bytes, it cannot be put right by writing to it.
    is_unusable: AtomicBool,
}

impl<'a> Sharing<'a> {
    pub fn open(workshop: &'a Workshop) -> Result<Self, Error> {
        let env = workshop.tools.env;
        let is_paused = |cache: &mut SharedCache| {
            let since = workshop.store.note::<SystemTime>(pause_key(cache));
            since.and_then(|it| it.elapsed().ok()).is_some_and(|it| it < PAUSE)
                && !env.is_on(NO_BUILD)
        };
        let mut cache = SharedCache::from_env(env, workshop.tools.cancel)?;
        if let Some(cache) = cache.take_if(is_paused) {
            (workshop.report)(Event::Detail(format!(
                "`{cache}` was slow just now, so it is not asked"
            )));
        }
        Ok(Self { workshop, cache, has_failed: false.into(), is_unusable: false.into() })
    }

    pub fn can_fetch(&self) -> bool {
        self.cache.is_some() && !self.has_failed.load(Relaxed)
    }

    pub fn can_share(&self) -> bool {
        self.cache.as_ref().is_some_and(|it| it.is_writable) && !self.is_unusable.load(Relaxed)
    }

    /// A result is in the store, and pinned, once this has given it.
    pub fn fetch(&self, index: Index, key: Key, roots: &[&Roots]) -> Result<Manifest, Miss> {
        let (Some(cache), workshop) =
            (self.cache.as_ref().filter(|_| self.can_fetch()), self.workshop)
        else {
            return Err(Miss::Unknown);
        };
        let _span = workshop.tools.env.span("fetch");
        let fetched = cache.fetch((index, key), roots, &workshop.workspace);
        let manifest =
            fetched.map_err(|it| self.fail("read", cache, it)).unwrap_or(Err(Miss::Unknown))?;
        let name = manifest.artifact.name.display();
        (workshop.report)(Event::Detail(format!("fetched {name} from `{cache}`")));
        if workshop.workspace.hold(&manifest.artifact) { Ok(manifest) } else { Err(Miss::Removed) }
    }

    pub fn share(&self, index: Index, key: Key, manifest: &Manifest) {
        let Some(cache) = self.cache.as_ref().filter(|_| self.can_share()) else { return };
        let _span = self.workshop.tools.env.span("share");
        if let Err(failure) = cache.share((index, key), manifest, &self.workshop.workspace) {
            self.fail("write to", cache, failure);
        }
    }

    fn fail(&self, verb: &str, cache: &SharedCache, failure: Failure) {
        let is_curable = matches!(failure, Failure::Wrong(_) | Failure::TooLarge(_));
        self.is_unusable.fetch_or(!is_curable, Relaxed);
        if cache.is_slow() {
            self.workshop.store.set_note(pause_key(cache), &SystemTime::now());
        }
        let hint = match failure {
            _ if matches!(failure.status(), Some(401 | 403)) => {
                ". Check the credentials; S3 also says this of a missing entry, without s3:ListBucket"
            }
            Failure::Interrupted => return,
            _ => "",
        };
        if !self.has_failed.swap(true, Relaxed) {
            let warning = format!("cannot {verb} the shared cache `{cache}`: {failure}{hint}");
            (self.workshop.report)(Event::Warning(warning));
        }
    }
}

fn pause_key(cache: &SharedCache) -> Key {
    Key::builder("slow remote").text("address", cache.to_string()).finish()
}
