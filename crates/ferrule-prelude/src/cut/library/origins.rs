//! Tells which parts of a preprocessed source are headers that may be cut.
//!
//! The compiler never sees the part that is cut, so it must be known to compile. That holds for a
//! well-known header, unless the user's earlier text changes it. From such a line on, nothing is cut.

use std::path::Path;

use bstr::ByteSlice;
use ferrule_cxx::directives::{Item, Items};
use ferrule_cxx::names::path;
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::tokens::Tokens;
use ferrule_toolchain::nvcc_plan::RUNTIME_HEADER;
use foldhash::{HashMap, HashSet};

use crate::cut::library::scopes::Scopes;
use crate::cut::macros::macro_name;
use crate::skip::Skip;

/// What the cut must know of the files behind a listing.
pub trait Headers {
    /// Whether it is a header of a library that Ferrule knows, of the language, or of CUDA.
    fn is_well_known(&self, file: &Path) -> bool;

    fn is_installed(&self, file: &Path) -> bool;

    /// Whether it is a header of a library that Ferrule knows.
    fn is_librarys(&self, file: &Path) -> bool;

    /// Whether builds usually define this macro for the headers.
    fn is_usual_macro(&self, name: &[u8]) -> bool;

    /// The file's text, before preprocessing.
    fn text(&self, file: &Path) -> Vec<u8>;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The user's text, and any header that is not cut. All of its names count as used.
    Source,
    /// The text that nvcc puts before every source. It stays, since nvcc's own code uses it.
    Runtime,
    Library,
}

pub(super) struct Regions {
    /// The offset at which each region starts, in order.
    starts: Vec<(usize, Origin)>,
    /// The first of the user's macros that the headers have in their code, and its offset.
    changing_macro: Option<(usize, String)>,
}

impl Regions {
    /// Gives the listing's text without its macros, and with each of the library's files marked as a
    /// system header. Without that, the compiler would warn of what only the cut leaves unused.
    pub fn of(listing: &[u8], headers: &impl Headers) -> (Vec<u8>, Self) {
        let (mut text, mut copied) = (Vec::with_capacity(listing.len()), 0);
        let (mut starts, mut open) = (vec![(0, Origin::Source)], Vec::new());
        let (mut file, mut files, mut macros) = (&b""[..], HashSet::default(), HashMap::default());
        for directive in Items::new(listing).directives() {
            text.extend_from_slice(&listing[copied..directive.start]);
            copied = directive.start;
            let origin = open.last().copied().unwrap_or(Origin::Source);
            if let Some(name) = macro_name(&directive) {
                copied = directive.end();
                let is_users = origin == Origin::Source && file != b"<built-in>";
                if is_users && !name.starts_with(b"__") && !headers.is_usual_macro(name) {
                    macros.entry(name).or_insert(text.len());
                }
            } else if let Some(marker) = directive.line_marker() {
                if marker.enters_file {
                    let header = &path(marker.file);
                    open.push(match origin {
                        _ if file.starts_with(b"<") && header.ends_with(RUNTIME_HEADER) => {
                            Origin::Runtime
                        }
                        Origin::Source if headers.is_well_known(header) => Origin::Library,
                        Origin::Library if !marker.is_system && !headers.is_installed(header) => {
                            Origin::Source
                        }
                        _ => origin,
                    });
                } else if marker.returns_to_file {
                    open.pop();
                }
                let origin = open.last().copied().unwrap_or(Origin::Source);
                starts.push((text.len(), origin));
                file = marker.file;
                if origin == Origin::Library {
                    files.insert(file);
                    text.extend_from_slice(directive.text);
                    text.extend_from_slice(if marker.is_system { b"" } else { b" 3" });
                    copied = directive.end();
                }
            }
        }
        text.extend_from_slice(&listing[copied..]);
        starts.dedup_by_key(|it| it.1);
        let found = files.iter().filter_map(|it| first_expanded(&headers.text(&path(it)), &macros));
        (text, Self { starts, changing_macro: found.min() })
    }

    pub fn origin(&self, offset: usize) -> Origin {
        self.starts[self.starts.partition_point(|it| it.0 <= offset) - 1].1
    }

    pub fn end_of_runtime(&self) -> usize {
        self.starts.windows(2).rfind(|it| it[0].1 == Origin::Runtime).map_or(0, |it| it[1].0)
    }

    pub fn text_of_source(&self, text: &[u8]) -> Vec<u8> {
        bstr::concat(self.parts(text, Origin::Source))
    }

    fn parts<'a>(&self, text: &'a [u8], origin: Origin) -> impl Iterator<Item = &'a [u8]> {
        let ends = self.starts.iter().skip(1).map(|it| it.0).chain([text.len()]);
        let own = self.starts.iter().zip(ends).filter(move |(it, _)| it.1 == origin);
        own.map(|(it, end)| &text[it.0..end])
    }

    /// Makes every header that the user's text may change a part of the source. It is an error if that
    /// leaves too little to cut.
    pub fn keep_changed_headers(
        &mut self,
        tokens: &Tokens,
        declarations: &[Declaration],
    ) -> Result<(), Skip> {
        let by_macro = self.changing_macro.take().map(|(at, it)| (at, format!("the macro `{it}`")));
        let by_code = self.changing_declaration(tokens, declarations).map(|it| {
            let place = tokens.place(it.tokens.start);
            let file = place.file.rsplit_str("/").next().unwrap_or_default().as_bstr();
            (tokens.start(it.tokens.start), format!("line {} of `{file}`", place.line))
        });
        let Some((limit, cause)) = by_macro.into_iter().chain(by_code).min() else { return Ok(()) };
        let size =
            |it: &Self| it.parts(tokens.text, Origin::Library).map(<[u8]>::len).sum::<usize>();
        let whole = size(self);
        let later = self.starts.iter_mut().filter(|it| it.0 >= limit && it.1 == Origin::Library);
        later.for_each(|it| it.1 = Origin::Source);
        if 2 * size(self) < whole { Err(Skip::HeadersChanged(cause)) } else { Ok(()) }
    }

    /// The user's first declaration that lookup from the headers could find in place of theirs, or
    /// whose namespace holds a header. Any other has a name that they never seek, or that they find in a
    /// class or a function first.
    fn changing_declaration<'d>(
        &self,
        tokens: &Tokens,
        declarations: &'d [Declaration],
    ) -> Option<&'d Declaration> {
        let origin = |it: &Declaration| self.origin(tokens.start(it.tokens.start));
        let names = |it: &'d Declaration| it.names.iter().map(|name| tokens.get(name.last));
        let scope_of = Scopes::of(tokens, declarations).scope_of;
        let all = || declarations.iter().zip(scope_of.iter().copied());
        let theirs = || all().filter(|it| origin(it.0) == Origin::Library);
        let their_names = HashSet::from_iter(theirs().flat_map(|it| names(it.0)));
        let their_scopes = HashSet::from_iter(theirs().map(|it| it.1));
        let changes = |(index, (it, scope)): &(usize, (&'d Declaration, usize))| {
            let is_new =
                !it.is_qualified() && !it.is_specialisation || it.kind == Kind::UsingDeclaration;
            let has_their_name = || is_new && names(it).any(|it| their_names.contains(it));
            origin(it) == Origin::Source
                && their_scopes.contains(scope)
                && match it.kind {
                    Kind::UsingDirective | Kind::Unknown => true,
                    Kind::Open if it.has(tokens, &["namespace"]) => {
                        let end = tokens.start(tokens.partner(it.tokens.end - 1));
                        let inside = tokens.start(it.tokens.start)..end;
                        self.starts
                            .iter()
                            .any(|it| it.1 == Origin::Library && inside.contains(&it.0))
                            || !their_scopes.contains(&scope_of[index + 1]) && has_their_name()
                    }
                    _ => has_their_name(),
                }
        };
        all().enumerate().find(changes).map(|(_, (it, _))| it)
    }
}

/// The earliest of the `macros` that a header has where it would be expanded into code. A condition
/// only chooses among the texts that the header's authors wrote.
fn first_expanded(header: &[u8], macros: &HashMap<&[u8], usize>) -> Option<(usize, String)> {
    let found = |word: &[u8]| Some((*macros.get(word)?, word.as_bstr().to_string()));
    let in_item = |item| match item {
        Item::Code(token) => found(token.text),
        Item::Directive(directive) => {
            macro_name(&directive)?;
            directive.tokens().skip(2).filter_map(|it| found(it.text)).min()
        }
    };
    Items::new(header).filter_map(in_item).min()
}
