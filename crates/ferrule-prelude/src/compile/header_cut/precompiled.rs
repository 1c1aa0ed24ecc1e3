//! Finds a *cut header*: the leading runs of a compiler's cut, precompiled.
//!
//! One serves every source of its head whose pieces it has. The first keeps the library's common names. Each later
//! one adds what the sources have needed since, so a stream of new sources soon stops missing.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;
use ferrule_cache::{Digest, Key, Moment};
use serde::{Deserialize, Serialize};

use crate::compile::header_cut::cutter::{Cutter, Uncut};
use crate::compile::header_cut::given::Miss;
use crate::compile::outcome::CutHeader;
use crate::cut::library::in_place::{Cut, markers};
use crate::skip::Skip;

/// How many of a head's cut headers are sought. The newest may still be in the making.
const SOUGHT: usize = 2;

/// What the compiler gets of the headers.
pub(super) struct ForCompiler {
    pub cut: Arc<Cut>,
    pub state: CutHeader,
    /// The cut header, and how many runs it stands for.
    pub header: Option<(PathBuf, usize)>,
}

/// What the cache remembers of one head's cut headers.
#[derive(Default, Serialize, Deserialize)]
struct History {
    /// The facts of the sources that have missed.
    facts: BTreeSet<u32>,
    /// The pieces of each header, the newest first, with a bit for each.
    headers: Vec<BString>,
}

impl ForCompiler {
    /// `code` is what the compiler gets after the head.
    pub fn of(cutter: &Cutter, pass: &Uncut, code: &[u8]) -> Result<Self, Skip> {
        let (Cutter { with, build, .. }, prepared) = (cutter, &pass.prepared);
        let _span = build.tools().env.span("look up the cut header");
        let needed = prepared.kept_by(&prepared.facts_in(code, false)?);
        let count = prepared.count_of_leading_runs();
        let whole = |state| Self { cut: cutter.cut_to(pass, &needed, true), state, header: None };
        let Some(on_miss) = with.on_miss.filter(|_| count > 0) else {
            return Ok(whole(CutHeader::Unfit));
        };
        let recipe = |pieces: &[u8]| {
            let id =
                Key::builder("cut header").digests("head", prepared.digest).bytes("pieces", pieces);
            with.support?.recipe.for_cut_header(id.finish().digest(), *build)
        };
        let Some(head) = recipe(b"") else { return Ok(whole(CutHeader::Missing)) };
        let (store, key) = (build.workspace().store, key_of_history(head.key.digest()));
        let history = store.note::<History>(key).unwrap_or_default();

        let wanted = bits(&prepared.leading_among(&needed));
        let found = history.headers.iter().filter(|it| has_all(it, &wanted)).find_map(|pieces| {
            let found = recipe(pieces)?.look_up(&[], with.installed, Moment::mark(), *build)?;
            Some((pieces, found.header.file))
        });
        if let Some((pieces, file)) = found {
            let is_kept = Vec::from_iter(
                (0..needed.len()).map(|it| needed[it] || pieces[it / 8] >> (it % 8) & 1 == 1),
            );
            let cut = cutter.cut_to(pass, &is_kept, false);
            return Ok(Self { cut, state: CutHeader::Used, header: Some((file, count)) });
        }

        let facts = &history.facts | &prepared.facts_in(code, true)?;
        store.set_note(key, &History { facts: facts.clone(), headers: history.headers.clone() });
        let next = || {
            let is_kept = prepared.kept_by(&facts);
            let (pieces, cut) = (
                bits(&prepared.leading_among(&is_kept)),
                prepared.cut(&pass.listing, &is_kept, true),
            );
            let runs = cut.headers.as_ref()?[..count].iter();
            let text = bstr::concat(runs.map(|it| markers::flattened(&cut.text[it.clone()])));
            let next = recipe(&pieces)?.with_cut_text(text);
            let earlier = history.headers.iter().filter(|it| **it != pieces).cloned();
            let headers = [pieces.clone()].into_iter().chain(earlier).take(SOUGHT).collect();
            store.set_note(key, &History { facts: facts.clone(), headers });
            Some(next)
        };
        let last = history.headers.first().and_then(|it| recipe(it));
        on_miss(Miss { head: &head, is_new: pass.is_new, last: last.as_ref(), next: &next });
        Ok(whole(CutHeader::Missing))
    }

    pub fn without_header(cut: Arc<Cut>) -> Self {
        Self { cut, state: CutHeader::Unfit, header: None }
    }

    /// The cut's text. `first_line` makes the compiler read the cut header.
    pub fn text(&self, first_line: &[u8]) -> Vec<u8> {
        let first_run = self.cut.headers.iter().flatten().next().map_or(0, |it| it.start);
        let (before, rest) = self.cut.text.split_at(first_run);
        [before, first_line, rest].concat()
    }
}

fn key_of_history(head: Digest) -> Key {
    Key::builder("a head's cut headers").digest("head", head).finish()
}

fn bits(marks: &[bool]) -> BString {
    marks.chunks(8).map(|it| it.iter().rfold(0, |byte, it| byte << 1 | u8::from(*it))).collect()
}

fn has_all(bits: &[u8], wanted: &[u8]) -> bool {
    bits.len() == wanted.len() && bits.iter().zip(wanted).all(|(bits, wanted)| wanted & !bits == 0)
}
