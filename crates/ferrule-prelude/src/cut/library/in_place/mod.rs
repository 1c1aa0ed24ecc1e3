//! Cuts the headers in one preprocessed source down to what it reaches, with no prelude.
//!
//! Nothing is moved, and what stays keeps its body unless a support object has the same. So the result
//! compiles by itself. The rules are those for a prelude's text, less the ones that rely on gcc's own copy
//! of the headers, and with those in `effects`.
//!
//! Nearly all the work is on the listing's head, and gives a [`Prepared`] that serves any tail.

pub mod listing;
pub mod origins;

use std::ops::Range;
use std::path::Path;

use bstr::{BString, ByteSlice};
use ferrule_cxx::directives::Items;
use ferrule_cxx::lexer::{Kind, words};
use ferrule_cxx::names::path;
use ferrule_cxx::unit::edits::{self, Edit, Edits};
use ferrule_cxx::unit::outline::Declaration;
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::cut::inline_bodies::{self, Bodies, Shared};
use crate::cut::library::graph::Graph;
use crate::cut::library::host_bodies;
use crate::cut::library::in_place::listing::{Head, Listing};
use crate::cut::library::in_place::origins::{Headers, Origin, Regions};
use crate::cut::library::pieces;
use crate::cut::library::rules::Reader;
use crate::cut::library::rules::effects::registering_template;
use crate::skip::Skip;

/// A support object's bodies, and the namespaces that it leaves out.
pub type Supported<'a> = (&'a Bodies, &'a [&'a str]);

/// A head in pieces, with the edits that go with each. A `u32` is a piece's number.
#[derive(Serialize, Deserialize)]
pub struct Prepared {
    text: BString,
    lasting_directives: Vec<Range<usize>>,
    pieces: Graph,
    /// The parts of the text whose names all count as used.
    always_used: BString,
    /// The library's outermost namespaces.
    namespaces: Vec<BString>,
    if_dropped: Vec<(u32, Range<usize>)>,
    if_kept: Vec<(u32, Edit)>,
    /// The functions whose bodies are left to the support object.
    without_bodies: Vec<u32>,
    /// The device variables. gcc's copy of the headers would lack nvcc's shadow of one.
    device_variables: Vec<u32>,
    runs_of_headers: Option<Vec<Range<usize>>>,
}

pub struct Cut {
    /// It has no macros.
    pub text: Vec<u8>,
    /// Whether its object needs bodies from the support object.
    pub lacks_bodies: bool,
    /// The runs of headers in the text, if gcc can compile those without nvcc's front end.
    pub headers: Option<Vec<Range<usize>>>,
    /// The head before the cut, and its length after it.
    head: (BString, usize),
}

impl Cut {
    /// Whether a declaration of this name may have been removed.
    pub fn has_lost(&self, name: &str) -> bool {
        let count = |text| words::find(text, name.as_bytes()).count();
        count(&self.head.0) != count(&self.text[..self.head.1])
    }
}

impl Prepared {
    /// For whoever makes the object.
    pub fn for_compiler(head: &Head, support: Option<Supported>) -> Result<Self, Skip> {
        Self::of(&head.text, head.regions.clone(), None, support)
    }

    /// For one of nvcc's front ends. gcc compiles and judges the headers' host code, so here the rules for a
    /// prelude's text apply. Bodies stay in the files that may launch kernels. If another does that, the
    /// guards in `generated` find out.
    pub fn for_front_end(
        head: &Head,
        headers: &impl Headers,
        has_callbacks: bool,
    ) -> Result<Self, Skip> {
        let known = std::cell::RefCell::new(HashMap::default());
        let is_librarys = |file: &Path| {
            *known
                .borrow_mut()
                .entry(file.as_os_str().to_owned())
                .or_insert_with(|| headers.is_librarys(file))
        };
        let may_go = |file: &Path, is_generic: bool| match is_librarys(file) {
            true => !(is_generic && has_callbacks) && file.extension().is_none_or(|it| it != "cuh"),
            false => !is_generic && is_standard(file),
        };
        let (runtime, rest) = head.text.split_at(head.regions.end_of_runtime());
        let text = [runtime, &host_bodies::remove(rest, may_go).ok_or(Skip::Digraph)?].concat();
        let (text, regions, _) = Regions::of(&text, headers, false)?;
        Self::of(&text, regions, Some(&is_librarys), None)
    }

    /// Only a front end's cut has `is_librarys`.
    fn of(
        text: &[u8],
        mut regions: Regions,
        is_librarys: Option<&dyn Fn(&Path) -> bool>,
        support: Option<Supported>,
    ) -> Result<Self, Skip> {
        let tokens = &Tokens::of(text).ok_or(Skip::Digraph)?;
        let declarations = parser::declarations(tokens);
        let is_unchanged = regions.keep_changed_headers(tokens, &declarations)?;
        let file = |it: &Declaration| path(tokens.place(it.tokens.start).file);
        let is_library = |it: &Declaration| regions.origin(it, tokens) == Origin::Library;
        let theirs = || declarations.iter().filter(|it| is_library(it));
        let registering = |it| registering_template(it, tokens).filter(|_| !is_standard(&file(it)));
        if let Some(name) = theirs().find_map(registering) {
            return Err(Skip::Uninitialised(name.as_bstr().to_string()));
        }

        let mut shared = Shared::default();
        if let Some((bodies, omitted)) =
            support.filter(|_| is_unchanged && regions.has_usual_settings)
        {
            shared = Shared::with(bodies, tokens, &declarations);
            shared.private_variables.retain(|it| is_library(it));
            shared.bodies.retain(|it| is_library(it.function) && !it.is_in(omitted));
        }
        let mut is_gone = vec![false; tokens.len()];
        shared.bodies.iter().for_each(|it| is_gone[it.tokens()].fill(true));
        let is_own =
            is_librarys.map(|test| Vec::from_iter(declarations.iter().map(|it| test(&file(it)))));
        let reader =
            is_own.as_deref().map_or(Reader::Compiler, |is_own| Reader::FrontEnd { is_own });
        let (pieces, owners) = pieces::of(tokens, &declarations, reader, &is_gone);
        let piece = |it: &Declaration| owners[it.tokens.start];

        let (mut edits, mut if_dropped, mut if_kept) = (Edits::new(tokens), Vec::new(), Vec::new());
        for it in theirs().filter(|it| !it.is_brace()) {
            let mut start = it.tokens.start;
            for run in owners[it.tokens.clone()].chunk_by(PartialEq::eq) {
                edits.remove(start..start + run.len());
                if_dropped.extend(edits.take().into_iter().map(|edit| (run[0], edit.0)));
                start += run.len();
            }
        }
        for it in &shared.bodies {
            it.remove(&mut edits);
            if_kept.extend(edits.take().into_iter().map(|edit| (piece(it.function), edit)));
        }
        for it in &shared.private_variables {
            inline_bodies::share_variable(it, &mut edits);
            if_kept.extend(edits.take().into_iter().map(|edit| (piece(it), edit)));
        }
        let headers = declarations.iter().filter(|it| regions.origin(it, tokens) != Origin::Source);
        Ok(Self {
            text: text.into(),
            lasting_directives: edits::lasting_directives(tokens),
            pieces,
            always_used: [regions.text_of_source(text), calls_in_pragmas(text)].concat().into(),
            namespaces: origins::namespaces_of(headers, tokens),
            if_dropped,
            if_kept,
            without_bodies: shared.bodies.iter().map(|it| piece(it.function)).collect(),
            device_variables: theirs()
                .filter(|it| it.is_mutable_device_variable(tokens))
                .map(piece)
                .collect(),
            runs_of_headers: regions
                .runs_of_headers(tokens, &declarations)
                .filter(|_| is_unchanged),
        })
    }

    /// Cuts the `listing` that it is the head of.
    pub fn cut(self, listing: &Listing) -> Result<Cut, Skip> {
        let (Listing { paths, outline, .. }, tail) = (listing, &listing.outline.tail[..]);
        origins::check_additions(&outline.own_text(), &self.namespaces)?;
        let is_kept = self
            .pieces
            .kept_for(&[&self.always_used[..], tail, &calls_in_pragmas(tail)].concat())?;
        let stays = |piece: &u32| is_kept[*piece as usize];
        let removals =
            self.if_dropped.into_iter().filter(|it| !stays(&it.0)).map(|it| (it.1, Vec::new()));
        let mut edits = Vec::from_iter(
            removals.chain(self.if_kept.into_iter().filter(|it| stays(&it.0)).map(|it| it.1)),
        );

        let runs = self.runs_of_headers.filter(|_| !self.device_variables.iter().any(stays));
        let (mut text, mut copied, mut ends) = (Vec::with_capacity(self.text.len()), 0, Vec::new());
        for end in runs.iter().flatten().flat_map(|it| [it.start, it.end]).chain([self.text.len()])
        {
            let mut part = Vec::new();
            edits::apply(
                (&self.text, &self.lasting_directives),
                &mut edits,
                copied..end,
                &mut part,
            );
            text.extend(paths.restore_in(part));
            ends.push(text.len());
            copied = end;
        }
        let head = (self.text, text.len());
        text.extend(paths.restore_in(outline.tail.to_vec()));
        Ok(Cut {
            text,
            lacks_bodies: self.without_bodies.iter().any(stays),
            headers: runs.map(|_| ends.chunks_exact(2).map(|it| it[0]..it[1]).collect()),
            head,
        })
    }
}

fn is_standard(file: &Path) -> bool {
    file.as_os_str().as_encoded_bytes().contains_str("/include/c++/")
}

/// A call of each name in OpenMP's pragmas, whose clauses are code too.
fn calls_in_pragmas(text: &[u8]) -> Vec<u8> {
    let pragmas = text.find_iter("#pragma omp").filter_map(|at| text[at..].lines().next());
    let pragmas = pragmas.flat_map(|it| Items::new(it).directives());
    let names = pragmas.flat_map(|it| it.tokens()).filter(|it| it.kind == Kind::Identifier);
    names.flat_map(|it| [b"\n", it.text, b"::", it.text, b"(0);"].concat()).collect()
}
