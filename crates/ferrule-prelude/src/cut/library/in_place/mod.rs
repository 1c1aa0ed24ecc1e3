//! Cuts the headers in one preprocessed source down to what it reaches, with no prelude.
//!
//! Nothing is moved, and what stays keeps its body unless a support object has the same. So the result
//! compiles by itself. The rules are those for a prelude's text, less the ones that rely on gcc's own copy
//! of the headers, and with those in `effects`.
//!
//! Nearly all the work is on the listing's head, and gives a [`Prepared`] that serves any tail.

mod additions;
pub mod common;
mod compressed;
mod earlier_code;
mod files;
pub mod listing;
pub mod markers;
mod optional;
pub mod origins;
mod pasting;

use std::collections::BTreeSet;
use std::ops::Range;

use bstr::{BString, ByteSlice};
use ferrule_cache::{Digest, Key, record};
use ferrule_cxx::directives::{Item, Items};
use ferrule_cxx::lexer::{self, Kind, words};
use ferrule_cxx::names::path;
use ferrule_cxx::unit::edits::{self, Edit, Edits};
use ferrule_cxx::unit::outline::{self, Declaration};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::{Tokens, unpaired};
use serde::{Deserialize, Serialize};

use crate::cut::inline_bodies::Bodies;
use crate::cut::library::facts::{OPERATOR, Use};
use crate::cut::library::graph::Graph;
use crate::cut::library::in_place::common::{Group, Names};
use crate::cut::library::in_place::earlier_code::Influence;
use crate::cut::library::in_place::files::{Needs, is_standard, remembering, without_host_bodies};
use crate::cut::library::in_place::listing::{Head, Listing};
use crate::cut::library::in_place::optional::OptionalBodies;
use crate::cut::library::in_place::origins::{Headers, Origin, Regions};
use crate::cut::library::pieces::{self, Division};
use crate::cut::library::rules::effects::registering_template;
use crate::cut::library::rules::{Reader, is_launched};
use crate::skip::Skip;

/// A head in pieces, with the edits that go with each. A `u32` is a piece's number.
#[derive(Serialize, Deserialize)]
pub struct Prepared {
    #[serde(with = "compressed")]
    text: Vec<u8>,
    lasting_directives: Vec<Range<usize>>,
    pieces: Graph,
    /// The parts of the text whose names all count as used.
    always_used: BString,
    /// The library's outermost namespaces.
    namespaces: Vec<BString>,
    influence: Influence,
    if_dropped: Vec<(u32, Range<usize>)>,
    if_kept: Vec<(u32, Vec<Edit>)>,
    optional: OptionalBodies,
    /// The functions whose bodies are left to the support object.
    without_bodies: Vec<u32>,
    /// What gcc's own copy of the headers cannot stand for: a device variable, which needs nvcc's shadow, and a
    /// kernel template of Thrust or CUB, which their own templates launch.
    only_for_nvcc: Vec<u32>,
    runs_of_headers: Option<Vec<Range<usize>>>,
    /// What stands for each *leading run* once it is precompiled. Those come before any code or pragma of the source's.
    leading_runs: Vec<BString>,
    common_names: Names,
    /// Covers all the rest. Only a compiler's has one.
    pub digest: Option<Digest>,
}

pub struct Cut {
    /// It has no macros.
    pub text: Vec<u8>,
    /// Whether its object needs bodies from the support object.
    pub lacks_bodies: bool,
    /// The runs of headers in the text, if gcc can compile those without nvcc's front end.
    pub headers: Option<Vec<Range<usize>>>,
    /// The length of the head.
    head: usize,
}

impl Prepared {
    /// For whoever makes the object. It has all its bodies. The head `has_compiled` if a compiler has accepted all of it.
    pub fn for_compiler(
        head: &Head,
        headers: &impl Headers,
        has_compiled: bool,
        common_names: &[Group],
    ) -> Result<Self, Skip> {
        let this = Self::of(&head.text, head.regions.clone(), headers, has_compiled, false)?;
        let this = Self { common_names: Names::of(common_names, head.macros()), ..this };
        Ok(Self { digest: Some(record::encode(&this)?.0), ..this })
    }

    /// The head without the bodies of a `support` object. If it `disables`, so are the others in the rare headers, and the
    /// templates for complex numbers.
    #[must_use]
    pub fn without(mut self, support: Option<&Bodies>, disables: bool) -> Self {
        let (if_kept, without_bodies) =
            std::mem::take(&mut self.optional).remove(support, disables, &mut self.pieces);
        let key = Key::builder("head without bodies").digests("head", self.digest);
        let key = key.digests("support", support.map(Bodies::digest));
        let digest = Some(key.texts("disables", disables.then_some("")).finish().digest());
        Self { if_kept, without_bodies, digest, ..self }
    }

    /// For one of nvcc's front ends. gcc compiles and judges the headers' host code, so here the rules for a
    /// prelude's text apply.
    pub fn for_front_end(
        head: &Head,
        headers: &impl Headers,
        has_compiled: bool,
        needs: Needs,
    ) -> Result<Self, Skip> {
        let (runtime, rest) = head.text.split_at(head.regions.end_of_runtime());
        let text = [runtime, &without_host_bodies(rest, headers, needs)?].concat();
        let (text, regions, _) = Regions::of(&text, headers)?;
        Self::of(&text, regions, headers, has_compiled, true)
    }

    fn of(
        text: &[u8],
        mut regions: Regions,
        headers: &impl Headers,
        has_compiled: bool,
        is_for_front_end: bool,
    ) -> Result<Self, Skip> {
        let tokens = &Tokens::of(text).ok_or(Skip::Digraph)?;
        let declarations = parser::declarations(tokens);
        let influence = regions.keep_changed_headers(tokens, &declarations, has_compiled)?;
        let file = |it: &Declaration| tokens.file(it.tokens.start);
        let is_library = |it: &Declaration| regions.origin(it, tokens) == Origin::Library;
        let theirs = || declarations.iter().filter(|it| is_library(it));
        let registering = |it| registering_template(it, tokens).filter(|_| !is_standard(file(it)));
        if let Some(name) = theirs().find_map(registering) {
            return Err(Skip::Uninitialised(name.as_bstr().to_string()));
        }

        let is_librarys = remembering(|it| headers.is_librarys(it));
        let is_own = is_for_front_end
            .then(|| Vec::from_iter(declarations.iter().map(|it| is_librarys(&path(file(it))))));
        let reader =
            Reader { front_end: is_own.as_deref(), drops_kernels: regions.for_nvcc.is_some() };
        let (mut optional, Division { graph, owners, .. }) = match is_for_front_end {
            true => (OptionalBodies::default(), pieces::of(tokens, &declarations, reader, &[])),
            false => {
                let is_rare = remembering(|it| headers.is_rare(it));
                OptionalBodies::of((tokens, &declarations, reader), is_library, is_rare)
            }
        };
        optional.files.take_if(|_| influence != Influence::None || regions.own_setting.is_some());
        let piece = |it: &Declaration| owners[it.tokens.start];

        let (mut edits, mut if_dropped) = (Edits::new(tokens), Vec::new());
        let opens = theirs().filter(|it| it.kind == outline::Kind::Open);
        let braces = opens.filter(|it| regions.is_librarys_block(it, tokens)).flat_map(|it| {
            let close = tokens.partner(it.tokens.end - 1);
            [(piece(it), it.tokens.clone()), (piece(it), close..close + 1)]
        });
        let others = theirs().filter(|it| !it.is_brace()).flat_map(|it| pieces::runs(it, &owners));
        for (piece, run) in others.chain(braces) {
            edits.remove(run);
            if_dropped.extend(edits.take().into_iter().map(|edit| (piece, edit.0)));
        }
        let headers = declarations.iter().filter(|it| regions.origin(it, tokens) != Origin::Source);
        let runs_of_headers = regions
            .runs_of_headers(tokens, &declarations)
            .filter(|_| influence != Influence::Verdict);
        Ok(Self {
            text: text.into(),
            lasting_directives: edits::lasting_directives(tokens),
            pieces: graph,
            always_used: [regions.text_of_source(text), calls_in_pragmas(text)].concat().into(),
            namespaces: additions::namespaces_of(headers, tokens),
            influence,
            if_dropped,
            if_kept: Vec::new(),
            optional,
            without_bodies: Vec::new(),
            only_for_nvcc: theirs()
                .filter(|it| {
                    it.is_mutable_device_variable(tokens)
                        || reader.drops_kernels && is_launched(it, tokens)
                })
                .map(piece)
                .collect(),
            leading_runs: leading(text, runs_of_headers.as_deref().unwrap_or_default()),
            runs_of_headers,
            common_names: Names::default(),
            digest: None,
        })
    }

    /// Refuses a `listing` whose own code could change the parts of this head that are cut.
    pub fn check(&self, listing: &Listing) -> Result<(), Skip> {
        let (outline, own) = (&listing.outline, listing.outline.own_text());
        (!unpaired::has_digraph(&own)).then_some(()).ok_or(Skip::Digraph)?;
        if self.influence == Influence::Meaning {
            additions::check_instances(
                [&outline.own_in_head, &outline.own_in_tail],
                &self.namespaces,
            )?;
        }
        additions::check_additions(&own, &self.namespaces)
    }

    /// The facts that keep pieces for the `code` that will follow the head. With `adds_common`, the common names
    /// count as used too.
    pub fn facts_in(&self, code: &[u8], adds_common: bool) -> Result<BTreeSet<u32>, Skip> {
        let source = [&self.always_used[..], code, &calls_in_pragmas(code)].concat();
        let more_names = if adds_common { self.common_names.for_code(&source) } else { Vec::new() };
        self.pieces.facts_in(&source, &more_names)
    }

    /// The fact that keeps what nvcc's stub may name, for a cut that is made before the stub is.
    pub fn fact_of_stub(&self) -> Option<u32> {
        self.pieces.fact_of((OPERATOR, Use::Registered))
    }

    /// Those of the pieces that are `is_kept` which have text in the leading runs.
    pub fn leading_among(&self, is_kept: &[bool]) -> Vec<bool> {
        let runs = self.runs_of_headers.iter().flatten().take(self.count_of_leading_runs());
        let (end, mut leading) = (runs.last().map_or(0, |it| it.end), vec![false; is_kept.len()]);
        for (piece, _) in self.if_dropped.iter().filter(|it| it.1.start < end) {
            leading[*piece as usize] = is_kept[*piece as usize];
        }
        leading
    }

    pub fn count_of_leading_runs(&self) -> usize {
        self.leading_runs.len()
    }

    /// Whether each piece is kept.
    pub fn kept_by(&self, facts: &BTreeSet<u32>) -> Vec<bool> {
        self.pieces.kept_by(facts)
    }

    /// Cuts the `listing` that it is the head of. Unless it `has_leading_runs`, only their line markers stay.
    pub fn cut(&self, listing: &Listing, is_kept: &[bool], has_leading_runs: bool) -> Cut {
        let Listing { paths, outline, .. } = listing;
        let runs = self.runs_of_headers.as_deref().unwrap_or_default();
        let left_out = if has_leading_runs { &[] } else { &runs[..self.count_of_leading_runs()] };
        let is_written =
            |bytes: &Range<usize>| left_out.last().is_none_or(|it| bytes.start >= it.end);
        let stays = |piece: &u32| is_kept[*piece as usize];
        let removals = self.if_dropped.iter().filter(|it| !stays(&it.0) && is_written(&it.1));
        let changes = self.if_kept.iter().filter(|it| stays(&it.0)).flat_map(|it| &it.1);
        let changes = changes.filter(|it| is_written(&it.0));
        let mut edits =
            Vec::from_iter(removals.map(|it| (it.1.clone(), Vec::new())).chain(changes.cloned()));

        let (mut text, mut copied, mut ends) = (Vec::new(), 0, Vec::new());
        let bounds = runs.iter().flat_map(|it| [it.start, it.end]).chain([self.text.len()]);
        for (index, end) in bounds.enumerate() {
            let mut edited = || {
                let mut part = Vec::new();
                edits::apply(
                    (&self.text, &self.lasting_directives),
                    &mut edits,
                    copied..end,
                    &mut part,
                );
                part
            };
            text.extend(paths.restore_in(match index % 2 {
                0 => edited(),
                _ if index / 2 < left_out.len() => self.leading_runs[index / 2].to_vec(),
                _ => markers::without_empty_files(&edited()),
            }));
            ends.push(text.len());
            copied = end;
        }
        let head = text.len();
        let (bounds, mut copied) =
            (outline.runs_in_tail.iter().flat_map(|it| [it.start, it.end]), 0);
        // The head's last part is no run, and neither is the tail's first.
        ends.pop();
        for end in bounds.chain([outline.tail.len()]) {
            text.extend(paths.restore_in(outline.tail[copied..end].to_vec()));
            ends.push(text.len());
            copied = end;
        }
        let has_runs = self.runs_of_headers.is_some() && !self.only_for_nvcc.iter().any(stays);
        Cut {
            text,
            lacks_bodies: self.without_bodies.iter().any(stays),
            headers: has_runs.then(|| ends.chunks_exact(2).map(|it| it[0]..it[1]).collect()),
            head,
        }
    }

    /// Whether a declaration of this name may be missing from the `cut`.
    pub fn has_lost(&self, cut: &Cut, name: &str) -> bool {
        let count = |text| words::find(text, name.as_bytes()).count();
        // The name may be a word of a message.
        let count_in_code = |text| lexer::tokens(text).filter(|it| it.is(name)).count();
        let texts = [&self.text[..], &cut.text[..cut.head]];
        count(texts[0]) != count(texts[1]) && count_in_code(texts[0]) != count_in_code(texts[1])
    }
}

/// The markers of the `runs` that have only markers before and between them. There are none if those runs are small.
fn leading(text: &[u8], runs: &[Range<usize>]) -> Vec<BString> {
    let is_marker = |it| matches!(it, Item::Directive(it) if it.line_marker().is_some());
    let ends = [0].into_iter().chain(runs.iter().map(|it| it.end));
    let count = ends
        .zip(runs)
        .take_while(|(end, run)| Items::new(&text[*end..run.start]).all(is_marker))
        .count();
    let size = runs[..count].iter().map(Range::len).sum::<usize>();
    // Other sources share a precompiled run, so it may not have this one's path.
    let is_shared = runs[..count].iter().all(|it| !text[it.clone()].contains_str(markers::SOURCE));
    let end = runs[..count].last().map_or(0, |it| it.end);
    let is_fit =
        is_shared && size >= common::LARGE_HEADERS && !markers::leaves_a_setting(&text[..end]);
    let fit = runs[..count].iter().filter(|_| is_fit);
    fit.map(|it| markers::without_code(&text[it.clone()]).into()).collect()
}

/// A call of each name in OpenMP's pragmas, whose clauses are code too.
fn calls_in_pragmas(text: &[u8]) -> Vec<u8> {
    let pragmas = text.find_iter("#pragma omp").filter_map(|at| text[at..].lines().next());
    let pragmas = pragmas.flat_map(|it| Items::new(it).directives());
    let names = pragmas.flat_map(|it| it.tokens()).filter(|it| it.kind == Kind::Identifier);
    names
        .flat_map(|it| [b"\n", it.text, b"::", it.text, b"(0);", it.text, b"(0);"].concat())
        .collect()
}
