//! Preprocesses and cuts each pass of one compile, with as little work as the cache allows.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;
use ferrule_cache::{Key, KeyBuilder};
use ferrule_cxx::names;
use ferrule_cxx::unit::unpaired;
use ferrule_sys::{Outcome, argv, lock, memory};
use ferrule_toolchain::nvcc_plan::Plan;
use ferrule_toolchain::{Compilation, CompilerRun, Preprocessing};
use foldhash::HashMap;

use crate::build::Build;
use crate::compile::header_cut::given::CutWith;
use crate::compile::header_cut::headers::KnownHeaders;
use crate::compile::header_cut::start::{Draft, Preprocessed, Start, Starts};
use crate::compile::header_cut::stored;
use crate::compile::outcome::Halt;
use crate::cut::columns;
use crate::cut::library::in_place::listing::{Head, Listing};
use crate::cut::library::in_place::origins::Headers;
use crate::cut::library::in_place::{Cut, Prepared};
use crate::make::support::Support;
use crate::skip::Skip;

const FOR_COMPILER: &str = "head for a compiler";

pub(super) struct Cutter<'a> {
    pub build: &'a dyn Build,
    pub headers: &'a KnownHeaders<'a>,
    pub with: CutWith<'a>,
    starts: Option<Starts<'a>>,
    scratch: &'a Path,
    /// Covers the command. `None` if no later compile can have the same headers, under the same paths.
    command: Option<KeyBuilder>,
    /// Whether the preprocessor may stop tracking columns, since the object records none.
    drops_columns: bool,
    /// The start of each pass that was preprocessed whole.
    new_starts: Mutex<Vec<(usize, (usize, Start))>>,
    cuts: Mutex<Vec<(Arc<Prepared>, Arc<Cut>)>>,
    /// See [`crate::Outcome::doubted_heads`].
    pub doubted_heads: Mutex<Vec<Key>>,
    /// How many passes were preprocessed whole, and how many heads were prepared.
    pub slow_steps: AtomicU32,
}

/// A pass whose head is prepared. It is cut once the code that follows the head is known.
pub(super) struct Uncut {
    pub prepared: Arc<Prepared>,
    pub listing: Listing,
    /// Whether no earlier compile has had this head.
    pub is_new: bool,
}

impl<'a> Cutter<'a> {
    /// Only CUDA has a `plan`.
    pub fn new(
        (run, compilation, plan): (&'a CompilerRun, &Compilation, Option<&Plan>),
        headers: &'a KnownHeaders<'a>,
        with: CutWith<'a>,
        build: &'a dyn Build,
    ) -> io::Result<Self> {
        let (key, is_gcc) = (
            run.key_for_headers(plan, build.name_macro())?,
            run.features().preprocesses_with_header,
        );
        let records_columns =
            plan.map_or_else(|| compilation.plain_flags(), Plan::words).iter().any(asks_for_places);
        let command = key.clone();
        let starts =
            key.filter(|_| is_gcc && !compilation.has_flag_before_source()).and_then(|key| {
                let key = key.text("revision", build.revision()).texts("installed", with.installed);
                let key = key.texts("columns", records_columns.then_some(""));
                Starts::of(run, key, compilation.roots(), headers, build)
            });
        Ok(Self {
            build,
            headers,
            with,
            starts,
            scratch: run.runner.scratch,
            command,
            doubted_heads: Mutex::default(),
            drops_columns: is_gcc && !records_columns,
            new_starts: Mutex::default(),
            cuts: Mutex::default(),
            slow_steps: 0.into(),
        })
    }

    /// What `cut` makes of the pass with this index. `preprocess` gives the output of `-E -dD` with these first
    /// flags, for the source or else for this file with its rest.
    pub fn pass<T>(
        &self,
        index: usize,
        preprocess: impl Fn(&[OsString], Option<&Path>) -> Result<Preprocessed, Halt>,
        cut: impl Fn(&Listing) -> Result<T, Skip>,
    ) -> Result<(T, Preprocessing), Halt> {
        let (env, folder) = (self.build.tools().env, self.scratch.join(format!("{index}.rest")));
        let after_start = || {
            let _span = env.span("cut behind a cached start");
            let (listing, run) = self
                .starts
                .as_ref()?
                .listing(index, &folder, |it| preprocess(&it.first_flags, Some(&it.file)).ok())?;
            Some((cut(&listing).ok()?, run))
        };
        if let Some(result) = after_start() {
            return Ok(result);
        }
        let quick = self.without_columns(index, |flags| preprocess(flags, None).ok());
        let (whole, run) = quick.map_or_else(|| preprocess(&[], None), Ok)?;
        self.slow_steps.fetch_add(1, Relaxed);
        let _span = env.span("cut");
        let may_be_short = self.starts.as_ref().is_some_and(|it| !it.wants_long_head);
        let result = Listing::of(&whole, self.headers, may_be_short).and_then(|listing| {
            let start = self.starts.as_ref().and_then(|it| it.start_in(&listing, &run));
            lock(&self.new_starts).extend(start.map(|it| (index, it)));
            cut(&listing).map_err(|skip| {
                lock(&self.doubted_heads).extend(self.key_of_verdict(&listing));
                listing.paths.restore_in_skip(skip)
            })
        });
        // Preparing a head takes a quarter of a gigabyte, which the compilers now need.
        memory::release_freed();
        // A bracket with no partner is the user's error. Any other obstacle declines the cut.
        result.map(|it| (it, run)).map_err(|skip| match unpaired::error_in(&whole) {
            Some(error) => Halt::UsersError(Outcome::failure(error.into())),
            None => Halt::Declined(skip),
        })
    }

    /// `None` if the preprocessor has any message, which would lack its column, or if the code may ask for a column.
    fn without_columns(
        &self,
        index: usize,
        preprocess: impl Fn(&[OsString]) -> Option<Preprocessed>,
    ) -> Option<Preprocessed> {
        let blank = self.scratch.join(format!("ferrule-blank-lines-{index}"));
        let flags = self.drops_columns.then(|| columns::flags_to_drop(&blank))?.ok()?;
        let (listing, mut run) = preprocess(&flags).filter(|it| it.1.printed.is_empty())?;
        run.read.retain(|it| it.file_name() != blank.file_name());
        let own = run.read.iter().filter(|it| !self.headers.is_installed(it));
        let own = HashMap::from_iter(own.map(|it| (names::quoted_path(it), self.headers.text(it))));
        let asks = |text: &Vec<u8>| columns::ASKING_WORDS.iter().any(|it| text.contains_str(it));
        (!own.values().any(asks)).then(|| (columns::restored(&listing, &blank, &own).into(), run))
    }

    /// For gcc.
    pub fn for_compiler(&self, listing: &Listing) -> Result<Uncut, Skip> {
        let bodies = self.with.support.map(Support::bodies).transpose()?;
        self.for_whole_output(listing, |it| {
            it.without(bodies.as_ref(), self.with.disables_rare_bodies)
        })
    }

    /// For a front end whose output other sources may call.
    pub fn for_relocatable(&self, listing: &Listing) -> Result<Uncut, Skip> {
        self.for_whole_output(listing, |it| it)
    }

    fn for_whole_output(
        &self,
        listing: &Listing,
        change: impl FnOnce(Prepared) -> Prepared,
    ) -> Result<Uncut, Skip> {
        let key = Key::builder(FOR_COMPILER);
        let names = Vec::from_iter(self.build.libraries().iter().map(|it| it.common_names));
        let (prepared, is_new) = self.prepare(listing, key, |head, has_compiled| {
            Prepared::for_compiler(head, self.headers, has_compiled, &names.concat())
        })?;
        Ok(Uncut { prepared: change(prepared).into(), listing: listing.without_head(), is_new })
    }

    pub fn for_front_end(&self, listing: &Listing) -> Result<Uncut, Skip> {
        let needs = listing.outline.needs();
        let key = Key::builder("head for a front end").text("needs", format!("{needs:?}"));
        let (prepared, is_new) = self.prepare(listing, key, |head, has_compiled| {
            Prepared::for_front_end(head, self.headers, has_compiled, needs)
        })?;
        let listing = listing.for_front_end(self.headers, needs)?;
        Ok(Uncut { prepared: prepared.into(), listing, is_new })
    }

    /// Whether the cache has the head for a compiler.
    pub fn has_for_compiler(&self, listing: &Listing) -> bool {
        let key = self.key(Key::builder(FOR_COMPILER), listing, self.has_compiled(listing));
        stored::has(key, self.build)
    }

    fn key(&self, key: KeyBuilder, listing: &Listing, has_compiled: bool) -> Key {
        let key = key.texts("has compiled", has_compiled.then_some(""));
        key.text("revision", self.build.revision()).digest("head", listing.outline.digest).finish()
    }

    /// Whether the compiler has accepted the whole of this head, in a compile that the cut had declined.
    fn has_compiled(&self, listing: &Listing) -> bool {
        self.key_of_verdict(listing).and_then(|it| self.build.workspace().store.note(it))
            == Some(true)
    }

    fn key_of_verdict(&self, listing: &Listing) -> Option<Key> {
        Some(self.command.clone()?.digest("has compiled", listing.outline.digest).finish())
    }

    /// The head, and whether the cache has lacked it.
    fn prepare(
        &self,
        listing: &Listing,
        key: KeyBuilder,
        prepare: impl FnOnce(&Head, bool) -> Result<Prepared, Skip>,
    ) -> Result<(Prepared, bool), Skip> {
        let has_compiled = self.has_compiled(listing);
        let key = self.key(key, listing, has_compiled);
        let prepare = || {
            let _span = self.build.tools().env.span("prepare the head");
            let prepared = prepare(
                listing.head.as_ref().ok_or(Skip::NotMade("the head".into()))?,
                has_compiled,
            )?;
            self.slow_steps.fetch_add(1, Relaxed);
            if self.command.is_some() && !listing.outline.tail.is_empty() {
                stored::save(key, None, &prepared, self.build);
            }
            Ok::<_, Skip>((prepared, true))
        };
        let found = stored::load::<Prepared>(key, &[], self.build).map(|it| (it, false));
        let (prepared, is_new) = found.map_or_else(prepare, Ok)?;
        prepared.check(listing).map(|()| (prepared, is_new))
    }

    /// The cut for the pass's own tail.
    pub fn cut(&self, pass: &Uncut) -> Result<Arc<Cut>, Skip> {
        self.cut_with(pass, None)
    }

    /// The same for a host's pass whose whole output gcc gets, with the stub after it.
    pub fn cut_for_stub(&self, pass: &Uncut) -> Result<Arc<Cut>, Skip> {
        self.cut_with(pass, pass.prepared.fact_of_stub())
    }

    fn cut_with(&self, pass: &Uncut, fact: Option<u32>) -> Result<Arc<Cut>, Skip> {
        let mut facts = pass.prepared.facts_in(&pass.listing.outline.tail, false)?;
        facts.extend(fact);
        Ok(self.cut_to(pass, &pass.prepared.kept_by(&facts), true))
    }

    /// See [`Prepared::cut`].
    pub fn cut_to(&self, pass: &Uncut, is_kept: &[bool], has_leading_runs: bool) -> Arc<Cut> {
        let _span = self.build.tools().env.span("write the cut");
        let cut = Arc::new(pass.prepared.cut(&pass.listing, is_kept, has_leading_runs));
        lock(&self.cuts).push((pass.prepared.clone(), cut.clone()));
        cut
    }

    /// Whether any cut may have removed a declaration of this name.
    pub fn has_lost(&self, name: &str) -> bool {
        lock(&self.cuts).iter().any(|(prepared, cut)| prepared.has_lost(cut, name))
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

/// Whether it asks a compiler for debugging information, as `-g` and cicc's `-generate-line-info` do.
fn asks_for_places(word: &OsString) -> bool {
    argv::starts_with(word, "-g") && word != "-g0"
}
