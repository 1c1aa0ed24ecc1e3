//! Cuts the headers in one preprocessed source down to what it reaches, with no prelude.
//!
//! Nothing is moved, and what stays keeps its body. So the result compiles by itself, to an object that
//! needs no merge. The rules are those for a prelude's text, less the ones that rely on gcc's own copy
//! of the headers, and with those in `effects`.

pub mod origins;

use std::path::Path;

use bstr::ByteSlice;
use ferrule_cxx::lexer::Kind;
use ferrule_cxx::names::path;
use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::outline::Declaration;
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;

use crate::cut::callbacks;
use crate::cut::library::facts::Fact;
use crate::cut::library::in_place::origins::{Headers, Origin, Regions};
use crate::cut::library::pieces::{self, Pieces};
use crate::cut::library::rules::Reader;
use crate::cut::library::rules::effects::registering_template;
use crate::cut::library::{host_bodies, uses};
use crate::skip::Skip;

/// The cut for the host. `listing` is the output of `-E -dD`, and the result has no macros.
pub fn for_host(listing: &[u8], headers: &impl Headers) -> Result<Vec<u8>, Skip> {
    cut(listing, headers, false)
}

/// The cut for a device's pass. The host's pass compiles and judges the host code, so here the rules for
/// a prelude's text apply. Bodies stay in the files that may launch kernels. If another does that, the
/// host's `generated::with_guarded_stubs` finds out.
pub fn for_device(listing: &[u8], headers: &impl Headers) -> Result<Vec<u8>, Skip> {
    let (text, regions) = Regions::of(listing, headers)?;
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
    )
}

fn cut(listing: &[u8], headers: &impl Headers, is_for_device: bool) -> Result<Vec<u8>, Skip> {
    let (text, mut regions) = Regions::of(listing, headers)?;
    let tokens = &Tokens::of(&text).ok_or(Skip::Digraph)?;
    let declarations = parser::declarations(tokens);
    regions.keep_changed_headers(tokens, &declarations)?;
    let file = |it: &Declaration| path(tokens.place(it.tokens.start).file);
    let is_library = |it: &Declaration| regions.origin(it, tokens) == Origin::Library;
    let is_own = is_for_device
        .then(|| Vec::from_iter(declarations.iter().map(|it| headers.is_librarys(&file(it)))));
    let reader = is_own.as_deref().map_or(Reader::Compiler, |is_own| Reader::FrontEnd { is_own });
    let mut theirs = declarations.iter().filter(|it| is_library(it));
    if let Some(name) =
        theirs.find_map(|it| registering_template(it, tokens).filter(|_| !is_standard(&file(it))))
    {
        return Err(Skip::Uninitialised(name.as_bstr().to_string()));
    }

    let Pieces { numbers, list, owners, .. } = Pieces::of(tokens, &declarations, reader);
    let mut holds = vec![false; numbers.0.len()];
    let source = [regions.text_of_source(&text), calls_in_pragmas(tokens)].concat();
    uses::in_source_or_implicit(&source, |word, how| {
        numbers.0.get(&Fact::Word(word, how)).into_iter().for_each(|it| holds[*it as usize] = true)
    })?;
    let is_kept = pieces::kept(&list, holds);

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
    let mut result = Vec::with_capacity(text.len());
    edits.apply(0..text.len(), &mut result);
    Ok(result)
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
