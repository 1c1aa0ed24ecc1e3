//! Preprocesses and cuts each pass of one compile, with as little work as the cache allows.

use std::path::Path;
use std::sync::{Arc, Mutex};

use ferrule_cache::{Key, KeyBuilder};
use ferrule_cxx::unit::unpaired;
use ferrule_sys::{Outcome, lock, memory};
use ferrule_toolchain::Preprocessing;

use crate::build::Build;
use crate::compile::header_cut::headers::KnownHeaders;
use crate::compile::header_cut::start::{Draft, Start, Starts};
use crate::compile::header_cut::stored;
use crate::compile::outcome::Halt;
use crate::cut::library::in_place::listing::{Head, Listing};
use crate::cut::library::in_place::{Cut, Prepared};
use crate::make::support::Support;
use crate::skip::Skip;

pub(super) struct Cutter<'a> {
    pub build: &'a dyn Build,
    pub headers: &'a KnownHeaders<'a>,
    pub support: Option<&'a Support>,
    pub starts: Option<Starts<'a>>,
    pub scratch: &'a Path,
    /// Whether later compiles can have the same headers, under the same paths.
    pub is_worth_saving: bool,
    /// The start of each pass that was preprocessed whole.
    pub new_starts: Mutex<Vec<(usize, (usize, Start))>>,
    pub cuts: Mutex<Vec<Arc<Cut>>>,
}

impl Cutter<'_> {
    /// What `cut` makes of the pass with this index. `preprocess` gives the output of `-E -dD` for the source, or
    /// for a file that stands for it and for all that the command includes.
    pub fn pass<T>(
        &self,
        index: usize,
        preprocess: impl Fn(Option<&Path>) -> Result<(Vec<u8>, Preprocessing), Halt>,
        cut: impl Fn(&Listing) -> Result<T, Skip>,
    ) -> Result<(T, Preprocessing), Halt> {
        let (env, copy) = (self.build.tools().env, self.scratch.join(format!("{index}.rest.cpp")));
        let after_start = || {
            let _span = env.span("cut behind a cached start");
            let (listing, run) =
                self.starts.as_ref()?.listing(index, &copy, || preprocess(Some(&copy)).ok())?;
            Some((cut(&listing).ok()?, run))
        };
        if let Some(result) = after_start() {
            return Ok(result);
        }
        let (whole, run) = preprocess(None)?;
        let _span = env.span("cut");
        let result =
            Listing::of(&whole, self.headers, self.support.is_some()).and_then(|listing| {
                let start = self.starts.as_ref().and_then(|it| it.start_in(&listing, &run));
                lock(&self.new_starts).extend(start.map(|it| (index, it)));
                cut(&listing).map_err(|it| listing.paths.restore_in_skip(it))
            });
        // Preparing a head takes a quarter of a gigabyte, which the compilers now need.
        memory::release_freed();
        // A bracket with no partner is the user's error. Any other obstacle declines the cut.
        result.map(|it| (it, run)).map_err(|skip| match unpaired::error_in(&whole) {
            Some(error) => Halt::UsersError(Outcome::failure(error.into())),
            None => Halt::Declined(skip),
        })
    }

    /// The cut for gcc, or for a front end whose whole output counts.
    pub fn for_compiler(
        &self,
        listing: &Listing,
        support: Option<&Support>,
    ) -> Result<Arc<Cut>, Skip> {
        let key =
            Key::builder("head for a compiler").digests("bodies", support.map(|it| it.digest));
        self.cut(listing, key.texts("without", support.iter().flat_map(|it| it.omitted)), |head| {
            let bodies = support.map(Support::bodies).transpose()?;
            Prepared::for_compiler(head, bodies.as_ref().zip(support.map(|it| it.omitted)))
        })
    }

    pub fn for_front_end(&self, listing: &Listing) -> Result<Arc<Cut>, Skip> {
        let has_callbacks = listing.outline.has_callbacks();
        let key =
            Key::builder("head for a front end").texts("callbacks", has_callbacks.then_some(""));
        self.cut(listing, key, |head| Prepared::for_front_end(head, self.headers, has_callbacks))
    }

    fn cut(
        &self,
        listing: &Listing,
        key: KeyBuilder,
        prepare: impl FnOnce(&Head) -> Result<Prepared, Skip>,
    ) -> Result<Arc<Cut>, Skip> {
        let key = key
            .text("revision", self.build.revision())
            .digest("head", listing.outline.digest)
            .finish();
        let prepare = || {
            let head = listing.head.as_ref().ok_or_else(|| Skip::NotMade("the head".into()))?;
            let _span = self.build.tools().env.span("prepare the head");
            let prepared = prepare(head)?;
            if self.is_worth_saving && !listing.outline.tail.is_empty() {
                stored::save(key, None, &prepared, self.build);
            }
            Ok::<_, Skip>(prepared)
        };
        let cut =
            Arc::new(stored::load(key, &[], self.build).map_or_else(prepare, Ok)?.cut(listing)?);
        lock(&self.cuts).push(cut.clone());
        Ok(cut)
    }

    /// Whether any cut may have removed a declaration of this name.
    pub fn has_lost(&self, name: &str) -> bool {
        lock(&self.cuts).iter().any(|it| it.has_lost(name))
    }

    /// The source's start, if all its `passes` were preprocessed whole.
    pub fn draft(&self, passes: usize) -> Option<Draft> {
        let mut starts = std::mem::take(&mut *lock(&self.new_starts));
        starts.sort_by_key(|it| it.0);
        (starts.len() == passes).then_some(())?;
        self.starts
            .as_ref()?
            .draft(starts.into_iter().map(|it| it.1).collect(), self.build.name_macro())
    }
}
