//! Tells which parts of a preprocessed source are headers that may be cut.
//!
//! The compiler never sees the part that is cut, so it must be known to compile. That holds for a
//! well-known header, unless the user's earlier text changes it. From such a line on, nothing is cut.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Digest, Key};
use ferrule_cxx::directives::{Directive, Item, Items};
use ferrule_cxx::lexer::{self, Token, words};
use ferrule_cxx::names::path;
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::tokens::Tokens;
use ferrule_toolchain::nvcc_plan::RUNTIME_HEADER;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::cut::library::in_place::markers::SOURCE;
use crate::cut::library::in_place::pasting::Affixes;
use crate::cut::macros::macro_name;
use crate::skip::Skip;

/// The macros with which the well-known headers are built every day. So are those that start with `__`.
const SAFE_MACROS: &str = "NDEBUG _GNU_SOURCE _REENTRANT _FORTIFY_SOURCE _STDC_PREDEF_H _USE_MATH_DEFINES \
    _GLIBCXX_USE_CXX11_ABI _GLIBCXX_ASSERTIONS PY_SSIZE_T_CLEAN CUDA_DOUBLE_MATH_FUNCTIONS \
    CUDA_API_PER_THREAD_DEFAULT_STREAM";

pub fn is_safe_macro(name: &[u8]) -> bool {
    name.starts_with(b"__") || SAFE_MACROS.split(' ').any(|it| it.as_bytes() == name)
}

/// What the cut must know of the files behind a listing.
pub trait Headers: Sync {
    fn is_cuda(&self) -> bool;

    /// Whether it is a header of a library that Ferrule knows, of the language, or of CUDA.
    fn is_well_known(&self, file: &Path) -> bool;

    /// Whether it is written for nvcc alone.
    fn needs_nvcc(&self, file: &Path) -> bool;

    fn is_installed(&self, file: &Path) -> bool;

    /// Whether it is a header of a library that Ferrule knows.
    fn is_librarys(&self, file: &Path) -> bool;

    /// Whether it is one of such a library's heavy headers.
    fn is_heavy(&self, file: &Path) -> bool;

    /// Whether it is a library's header whose inline functions are rarely called.
    fn is_rare(&self, file: &Path) -> bool;

    /// Whether builds usually define this macro for the headers.
    fn is_usual_macro(&self, name: &[u8]) -> bool;

    /// The file's text, before preprocessing.
    fn text(&self, file: &Path) -> Vec<u8>;
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Origin {
    /// The user's text, and any header that is not cut. All of its names count as used.
    Source,
    /// The text that nvcc puts before every source. It stays, since nvcc's own code uses it.
    Runtime,
    Library,
}

/// A change to the preprocessor's state, at an offset in the text.
pub struct Change {
    pub offset: usize,
    pub kind: ChangeKind,
}

pub enum ChangeKind {
    /// A directive for a macro from the compiler or the command.
    Given(Vec<u8>),
    /// A `#define` or an `#undef` in a file.
    Macro { directive: Vec<u8>, is_system: bool },
    /// The start of a file.
    File(PathBuf),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Regions {
    /// The offset at which each region starts, in order.
    pub starts: Vec<(usize, Origin)>,
    /// The first of the user's macros that the headers mention, and its offset.
    pub changing_macro: Option<(usize, String)>,
    /// The offset of the first pragma or safe macro in the user's files that changes the headers. Those of a
    /// support object have only the command's settings.
    pub own_setting: Option<usize>,
    /// The offset of the first well-known header that is for nvcc alone. gcc is likely to refuse it unless it is cut.
    pub for_nvcc: Option<usize>,
    /// The offset of the last heavy header.
    last_heavy: Option<usize>,
}

impl Regions {
    /// Gives the listing's text without its macros. Each of the library's
    /// files is marked as a system header. The compiler would warn of what only the cut leaves unused or undefined.
    pub fn of(
        listing: &[u8],
        headers: &impl Headers,
    ) -> Result<(Vec<u8>, Self, Vec<Change>), Skip> {
        let (is_cuda, mut safe_macros, mut first_pragma) =
            (headers.is_cuda(), HashMap::default(), None);
        let (mut changes, mut is_system, mut last_marker) = (Vec::new(), false, None);
        let (mut text, mut copied, mut for_nvcc, mut last_heavy) =
            (Vec::with_capacity(listing.len()), 0, None, None);
        let (mut starts, mut open) = (vec![(0, Origin::Source)], Vec::new());
        let (mut file, mut files, mut macros) = (&b""[..], HashSet::default(), HashMap::default());
        let mut affixes = Affixes::default();
        for directive in Items::new(listing).directives() {
            text.extend_from_slice(&listing[copied..directive.start]);
            copied = directive.start;
            let (origin, starts_as_system) =
                open.last().copied().unwrap_or((Origin::Source, false));
            // The command's macros leave no lines, so that commands which differ only in those give one text.
            let next_line = listing.len().min(directive.end() + 1);
            if let Some(name) = macro_name(&directive) {
                // The user's own file is marked as a system header around a token from one.
                let is_system = is_system && (starts_as_system || origin != Origin::Source);
                let kind;
                (copied, kind) = match file.starts_with(b"<") {
                    true => (next_line, ChangeKind::Given(directive.text.into())),
                    false => (
                        directive.end(),
                        ChangeKind::Macro { directive: directive.text.into(), is_system },
                    ),
                };
                changes.push(Change { offset: text.len(), kind });
                let is_users = origin == Origin::Source && file != b"<built-in>";
                if is_users && !is_safe_macro(name) && !headers.is_usual_macro(name) {
                    macros.entry(name).or_insert(text.len());
                } else if is_users && !file.starts_with(b"<") {
                    safe_macros.entry(name).or_insert(text.len());
                } else if !macros.is_empty()
                    && directive.text.contains_str("##")
                    && headers.is_librarys(&path(file))
                {
                    affixes.add(directive.text);
                }
            } else if let Some(marker) = directive.line_marker() {
                let is_repeated = last_marker.replace(marker) == Some(marker);
                if is_repeated
                    && file.starts_with(b"<")
                    && !marker.enters_file
                    && !marker.returns_to_file
                {
                    copied = next_line;
                } else if marker.enters_file {
                    let header = &path(marker.file);
                    changes
                        .push(Change { offset: text.len(), kind: ChangeKind::File(header.into()) });
                    let origin = match origin {
                        _ if file.starts_with(b"<") && header.ends_with(RUNTIME_HEADER) => {
                            Origin::Runtime
                        }
                        Origin::Source if headers.is_well_known(header) => {
                            for_nvcc =
                                for_nvcc.or(headers.needs_nvcc(header).then_some(text.len()));
                            Origin::Library
                        }
                        Origin::Library if !marker.is_system && !headers.is_installed(header) => {
                            Origin::Source
                        }
                        _ => origin,
                    };
                    if origin == Origin::Library && headers.is_heavy(header) {
                        last_heavy = Some(text.len());
                    }
                    open.push((origin, marker.is_system));
                } else if marker.returns_to_file {
                    open.pop();
                }
                let origin = open.last().map_or(Origin::Source, |it| it.0);
                starts.push((text.len(), origin));
                (file, is_system) = (marker.file, marker.is_system);
                if origin == Origin::Library {
                    files.insert(file);
                    text.extend_from_slice(directive.text);
                    text.extend_from_slice(if marker.is_system { b"" } else { b" 3" });
                    copied = directive.end();
                }
            } else if origin == Origin::Source
                && !is_cuda
                && needs_preprocessor(&directive, &macros)
            {
                return Err(Skip::Pragma(directive.text.as_bstr().to_string()));
            } else if origin == Origin::Source && !is_about_messages(&directive) {
                first_pragma.get_or_insert(text.len());
            }
        }
        text.extend_from_slice(&listing[copied..]);
        starts.dedup_by_key(|it| it.1);
        let last = starts.iter().rfind(|it| it.1 == Origin::Library).map_or(0, |it| it.0);
        let first_of = |macros: &HashMap<&[u8], usize>, is_read: &dyn Fn(&Path) -> bool| {
            let macros = macros.iter().filter(|it| *it.1 <= last).map(|(name, at)| (*name, *at));
            let macros = HashMap::from_iter(macros);
            // With no macro to seek, no header need be read.
            let files = files.iter().filter(|_| !macros.is_empty()).map(|it| path(it));
            let texts = files.filter(|it| is_read(it)).map(|it| headers.text(&it));
            texts.filter_map(|it| first_mentioned(&it, &macros)).min()
        };
        let settings = [
            first_pragma.filter(|it| *it <= last),
            first_of(&safe_macros, &|_| true).map(|it| it.0),
        ];
        let own_setting = settings.into_iter().flatten().min();
        let pasted = macros.iter().filter(|it| *it.1 <= last).flat_map(|(name, offset)| {
            affixes.stems_of(name).map(move |stem| (*offset, *name, stem))
        });
        let pasted = BTreeSet::from_iter(pasted);
        let stems = HashMap::from_iter(pasted.iter().rev().map(|it| (it.2, it.0)));
        let by_pasting = first_of(&stems, &|it| headers.is_librarys(it)).and_then(|(at, stem)| {
            let name = pasted.iter().find(|it| it.2 == stem.as_bytes())?.1;
            Some((at, name.as_bstr().to_string()))
        });
        let changing_macro = first_of(&macros, &|_| true).into_iter().chain(by_pasting).min();
        Ok((text, Self { starts, changing_macro, own_setting, for_nvcc, last_heavy }, changes))
    }

    /// The offset after the last code that is not the source's.
    pub fn end_of_headers(&self, text: &[u8]) -> usize {
        let headers = self.ranges(text).filter(|it| it.1 != Origin::Source);
        Vec::from_iter(headers.map(|it| it.0))
            .into_iter()
            .rfind(|it| has_code(&text[it.clone()]))
            .map_or(0, |it| it.end)
    }

    /// The offset after the headers that came with the last heavy one.
    pub fn end_of_heavy_headers(&self, text: &[u8]) -> Option<usize> {
        let last = self.last_heavy?;
        self.ranges(text).map(|it| it.0).find(|it| it.contains(&last)).map(|it| it.end)
    }

    /// Whether the source has code between this offset and its last header.
    pub fn has_own_code_among_headers(&self, text: &[u8], from: usize) -> bool {
        let end = self.end_of_headers(text);
        let mut own = self
            .ranges(text)
            .filter(|it| it.1 == Origin::Source && (from..end).contains(&it.0.start));
        own.any(|it| has_code(&text[it.0]))
    }

    /// The length of the text from this offset on that is not the source's.
    pub fn size_of_headers(&self, text: &[u8], from: usize) -> usize {
        let later = self.ranges(text).filter(|it| it.0.start >= from && it.1 != Origin::Source);
        later.map(|it| it.0.len()).sum()
    }

    /// Covers the text and all that is known of it, but for the lines at which the source includes its headers.
    pub fn digest(&self, text: &[u8]) -> Digest {
        let mut key = Key::builder("regions");
        for (bytes, origin) in self.ranges(text) {
            let markers = Items::new(&text[bytes.clone()]).map(|item| match item {
                Item::Directive(it) => it.line_marker(),
                Item::Code(_) => None,
            });
            let markers =
                (origin == Origin::Source).then(|| markers.collect::<Option<Vec<_>>>()).flatten();
            let is_idle = markers
                .as_ref()
                .is_some_and(|it| it.last().is_some_and(|it| it.file == SOURCE.as_bytes()));
            key = match markers.filter(|_| is_idle) {
                // The first lines name the source and the working folder. Later ones must pair up.
                Some(all) => {
                    let notable = all.iter().filter(|it| {
                        it.enters_file || it.returns_to_file || it.file != SOURCE.as_bytes()
                    });
                    notable.fold(key, |key, it| {
                        key.bytes(if it.enters_file { "enters" } else { "names" }, it.file)
                    })
                }
                None => key.bytes("text", &text[bytes]),
            };
            key = key.bytes("origin", &[origin as u8]);
        }
        let offsets =
            [self.changing_macro.as_ref().map(|it| it.0), self.own_setting, self.for_nvcc];
        let regions = offsets.map(|it| it.map(|at| self.starts.partition_point(|it| it.0 < at)));
        let name = self.changing_macro.iter().map(|it| &it.1);
        key.text("changes", format!("{regions:?}")).texts("macro", name).finish().digest()
    }

    /// Forgets the regions from this offset on.
    pub fn truncate(&mut self, end: usize) {
        self.starts.retain(|it| it.0 < end || it.0 == 0);
        self.changing_macro.take_if(|it| it.0 >= end);
        for offset in [&mut self.own_setting, &mut self.for_nvcc, &mut self.last_heavy] {
            offset.take_if(|it| *it >= end);
        }
    }

    /// The runs of headers, if each starts and ends outside all declarations.
    pub fn runs_of_headers(
        &self,
        tokens: &Tokens,
        all: &[Declaration],
    ) -> Option<Vec<Range<usize>>> {
        let is_source = |it: &(usize, Origin)| it.1 == Origin::Source;
        // CUDA's runtime comes first, and before it only the compiler's own macros.
        let runtime = self.starts.iter().position(|it| it.1 == Origin::Runtime);
        let first = runtime.or_else(|| self.starts.iter().position(|it| !is_source(it)))?;
        let mut ends = Vec::from_iter(
            self.starts[first..].chunk_by(|a, b| is_source(a) == is_source(b)).map(|it| it[0].0),
        );
        ends.push(tokens.text.len());
        let is_divided = |it: &Declaration| {
            let end =
                if it.kind == Kind::Open { tokens.after(it.tokens.end - 1) } else { it.tokens.end };
            let run = |at| ends.partition_point(|offset| *offset <= tokens.start(at));
            run(it.tokens.start) != run(end.saturating_sub(1))
        };
        (!all.iter().any(is_divided)).then(|| ends.chunks_exact(2).map(|it| it[0]..it[1]).collect())
    }

    pub fn origin(&self, it: &Declaration, tokens: &Tokens) -> Origin {
        let offset = tokens.start(it.tokens.start);
        self.starts[self.starts.partition_point(|it| it.0 <= offset) - 1].1
    }

    /// Whether all of the block that this declaration opens is a library's.
    pub fn is_librarys_block(&self, it: &Declaration, tokens: &Tokens) -> bool {
        let region = |at| self.starts.partition_point(|it| it.0 <= tokens.start(at));
        self.origin(it, tokens) == Origin::Library
            && region(it.tokens.start) == region(tokens.partner(it.tokens.end - 1))
    }

    pub fn end_of_runtime(&self) -> usize {
        self.starts.windows(2).rfind(|it| it[0].1 == Origin::Runtime).map_or(0, |it| it[1].0)
    }

    pub fn text_of_source(&self, text: &[u8]) -> Vec<u8> {
        bstr::concat(self.parts(text, Origin::Source))
    }

    pub fn parts<'a>(&self, text: &'a [u8], origin: Origin) -> impl Iterator<Item = &'a [u8]> {
        self.ranges(text).filter(move |it| it.1 == origin).map(|it| &text[it.0])
    }

    fn ranges(&self, text: &[u8]) -> impl Iterator<Item = (Range<usize>, Origin)> {
        let ends = self.starts.iter().skip(1).map(|it| it.0).chain([text.len()]);
        self.starts.iter().zip(ends).map(|(it, end)| (it.0..end, it.1))
    }
}

fn has_code(text: &[u8]) -> bool {
    Items::new(text).any(|it| matches!(it, Item::Code(_)))
}

/// Whether a pragma may mean something else once the source is preprocessed: the compiler would have
/// expanded a macro in it, or it makes an error of a warning that needs the first text.
fn needs_preprocessor(pragma: &Directive, macros: &HashMap<&[u8], usize>) -> bool {
    let is_special = |it: Token| macros.contains_key(it.text) || it.is("error");
    !pragma.text.starts_with(b"#pragma omp") && pragma.tokens().any(is_special)
}

fn is_about_messages(pragma: &Directive) -> bool {
    ["once", "diag", "message", "warning"].iter().any(|it| pragma.text.contains_str(it))
}

/// The earliest of the `macros` that a header has.
fn first_mentioned(header: &[u8], macros: &HashMap<&[u8], usize>) -> Option<(usize, String)> {
    // A search for each name is far quicker than reading every word, while the names are few.
    let has_any = match macros.len() {
        ..=16 => macros.keys().any(|it| words::find(header, it).next().is_some()),
        _ => words::all(header).any(|it| macros.contains_key(it)),
    };
    has_any.then_some(())?;
    let found = |it: Token| Some((*macros.get(it.text)?, it.text.as_bstr().to_string()));
    lexer::tokens(header).filter_map(found).min()
}
