//! Divides a preprocessed source in two: a *head* whose headers are cut, and a *tail* that stays whole.
//!
//! A *long* head ends with the last header that may be cut. A *short* one ends with the last heavy header, and so
//! is shared by sources that add different small ones.
//!
//! The head lacks the source's path, so that sources which start alike share what is made from it.

use std::ops::Range;

use bstr::{BString, ByteSlice};
use ferrule_cache::{Digest, record};
use ferrule_cxx::directives::Items;
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use serde::{Deserialize, Serialize};

use crate::cut::library::in_place::files::{Needs, without_host_bodies};
use crate::cut::library::in_place::markers::{self, SOURCE};
use crate::cut::library::in_place::origins::{Change, ChangeKind, Headers, Origin, Regions};
use crate::cut::{callbacks, complex};
use crate::skip::Skip;

/// What stands for the working folder, which the second line names under `-g`.
const FOLDER: &str = "/<ferrule folder>//";

/// What stands for `__COUNTER__` after a cached start, where its value is not known. The `@` makes a condition fail.
pub const COUNTER: &str = "ferrule_counter @";

/// More text than this takes the compilers about as long as a new head takes to prepare.
const MOST_HEADERS_IN_TAIL: usize = 3 << 20;

/// Fewer bytes of headers than this cost a tail next to nothing.
const NOTABLE_HEADERS: usize = 200_000;

pub struct Listing {
    pub paths: Paths,
    /// `None` if only the tail was preprocessed.
    pub head: Option<Head>,
    pub outline: Outline,
}

/// The text has no macros.
pub struct Head {
    pub text: Vec<u8>,
    pub(super) regions: Regions,
    /// What the head and the tail did to the preprocessor.
    pub changes: Vec<Change>,
}

/// All but the text of the head's headers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    /// Covers the head, and all that is known of its files.
    pub digest: Digest,
    pub(super) own_in_head: BString,
    pub tail: BString,
    pub(super) own_in_tail: BString,
    /// The tail's runs of headers, if they are notable and gcc can compile them without nvcc's front end.
    pub runs_in_tail: Vec<Range<usize>>,
    /// Whether a long head would take notable headers from the tail.
    pub may_grow: bool,
}

/// The paths that a text lacks, as line markers spell them.
#[derive(Clone)]
pub struct Paths {
    pub source: Vec<u8>,
    folder: Option<Vec<u8>>,
}

impl Listing {
    /// `listing` is the output of `-E -dD`. The head is short if it `may_be_short`, and few headers follow.
    pub fn of(listing: &[u8], headers: &impl Headers, may_be_short: bool) -> Result<Self, Skip> {
        let paths = Paths::of(listing);
        let (mut text, mut regions, changes) = Regions::of(&paths.remove_from(listing), headers)?;
        let short = regions.end_of_heavy_headers(&text).filter(|end| {
            // An edit to code in a head makes a new one.
            (may_be_short || regions.has_own_code_among_headers(&text, *end))
                && regions.size_of_headers(&text, *end) <= MOST_HEADERS_IN_TAIL
        });
        // The last header may be included inside braces.
        let mut ends = short.into_iter().chain([regions.end_of_headers(&text)]);
        let end = ends.find(|it| Tokens::of(&text[*it..]).is_some()).unwrap_or(text.len());
        let tail = text.split_off(end);
        regions.truncate(end);
        let librarys =
            changes.iter().filter(|it| it.offset < end).filter_map(|it| match &it.kind {
                ChangeKind::File(file) => Some(headers.is_librarys(file)),
                _ => None,
            });
        let digest = record::encode(&(regions.digest(&text), Vec::from_iter(librarys)))?.0;
        let (tail_so_far, own_in_tail, runs_in_tail, may_grow) = Default::default();
        let outline = Outline {
            digest,
            own_in_head: regions.text_of_source(&text).into(),
            tail: tail_so_far,
            own_in_tail,
            runs_in_tail,
            may_grow,
        };
        let outline = outline.with_tail(tail, headers)?;
        Ok(Self { paths, head: Some(Head { text, regions, changes }), outline })
    }

    /// For one of nvcc's front ends: the tail's runs of headers lose the bodies that a head's would.
    pub fn for_front_end(&self, headers: &impl Headers, needs: Needs) -> Result<Self, Skip> {
        let Self { paths, outline, .. } = self.without_head();
        if outline.runs_in_tail.is_empty() {
            return Ok(Self { paths, head: None, outline });
        }
        let (mut tail, mut runs, mut copied) = (Vec::new(), Vec::new(), 0);
        for run in &outline.runs_in_tail {
            tail.extend_from_slice(&outline.tail[copied..run.start]);
            let start = tail.len();
            tail.extend(without_host_bodies(&outline.tail[run.clone()], headers, needs)?);
            runs.push(start..tail.len());
            copied = run.end;
        }
        tail.extend_from_slice(&outline.tail[copied..]);
        Ok(Self {
            paths,
            head: None,
            outline: Outline { tail: tail.into(), runs_in_tail: runs, ..outline },
        })
    }

    pub fn without_head(&self) -> Self {
        Self { paths: self.paths.clone(), head: None, outline: self.outline.clone() }
    }

    /// The listing of a `source` that starts like the `outline`, and goes on as `listing` does after its `mark`.
    /// `None` if it has so many more headers that those should be cut too.
    pub fn after(
        outline: &Outline,
        source: &[u8],
        (listing, mark): (&[u8], &str),
        headers: &impl Headers,
    ) -> Option<Self> {
        let paths = Paths { source: source.into(), ..Paths::of(listing) };
        let (text, regions, _) = Regions::of(&paths.remove_from(listing), headers).ok()?;
        (!regions.text_of_source(&text).contains_str(COUNTER)).then_some(())?;
        let rest = with_counts(&markers::without_empty_files(text.split_once_str(mark)?.1));
        (!rest.contains_str(COUNTER.trim_end_matches(" @"))).then_some(())?;
        let outline = outline.with_tail([&outline.tail[..], &rest].concat(), headers).ok()?;
        (outline.size_of_headers_in_tail() <= MOST_HEADERS_IN_TAIL).then_some(Self {
            paths,
            head: None,
            outline,
        })
    }
}

impl Head {
    /// Each `#define` and `#undef` in its files.
    pub(super) fn macros(&self) -> impl Iterator<Item = &[u8]> {
        self.changes.iter().filter_map(|it| match &it.kind {
            ChangeKind::Macro { directive, .. } if it.offset <= self.text.len() => {
                Some(&directive[..])
            }
            _ => None,
        })
    }
}

impl Outline {
    pub fn with_tail(&self, tail: Vec<u8>, headers: &impl Headers) -> Result<Self, Skip> {
        let (text, regions, _) = Regions::of(&tail, headers)?;
        // A header may be included inside braces.
        let own = Some(regions.text_of_source(&text)).filter(|it| Tokens::of(it).is_some());
        let has_headers = own.is_some() && regions.size_of_headers(&text, 0) >= NOTABLE_HEADERS;
        let runs = (has_headers && headers.is_cuda() && regions.for_nvcc.is_none()).then(|| {
            let tokens = &Tokens::of(&text)?;
            let all = parser::declarations(tokens);
            let has_state = all.iter().any(|it| {
                regions.origin(it, tokens) != Origin::Source
                    && it.is_mutable_device_variable(tokens)
            });
            regions.runs_of_headers(tokens, &all).filter(|_| !has_state)
        });
        let (own_in_tail, runs_in_tail) =
            (own.as_ref().unwrap_or(&text)[..].into(), runs.flatten().unwrap_or_default());
        let may_grow = has_headers && !regions.has_own_code_among_headers(&text, 0);
        Ok(Self { own_in_tail, runs_in_tail, may_grow, tail: text.into(), ..self.clone() })
    }

    pub fn text_of_runs_in_tail(&self) -> Vec<u8> {
        bstr::concat(self.runs_in_tail.iter().map(|it| &self.tail[it.clone()]))
    }

    fn size_of_headers_in_tail(&self) -> usize {
        self.tail.len().saturating_sub(self.own_in_tail.len())
    }

    /// The user's text, and that of every header that is not well known.
    pub fn own_text(&self) -> Vec<u8> {
        [&self.own_in_head[..], &self.own_in_tail].concat()
    }

    pub fn needs(&self) -> Needs {
        let own = self.own_text();
        Needs {
            has_callbacks: callbacks::may_reach_device_code(&own, &[]),
            names_complex: complex::is_named_in(&own),
        }
    }
}

impl Paths {
    fn of(listing: &[u8]) -> Self {
        let mut files =
            Items::new(listing).directives().map(|it| Some(it.line_marker()?.file.to_vec()));
        let source = files.next().flatten().unwrap_or_else(|| SOURCE.into());
        Self { source, folder: files.next().flatten().filter(|it| it.ends_with(b"//")) }
    }

    /// Each quoted path, and what stands for it.
    fn pairs(&self) -> impl Iterator<Item = [Vec<u8>; 2]> {
        let all =
            [(&self.source, SOURCE)].into_iter().chain(self.folder.iter().map(|it| (it, FOLDER)));
        all.map(|(path, name)| [path, name.as_bytes()].map(|it| [b"\"", it, b"\""].concat()))
    }

    fn remove_from(&self, text: &[u8]) -> Vec<u8> {
        self.pairs().fold(text.into(), |text: Vec<u8>, [path, name]| text.replace(path, name))
    }

    pub(super) fn restore_in(&self, text: Vec<u8>) -> Vec<u8> {
        self.pairs().fold(text, |text, [path, name]| text.replace(name, path))
    }

    pub fn restore_in_skip(&self, skip: Skip) -> Skip {
        let Skip::HeadersChanged(cause) = skip else { return skip };
        let name = self.source.rsplit_str("/").next().unwrap_or_default();
        Skip::HeadersChanged(cause.replace(&SOURCE[1..], &name.to_str_lossy()))
    }
}

/// The well-known headers count only to make names unique. So any number will do that no earlier name has, and
/// that is the same throughout a macro's expansion, which is one line.
fn with_counts(headers: &[u8]) -> Vec<u8> {
    let lines = headers.lines_with_terminator().zip(1_000_000..);
    bstr::concat(lines.map(|(line, count): (_, u32)| line.replace(COUNTER, count.to_string())))
}
