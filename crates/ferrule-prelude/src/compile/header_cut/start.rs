//! Saves a compile from preprocessing the headers again if its source starts like an earlier one.
//!
//! The cache has the macros at the end of that *start*, and the preprocessor gets only those and the *rest* of the
//! source. Its other state is not in a listing, so a rest that could depend on that is preprocessed whole:
//!
//! | State | The rest may not |
//! |---|---|
//! | The files with `#pragma once` | Read one of those again. `rest.rs` keeps it from that. |
//! | Pushed macros | Pop one, or name one that was popped |
//! | Poisoned names | Name one |
//! | The source's place and time | Expand the macros that show them |
//! | The counter | Expand it outside the well-known headers |

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use ferrule_cache::{Fact, Key, KeyBuilder, LARGEST_SOURCE, Roots, State, Store, read_at_most};
use ferrule_cxx::directives::{Item, Items};
use ferrule_cxx::includes::opening::include_guard;
use ferrule_cxx::names;
use ferrule_toolchain::{Compilation, CompilerRun, Preprocessing};
use serde::{Deserialize, Serialize};

use crate::build::Build;
use crate::compile::header_cut::headers::KnownHeaders;
use crate::compile::header_cut::macro_state::{MacroState, Pragmas, UNKNOWN};
use crate::compile::header_cut::rest::{Rest, RestWriter};
use crate::compile::header_cut::source_text::SourceText;
use crate::compile::header_cut::stored;
use crate::cut::library::in_place::listing::{Listing, Outline};
use crate::cut::library::in_place::markers::SOURCE;
use crate::cut::library::in_place::origins::{ChangeKind, Headers};

const REST: &str = "#pragma ferrule_rest";
/// How many compiles have the same headers in their tails before those join the head.
const TAILS_BEFORE_A_LONG_HEAD: u32 = 2;

/// The output of `-E -dD`, and its run.
pub(super) type Preprocessed = (Arc<Vec<u8>>, Preprocessing);

/// What one preprocessor pass has made of a start.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    outline: Outline,
    macros: MacroState,
    files: BTreeSet<OsString>,
    /// The user's headers that the pass read after the start.
    #[serde(skip)]
    own_later: Vec<PathBuf>,
}

/// The cached starts for one compile.
pub(super) struct Starts<'a> {
    source: SourceText,
    /// The source's path as the command has it.
    path: PathBuf,
    key: KeyBuilder,
    headers: &'a KnownHeaders<'a>,
    /// The longest that the cache has: its end, and each pass's form of it.
    found: Option<(usize, Vec<Start>)>,
    store: &'a Store,
    /// How many earlier compiles with the source's includes have had headers in their tails.
    tails: u32,
    /// Whether all the source's headers have come together often enough to be cut together.
    pub wants_long_head: bool,
}

/// A start that is saved once the compile's inputs are known.
pub(crate) struct Draft {
    key: Key,
    passes: Vec<Start>,
}

impl<'a> Starts<'a> {
    /// `key` covers the command. Call this during the run, whose record of the headers then sees any change to them.
    pub fn of(
        run: &CompilerRun,
        key: KeyBuilder,
        roots: &Roots,
        headers: &'a KnownHeaders,
        build: &'a dyn Build,
    ) -> Option<Self> {
        let _span = build.tools().env.span("look up the start");
        let source = SourceText::of(read_at_most(&run.source(), LARGEST_SOURCE).ok()?)?;
        let (path, store) = (run.source_as_named(), build.workspace().store);
        let this = Self {
            source,
            path,
            key,
            headers,
            found: None,
            store,
            wants_long_head: false,
            tails: 0,
        };
        let load = |end: &usize| Some((*end, stored::load(this.key_of(*end), &[roots], build)?));
        let found = this.source.ends.iter().rev().find_map(load);
        let tails = this.key_of_tails().and_then(|it| store.note(it)).unwrap_or_default();
        let wants_long_head = tails >= TAILS_BEFORE_A_LONG_HEAD;
        Some(Self { found, wants_long_head, tails, ..this })
    }

    /// The listing of the pass with this index, and what it has read. `preprocess` gets the rest, which this
    /// writes to `folder`.
    pub fn listing(
        &self,
        index: usize,
        folder: &Path,
        preprocess: impl FnOnce(&Rest) -> Option<Preprocessed>,
    ) -> Option<(Listing, Preprocessing)> {
        let (end, passes) = self.found.as_ref()?;
        let behind = self.listing_behind(*end, passes.get(index)?, folder, preprocess);
        match &behind {
            Some((listing, _)) => self.count_tail(&listing.outline),
            // A longer start may have what is in the way.
            None => self.set_tails(TAILS_BEFORE_A_LONG_HEAD),
        }
        behind.filter(|it| !self.wants_long_head || !it.0.outline.may_grow)
    }

    fn listing_behind(
        &self,
        end: usize,
        start: &Start,
        folder: &Path,
        preprocess: impl FnOnce(&Rest) -> Option<Preprocessed>,
    ) -> Option<(Listing, Preprocessing)> {
        let writer = RestWriter { headers: self.headers, files: &start.files, folder };
        let rest =
            writer.text(&self.source, &self.path, end).filter(|it| start.macros.allows_rest(it))?;
        let (mut text, path) = (start.macros.text(), self.spelled_path());
        write!(text, "{REST}\n# {} \"", self.source.line_at(end)).ok()?;
        let rest = writer.write(&[&text[..], &path, b"\"\n", &rest].concat())?;

        let (listing, Preprocessing { printed, mut read }) = preprocess(&rest)?;
        read.retain(|it| !it.starts_with(folder));
        let own = listing.split_once_str(REST)?.1;
        let is_guarded = |header: &[u8]| {
            include_guard(header).is_some_and(|(_, name)| {
                start.macros.is_defined(name) && !own.contains_str([b"#undef ", name].concat())
            })
        };
        let is_unaffected = |file: &PathBuf| {
            let text = self.headers.text(file);
            is_guarded(&text)
                || start.macros.allows_header(&text) && !writer.may_have_skipped(&text)
        };
        let has_unknown = own.contains_str(UNKNOWN);
        (printed.is_empty() && !has_unknown && read.iter().all(is_unaffected)).then_some(())?;
        read.extend(start.files.iter().map(PathBuf::from).chain([self.path.clone()]));
        let listing = Listing::after(&start.outline, &path, (&listing, REST), self.headers)?;
        Some((listing, Preprocessing { printed, read }))
    }

    fn count_tail(&self, outline: &Outline) {
        if outline.may_grow {
            self.set_tails(self.tails + 1);
        }
    }

    fn set_tails(&self, count: u32) {
        self.key_of_tails().into_iter().for_each(|it| self.store.set_note(it, &count));
    }

    /// The key of the count for all the source's includes.
    fn key_of_tails(&self) -> Option<Key> {
        let start = self.key_of(*self.source.ends.last()?);
        Some(Key::builder("tails with headers").digest("start", start.digest()).finish())
    }

    /// The shortest start that has the whole `listing`'s head: its end, and this pass's form of it.
    pub fn start_in(
        &self,
        listing: &Listing,
        Preprocessing { printed, read }: &Preprocessing,
    ) -> Option<(usize, Start)> {
        let (head, tail) = (listing.head.as_ref()?, &listing.outline.tail);
        self.count_tail(&listing.outline);
        (printed.is_empty() && listing.paths.source == self.spelled_path()).then_some(())?;
        // The tail's first line in the source follows the `#include` that holds the head's end.
        let first = own_lines(tail).next()?.0;
        let end = *self.source.ends.iter().find(|it| self.source.line_at(**it) >= first)?;
        let line = self.source.line_at(end);
        let length = own_lines(tail).find(|it| it.0 >= line).map_or(tail.len(), |it| it.1);

        let changes = head
            .changes
            .iter()
            .take_while(|it| it.offset < head.text.len() + length)
            .map(|it| &it.kind);
        let files = BTreeSet::from_iter(changes.clone().filter_map(|it| match it {
            ChangeKind::File(file) => Some(OsString::from(file)),
            _ => None,
        }));
        let read = BTreeSet::from_iter(read.iter().map(|it| it.as_os_str()));
        // The key has only a part of a source that includes itself.
        let is_other = |it: &OsString| {
            read.contains(&**it) && Path::new(it).file_name() != self.path.file_name()
        };
        let outline = listing.outline.with_tail(tail[..length].into(), self.headers).ok()?;
        // A string may be the source's path in any form, or hold what looks like a line marker.
        let own = outline.own_text();
        let mut lines = own_lines(&own).filter_map(|it| own[it.1..].lines().next());
        let has_string = lines.any(|it| !it.starts_with(b"# ") && it.contains(&b'"'));
        let has_path = |text: &[u8]| {
            text.find_iter(SOURCE).any(|at| {
                !text[..at].rsplit_str("\n").next().unwrap_or_default().starts_with(b"# ")
            })
        };
        let is_own = has_string || has_path(&head.text) || has_path(&outline.tail);
        let later = head.changes.iter().filter_map(|it| match &it.kind {
            ChangeKind::File(file) if !files.contains(file.as_os_str()) => Some(file.clone()),
            _ => None,
        });
        let own_later = later.filter(|it| !self.headers.is_installed(it)).collect();
        (files.iter().all(is_other) && !is_own)
            .then(|| (end, Start { outline, macros: MacroState::of(changes), files, own_later }))
    }

    /// `None` if the passes' starts differ, or may depend on more than the key covers, such as `name_macro`.
    pub fn draft(&self, passes: Vec<(usize, Start)>, name_macro: &str) -> Option<Draft> {
        let (end, mut pragmas) = (passes.first()?.0, Pragmas::default());
        passes.iter().all(|it| it.0 == end).then_some(())?;
        let files = BTreeSet::from_iter(passes.iter().flat_map(|it| &it.1.files));
        let texts = files.into_iter().map(|it| self.headers.text(it.as_ref()));
        texts
            .chain([self.source.text[..end].into()])
            .try_for_each(|it| pragmas.add(&it, name_macro))?;
        let mut passes = Vec::from_iter(passes.into_iter().map(|it| it.1));
        passes.iter_mut().try_for_each(|it| it.macros.complete(&pragmas, name_macro))?;
        Some(Draft { key: self.key_of(end), passes })
    }

    fn key_of(&self, end: usize) -> Key {
        self.key.clone().bytes("start", &self.source.meaning_of_start(end)).finish()
    }

    /// The source's path as a line marker spells it.
    fn spelled_path(&self) -> Vec<u8> {
        names::quoted_path(&self.path)
    }
}

impl Draft {
    /// `facts` are those of the `compilation` that it was taken from.
    pub fn save(self, mut facts: BTreeSet<Fact>, compilation: &Compilation, build: &dyn Build) {
        let (roots, source) = (compilation.roots(), compilation.source());
        // The key has the start's text, and the folders that are in the listing.
        facts.retain(|it| !matches!(it.state, State::At(_)) && roots.path(&it.location) != source);
        // An edit to a header that only the rest includes leaves the start as it is.
        let files = self.passes.iter().flat_map(|it| &it.files).map(|it| roots.workdir.join(it));
        let files = BTreeSet::from_iter(files);
        let real =
            LazyCell::new(|| BTreeSet::from_iter(files.iter().flat_map(fs_err::canonicalize)));
        let later =
            self.passes.iter().flat_map(|it| &it.own_later).map(|it| roots.workdir.join(it));
        let is_only_later =
            |it: &PathBuf| fs_err::canonicalize(it).is_ok_and(|it| !real.contains(&it));
        let later = BTreeSet::from_iter(later.filter(is_only_later));
        // The start may have tested whether it exists.
        let without_contents = |it: Fact| match it.state {
            State::Content(_) if later.contains(&roots.path(&it.location)) => {
                Fact { state: State::Present, ..it }
            }
            _ => it,
        };
        let facts = facts.into_iter().map(without_contents).collect();
        stored::save(self.key, Some(facts), &self.passes, build);
    }
}

/// The number and the offset of each of the source's own lines in a part of a listing. A line marker belongs to
/// the line after it, unless it ends an included file. The one that starts that file stands for its `#include`.
fn own_lines(text: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    let (mut number, mut end) = (None, 0);
    text.lines_with_terminator().filter_map(move |line| {
        let offset = end;
        end += line.len();
        let marker = match Items::new(line).next() {
            Some(Item::Directive(it)) => it.line_marker(),
            _ => None,
        };
        match marker {
            Some(marker) => {
                let earlier = std::mem::replace(
                    &mut number,
                    (marker.file == SOURCE.as_bytes()).then_some(marker.line),
                );
                Some((number.or(earlier)?, if marker.returns_to_file { end } else { offset }))
            }
            None => Some((number.replace(number? + 1)?, offset)),
        }
    })
}
