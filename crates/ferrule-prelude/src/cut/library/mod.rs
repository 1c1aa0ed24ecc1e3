//! Cuts a library's preprocessed headers down to what one CUDA source can reach.
//!
//! nvcc's front ends then read the result in place of the headers. They get the CUDA runtime's
//! headers and the source whole, so they judge every line of the user's code themselves.
//!
//! Everything stays unless `host_bodies` or one of the `rules` drops it. The
//! headers are divided into `pieces` once, and each source only chooses among those.
//!
//! `in_place` applies the same rules to a source that has no prelude.

mod classes;
mod facts;
mod fragments;
mod graph;
mod host_bodies;
pub mod in_place;
mod parameters;
mod pieces;
mod rules;
mod scopes;
#[cfg(test)]
mod tests;
mod uses;

use std::path::Path;

use bstr::{BString, ByteSlice};
use ferrule_cxx::names::path;
use ferrule_cxx::unit::outline::Declaration;
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use serde::{Deserialize, Serialize};

use crate::cut::library::fragments::Fragment;
use crate::cut::library::graph::Graph;
use crate::cut::library::pieces::Division;
use crate::cut::library::rules::Reader;
use crate::skip::Skip;

#[derive(Serialize, Deserialize)]
pub struct Library {
    text: BString,
    /// The end of the CUDA runtime's headers in the text.
    start: usize,
    files: Vec<Vec<u8>>,
    fragments: Vec<Fragment>,
    pieces: Graph,
    /// The pieces that only a plain compile can build, each with its variable's name.
    obstacles: Vec<(u32, String)>,
}

impl Library {
    /// `runtime` is the text that nvcc puts before every source. `is_own` tells the library's files
    /// from those that it only includes. Its host templates lose their bodies unless `keeps_templates`
    /// is set. `None` if a bracket has no partner.
    pub fn of(
        runtime: &[u8],
        headers: &[u8],
        is_own: impl Fn(&Path) -> bool,
        keeps_templates: bool,
    ) -> Option<Self> {
        let may_go =
            |file: &Path, is_generic: bool| !is_generic || !keeps_templates && is_own(file);
        let (text, start) =
            ([runtime, &host_bodies::remove(headers, may_go, false)?].concat(), runtime.len());
        let tokens = &Tokens::of(&text)?;
        let declarations = parser::declarations(tokens);
        let files = declarations.iter().map(|it| path(tokens.file(it.tokens.start)));
        let is_own = Vec::from_iter(files.map(|it| is_own(&it)));
        let reader = Reader { front_end: Some(&is_own), drops_kernels: false };
        let Division { graph: pieces, owners, .. } = pieces::of(tokens, &declarations, reader, &[]);
        let (mut fragments, files) = fragments::of(tokens, &owners, start);
        let later = declarations.iter().filter(|it| tokens.start(it.tokens.start) >= start);
        let obstacles =
            later.filter_map(|it| Some((owners[it.tokens.start], obstacle(it, tokens)?))).collect();
        let text = fragments::compact(&text, start, &mut fragments).into();
        Some(Self { text, start, files, fragments, pieces, obstacles })
    }

    /// Whether the headers have this identifier outside the bodies that are dropped.
    pub fn has_word(&self, word: &[u8]) -> bool {
        ferrule_cxx::lexer::words::find(&self.text, word).next().is_some()
    }

    /// The text that stands for the headers before `source`, which is preprocessed.
    pub fn cut_for(&self, source: &[u8]) -> Result<Vec<u8>, Skip> {
        let (is_kept, mut result) =
            (self.pieces.kept_for(source)?, self.text[..self.start].to_vec());
        if let Some((_, name)) = self.obstacles.iter().find(|it| is_kept[it.0 as usize]) {
            return Err(Skip::LibrarysDeviceVariable(name.clone()));
        }
        let kept = self.fragments.iter().filter(|it| is_kept[it.piece as usize]);
        fragments::write(kept, (&self.text, &self.files), &mut result);
        Ok(result)
    }
}

/// gcc's copy of the headers is made without nvcc, so it has no shadow for a device variable. A
/// constant is its own shadow.
fn obstacle(it: &Declaration, tokens: &Tokens) -> Option<String> {
    let is_state = it.is_mutable_device_variable(tokens);
    is_state.then(|| it.name(tokens).as_bstr().to_string())
}
