//! Saves a compile from preprocessing the headers again if its source starts like an earlier one.
//!
//! The cache has the macros at the end of that *start*, and the preprocessor gets only those and the *rest* of the
//! source. Its other state is not in a listing, so a rest that could depend on that is preprocessed whole:
//!
//! | State | The rest may not |
//! |---|---|
//! | The files with `#pragma once` | Read one. Its own `#include` of one that was read is removed. |
//! | Pushed macros | Pop one, or name one that was popped |
//! | Poisoned names | Name one |
//! | The counter, and the source's place and time | Expand the macros that show them |

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use ferrule_cache::{Fact, Key, KeyBuilder, LARGEST_SOURCE, Roots, State, read_at_most};
use ferrule_cxx::directives::{Item, Items};
use ferrule_cxx::lexer::words;
use ferrule_toolchain::{Compilation, CompilerRun, Preprocessing};
use serde::{Deserialize, Serialize};

use crate::build::Build;
use crate::compile::header_cut::headers::KnownHeaders;
use crate::compile::header_cut::source_text::{SourceText, is_read_once, may_be_read_once};
use crate::compile::header_cut::stored;
use crate::cut::library::in_place::listing::{Listing, Outline, SOURCE};
use crate::cut::library::in_place::origins::{ChangeKind, Headers};
use crate::cut::macros::macro_name;

/// The built-in macros that a copy of the rest would expand otherwise than the source does.
const BUILT_INS: &[&str] =
    &["__COUNTER__", "__BASE_FILE__", "__TIMESTAMP__", "__has_include", "__has_include_next"];
/// What a macro expands to if its value is not known. The `@` makes a condition fail.
const UNKNOWN: &str = "ferrule_unknown_macro";
/// A start is not cached if any of its files has one of these.
const UNCACHED_WORDS: &[&str] = &["__BASE_FILE__", "__TIMESTAMP__"];
const POP: &str = "pop_macro";
const POISON: &str = "GCC poison";
const REST: &str = "#pragma ferrule_rest";

/// What one preprocessor pass has made of a start.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    outline: Outline,
    /// Its every `#define` and `#undef`, in order.
    macros: BString,
    /// The names that it may have poisoned or popped. A listing shows a pop as an `#undef`.
    unknown: BTreeSet<BString>,
    files: BTreeSet<OsString>,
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
        build: &dyn Build,
    ) -> Option<Self> {
        let _span = build.tools().env.span("look up the start");
        let source = SourceText::of(read_at_most(&run.source(), LARGEST_SOURCE).ok()?)?;
        let this = Self { source, path: run.source_as_named(), key, headers, found: None };
        let load = |end: &usize| Some((*end, stored::load(this.key_of(*end), &[roots], build)?));
        let found = this.source.ends.iter().rev().find_map(load);
        Some(Self { found, ..this })
    }

    /// The listing of the pass with this index, and what it has read. `preprocess` gets a file with the rest,
    /// which this writes to `copy`.
    pub fn listing(
        &self,
        index: usize,
        copy: &Path,
        preprocess: impl FnOnce() -> Option<(Vec<u8>, Preprocessing)>,
    ) -> Option<(Listing, Preprocessing)> {
        let (end, passes) = self.found.as_ref()?;
        let (start, mut text) = (passes.get(index)?, Vec::new());
        let rest = self.rest(*end, start)?;
        let is_sound = |text: &[u8]| {
            words::all(text).all(|it| it != POP.as_bytes() && !start.unknown.contains(it.as_bstr()))
        };
        is_sound(&rest).then_some(())?;

        text.extend([&start.macros[..], marker(true).as_bytes()].concat());
        for name in BUILT_INS
            .iter()
            .map(|it| it.as_bytes().as_bstr())
            .chain(start.unknown.iter().map(|it| it.as_bstr()))
        {
            writeln!(text, "#undef {name}\n#define {name} {UNKNOWN} @").ok()?;
        }
        let path = self.spelled_path();
        write!(text, "{REST}\n# {} \"", self.source.line_at(*end)).ok()?;
        fs_err::write(copy, [&text[..], &path, b"\"\n", &rest].concat()).ok()?;

        let (listing, Preprocessing { printed, mut read }) = preprocess()?;
        read.retain(|it| it != copy);
        let is_unaffected = |file: &PathBuf| {
            let text = self.headers.text(file);
            is_sound(&text) && !may_be_read_once(&text)
        };
        let has_unknown = listing.split_once_str(REST)?.1.contains_str(UNKNOWN);
        (printed.is_empty() && !has_unknown && read.iter().all(is_unaffected)).then_some(())?;
        read.extend(start.files.iter().map(PathBuf::from).chain([self.path.clone()]));
        let listing = Listing::after(&start.outline, &path, (&listing, REST), self.headers)?;
        Some((listing, Preprocessing { printed, read }))
    }

    /// The text after `end`, without the includes that `#pragma once` would stop. `None` if it includes more of a library.
    fn rest(&self, end: usize, start: &Start) -> Option<Vec<u8>> {
        let mut text = self.source.text.clone();
        for (bytes, name) in self.source.includes.iter().filter(|it| it.0.start >= end) {
            let Some(file) = self.headers.find(name) else { continue };
            if !start.files.contains(file.as_os_str()) {
                (!self.headers.is_librarys(&file)).then_some(())?;
            } else if is_read_once(&self.headers.text(&file)) {
                text[bytes.clone()].iter_mut().filter(|it| **it != b'\n').for_each(|it| *it = b' ');
            }
        }
        Some(text.split_off(end))
    }

    /// The shortest start that has the whole `listing`'s head: its end, and this pass's form of it.
    pub fn start_in(
        &self,
        listing: &Listing,
        Preprocessing { printed, read }: &Preprocessing,
    ) -> Option<(usize, Start)> {
        let (head, tail) = (listing.head.as_ref()?, &listing.outline.tail);
        (printed.is_empty() && listing.paths.source == self.spelled_path()).then_some(())?;
        // The tail's first line in the source follows the `#include` that holds the head's end.
        let first = own_lines(tail).next()?.0;
        let end = *self.source.ends.iter().find(|it| self.source.line_at(**it) >= first)?;
        let line = self.source.line_at(end);
        let length = own_lines(tail).find(|it| it.0 >= line).map_or(tail.len(), |it| it.1);

        let (mut macros, mut was_system, mut files) = (Vec::new(), None, BTreeSet::new());
        // Whether each macro that has been defined still is.
        let mut states = BTreeMap::new();
        for change in head.changes.iter().take_while(|it| it.offset < head.text.len() + length) {
            match &change.kind {
                ChangeKind::File(file) => _ = files.insert(file.into()),
                ChangeKind::Given(name) => _ = states.insert(&name[..], true),
                ChangeKind::Macro { directive, is_system } => {
                    if was_system.replace(*is_system) != Some(*is_system) {
                        macros.extend(marker(*is_system).bytes());
                    }
                    macros.extend([&directive[..], b"\n"].concat());
                    let name = macro_name(&Items::new(directive).directives().next()?)?;
                    let is_defined = directive.starts_with(b"#define");
                    if is_defined || states.contains_key(name) {
                        states.insert(name, is_defined);
                    }
                }
            }
        }
        let read = BTreeSet::from_iter(read.iter().map(|it| it.as_os_str()));
        let is_listed = files.iter().all(|it: &OsString| read.contains(&**it));
        let mut outline = listing.outline.clone();
        outline.tail.truncate(length);
        // A string may be the source's path, or hold what looks like a line marker.
        let own = outline.own_text();
        let has_string = own_lines(&own)
            .filter_map(|it| own[it.1..].lines().next())
            .any(|it| !it.starts_with(b"# ") && it.contains(&b'"'));
        (is_listed && !has_string && ![POP, POISON].iter().any(|it| macros.contains_str(it)))
            .then_some(())?;
        let unknown = states.into_iter().filter(|it| !it.1).map(|it| it.0.into()).collect();
        Some((end, Start { outline, macros: macros.into(), unknown, files }))
    }

    /// `None` if the passes' starts differ, or may depend on more than the key covers, such as `name_macro`.
    pub fn draft(&self, passes: Vec<(usize, Start)>, name_macro: &str) -> Option<Draft> {
        let end = passes.first()?.0;
        passes.iter().all(|it| it.0 == end).then_some(())?;
        let files = BTreeSet::from_iter(passes.iter().flat_map(|it| &it.1.files));
        let texts = files.into_iter().map(|it| self.headers.text(it.as_ref()));
        let (mut near_pops, mut poisoned) = (BTreeSet::new(), BTreeSet::new());
        for text in texts.chain([self.source.text[..end].into()]) {
            UNCACHED_WORDS
                .iter()
                .chain([&name_macro])
                .all(|it| !text.contains_str(it))
                .then_some(())?;
            for at in text.find_iter(POISON) {
                let pragma = Items::new(&[b"#", &text[at + POISON.len()..]].concat())
                    .directives()
                    .next()?
                    .text
                    .to_vec();
                poisoned.extend(words::all(&pragma).map(BString::from));
            }
            if text.contains_str(POP) {
                let strings =
                    ferrule_cxx::lexer::tokens(&text).filter(|it| it.text.ends_with(b"\""));
                near_pops.extend(strings.flat_map(|it| words::all(it.text)).map(BString::from));
            }
        }
        let mut passes = Vec::from_iter(passes.into_iter().map(|it| it.1));
        for Start { unknown, .. } in &mut passes {
            *unknown = unknown.intersection(&near_pops).chain(&poisoned).cloned().collect();
        }
        Some(Draft { key: self.key_of(end), passes })
    }

    fn key_of(&self, end: usize) -> Key {
        self.key.clone().bytes("start", &self.source.text[..end]).finish()
    }

    /// The source's path as a line marker spells it.
    fn spelled_path(&self) -> Vec<u8> {
        self.path.as_os_str().as_encoded_bytes().replace("\\", "\\\\").replace("\"", "\\\"")
    }
}

impl Draft {
    /// `facts` are those of the `compilation` that it was taken from.
    pub fn save(self, mut facts: BTreeSet<Fact>, compilation: &Compilation, build: &dyn Build) {
        let (roots, source) = (compilation.roots(), compilation.source());
        // The key has the start's text, and the folders that are in the listing.
        facts.retain(|it| !matches!(it.state, State::At(_)) && roots.path(&it.location) != source);
        stored::save(self.key, Some(facts), &self.passes, build);
    }
}

fn marker(is_system: bool) -> String {
    format!("# 1 \"macros\"{}\n", if is_system { " 3" } else { "" })
}

/// The number and the offset of each of the source's own lines in a part of a listing. A line marker belongs to
/// the line after it, unless it ends an included file.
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
                number = (marker.file == SOURCE.as_bytes()).then_some(marker.line);
                Some((number?, if marker.returns_to_file { end } else { offset }))
            }
            None => Some((number.replace(number? + 1)?, offset)),
        }
    })
}
