//! Cuts the headers in one preprocessed source down to what it reaches, with no prelude.
//!
//! Nothing is moved, and what stays keeps its body unless a support object has the same. So the result
//! compiles by itself. The rules are those for a prelude's text, less the ones that rely on gcc's own copy
//! of the headers, and with those in `effects`.

pub mod origins;

use std::ops::Range;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_cxx::lexer::Kind;
use ferrule_cxx::names::path;
use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::outline::Declaration;
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;

use crate::cut::callbacks;
use crate::cut::inline_bodies::{self, Bodies, Shared};
use crate::cut::library::facts::Fact;
use crate::cut::library::in_place::origins::{Headers, Origin, Regions};
use crate::cut::library::pieces::Pieces;
use crate::cut::library::rules::Reader;
use crate::cut::library::rules::effects::registering_template;
use crate::cut::library::{host_bodies, uses};
use crate::skip::Skip;

/// A support object's bodies, and the namespaces that it leaves out.
pub type Supported<'a> = (&'a Bodies, &'a [&'a str]);

pub struct Cut {
    /// It has no macros.
    pub text: Vec<u8>,
    /// Whether its object needs bodies from the support object.
    pub lacks_bodies: bool,
    /// The runs of headers in the text, if gcc can compile those without nvcc's front end.
    pub headers: Option<Vec<Range<usize>>>,
}

/// The cut for whoever makes the object. `listing` is the output of `-E -dD`.
pub fn for_compiler(
    listing: &[u8],
    headers: &impl Headers,
    support: Option<Supported>,
) -> Result<Cut, Skip> {
    cut(listing, headers, false, support)
}

/// The cut for one of nvcc's front ends. gcc compiles and judges the headers' host code, so here the rules
/// for a prelude's text apply. Bodies stay in the files that may launch kernels. If another does that, the
/// guards in `generated` find out.
pub fn for_front_end(listing: &[u8], headers: &impl Headers) -> Result<Cut, Skip> {
    let (text, regions) = Regions::of(listing, headers, false)?;
    let has_callbacks = callbacks::may_reach_device_code(&regions.text_of_source(&text), &[]);
    let may_go = |file: &Path, is_generic: bool| match headers.is_librarys(file) {
        true => !(is_generic && has_callbacks) && file.extension().is_none_or(|it| it != "cuh"),
        false => !is_generic && is_standard(file),
    };
    let (runtime, rest) = text.split_at(regions.end_of_runtime());
    cut(
        &[runtime, &host_bodies::remove(rest, may_go).ok_or(Skip::Digraph)?].concat(),
        headers,
        true,
        None,
    )
}

fn cut(
    listing: &[u8],
    headers: &impl Headers,
    is_for_front_end: bool,
    support: Option<Supported>,
) -> Result<Cut, Skip> {
    let (text, mut regions) = Regions::of(listing, headers, support.is_some())?;
    let tokens = &Tokens::of(&text).ok_or(Skip::Digraph)?;
    let declarations = parser::declarations(tokens);
    let is_unchanged = regions.keep_changed_headers(tokens, &declarations)?;
    let file = |it: &Declaration| path(tokens.place(it.tokens.start).file);
    let is_library = |it: &Declaration| regions.origin(it, tokens) == Origin::Library;
    let is_own = is_for_front_end
        .then(|| Vec::from_iter(declarations.iter().map(|it| headers.is_librarys(&file(it)))));
    let reader = is_own.as_deref().map_or(Reader::Compiler, |is_own| Reader::FrontEnd { is_own });
    let mut theirs = declarations.iter().filter(|it| is_library(it));
    if let Some(name) =
        theirs.find_map(|it| registering_template(it, tokens).filter(|_| !is_standard(&file(it))))
    {
        return Err(Skip::Uninitialised(name.as_bstr().to_string()));
    }

    let mut shared = Shared::default();
    if let Some((bodies, omitted)) = support.filter(|_| is_unchanged && regions.has_usual_settings)
    {
        shared = Shared::with(bodies, tokens, &declarations);
        shared.private_variables.retain(|it| is_library(it));
        shared.bodies.retain(|it| is_library(it.function) && !it.is_in(omitted));
    }
    let mut is_gone = vec![false; tokens.len()];
    shared.bodies.iter().for_each(|it| is_gone[it.tokens()].fill(true));

    let mut pieces = Pieces::of(tokens, &declarations, reader);
    let mut holds = vec![false; pieces.numbers.0.len()];
    let source = [regions.text_of_source(&text), calls_in_pragmas(tokens)].concat();
    uses::in_source_or_implicit(&source, |word, how| {
        let number = pieces.numbers.0.get(&Fact::Word(word, how));
        number.into_iter().for_each(|it| holds[*it as usize] = true)
    })?;
    let (is_kept, owners) = (pieces.kept_for(holds, &is_gone), &pieces.owners);
    let stays = |it: &Declaration| is_kept[owners[it.tokens.start] as usize];

    let mut edits = Edits::new(tokens);
    for it in declarations.iter().filter(|it| is_library(it) && !it.is_brace()) {
        let mut start = it.tokens.start;
        for run in owners[it.tokens.clone()].chunk_by(PartialEq::eq) {
            if !is_kept[run[0] as usize] {
                edits.remove(start..start + run.len());
            }
            start += run.len();
        }
    }
    shared.bodies.retain(|it| stays(it.function));
    shared.bodies.iter().for_each(|it| it.remove(&mut edits));
    for variable in shared.private_variables.into_iter().filter(|it| stays(it)) {
        inline_bodies::share_variable(variable, &mut edits);
    }
    // gcc's copy of the headers would lack nvcc's shadow of a device variable.
    let is_state =
        |it: &Declaration| stays(it) && it.is_mutable_device_variable(tokens) && is_library(it);
    let runs = regions.runs_of_headers(tokens, &declarations);
    let runs = runs.filter(|_| is_unchanged && !declarations.iter().any(is_state));
    let (mut result, mut copied, mut headers) = (Vec::with_capacity(text.len()), 0, Vec::new());
    for run in runs.iter().flatten() {
        edits.apply(copied..run.start, &mut result);
        let start = result.len();
        edits.apply(run.clone(), &mut result);
        headers.push(start..result.len());
        copied = run.end;
    }
    edits.apply(copied..text.len(), &mut result);
    Ok(Cut {
        text: result,
        lacks_bodies: !shared.bodies.is_empty(),
        headers: runs.map(|_| headers),
    })
}

fn is_standard(file: &Path) -> bool {
    file.as_os_str().as_encoded_bytes().contains_str("/include/c++/")
}

/// A call of each name in OpenMP's pragmas, whose clauses are code too.
fn calls_in_pragmas(tokens: &Tokens) -> Vec<u8> {
    let pragmas = tokens.directives.iter().filter(|it| it.text.starts_with(b"#pragma omp"));
    let names = pragmas.flat_map(|it| it.tokens()).filter(|it| it.kind == Kind::Identifier);
    names.flat_map(|it| [b"\n", it.text, b"::", it.text, b"(0);"].concat()).collect()
}
