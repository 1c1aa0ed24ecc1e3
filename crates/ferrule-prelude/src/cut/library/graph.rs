//! Which pieces of a library's text a source keeps.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::cut::library::facts::{Fact, Numbers, ORDINARY_USES, Use};
use crate::cut::library::uses;
use crate::skip::Skip;

/// The piece that is always kept.
pub(super) const ALWAYS: u32 = 0;

/// The pieces while they are listed. A *piece* is a declaration without those of its members that are pieces
/// themselves, or a namespace's braces. One with no text states one step of lookup.
pub(super) struct Pieces {
    /// See [`Graph`].
    pieces: Vec<[u32; 3]>,
    needs: Vec<u32>,
    /// Each piece with each fact that holds once it is kept.
    gives: Vec<(u32, u32)>,
}

impl Pieces {
    /// It has only the piece that is [`ALWAYS`] kept.
    pub fn new() -> Self {
        Self { pieces: vec![[0; 3]], needs: Vec::new(), gives: Vec::new() }
    }

    /// Adds a piece that is kept if its `parent` is, and each of the `needs` has a fact that holds.
    pub fn add<'a>(
        &mut self,
        parent: u32,
        needs: &[impl AsRef<[Fact<'a>]>],
        numbers: &mut Numbers<'a>,
    ) -> u32 {
        for need in needs.iter().map(AsRef::as_ref) {
            self.needs.push(need.len() as u32);
            self.needs.extend(need.iter().map(|it| numbers.of(*it)));
        }
        self.pieces.push([parent, self.needs.len() as u32, 0]);
        self.pieces.len() as u32 - 1
    }

    pub fn give(&mut self, piece: u32, fact: u32) {
        self.gives.push((piece, fact));
    }
}

/// The pieces in a few flat lists, since each compile must read hundreds of thousands.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Graph {
    /// Each piece's parent, and the ends of its part of `needs` and of `gives`.
    pieces: Vec<[u32; 3]>,
    /// Each need is a count, and then that many facts.
    needs: Vec<u32>,
    gives: Vec<u32>,
    count_of_facts: usize,
    words: BString,
    /// The facts that a source can give, in order: the bounds of the word, its use, and the fact's number.
    uses: Vec<([u32; 2], Use, u32)>,
}

impl Graph {
    pub fn of(Pieces { mut pieces, needs, mut gives }: Pieces, numbers: &Numbers) -> Self {
        gives.sort_unstable();
        gives.dedup();
        let mut end = 0;
        for (index, piece) in (0..).zip(&mut pieces) {
            end += gives[end..].iter().take_while(|it| it.0 == index).count();
            piece[2] = end as u32;
        }
        let (gives, count_of_facts) = (gives.iter().map(|it| it.1).collect(), numbers.0.len());
        let mut this = Self { pieces, needs, gives, count_of_facts, ..Self::default() };
        let mut uses = Vec::from_iter(numbers.0.iter().filter_map(|(fact, number)| match *fact {
            Fact::Word(word, how) => Some((word, how, *number)),
            _ => None,
        }));
        uses.sort_unstable();
        for same in uses.chunk_by(|one, other| one.0 == other.0) {
            let bounds = [this.words.len(), this.words.len() + same[0].0.len()].map(|it| it as u32);
            this.words.extend(same[0].0);
            this.uses.extend(same.iter().map(|&(_, how, number)| (bounds, how, number)));
        }
        this
    }

    /// No source keeps this piece, which becomes its own parent.
    pub fn rule_out(&mut self, piece: u32) {
        self.pieces[piece as usize][0] = piece;
    }

    /// Whether each piece is kept for a preprocessed `source`.
    pub fn kept_for(&self, source: &[u8]) -> Result<Vec<bool>, Skip> {
        Ok(self.kept_by(&self.facts_in(source, b"")?))
    }

    /// The facts that a preprocessed `source` gives, and any ordinary use of the `more_names`. Those have a space
    /// between them, and `::` after each that may be a namespace.
    pub fn facts_in(&self, source: &[u8], more_names: &[u8]) -> Result<BTreeSet<u32>, Skip> {
        let mut used = foldhash::HashSet::default();
        uses::in_source_or_implicit(source, |word, how| _ = used.insert((word, how)))?;
        for name in more_names.split_str(" ") {
            let qualifier = name.strip_suffix(b"::");
            for how in [Use::NamespaceInSource, Use::OutermostInSource] {
                used.extend(qualifier.map(|it| (it, how)));
            }
            used.extend(ORDINARY_USES.map(|how| (qualifier.unwrap_or(name), how)));
        }
        Ok(used.into_iter().filter_map(|it| self.fact_of(it)).collect())
    }

    /// `None` if no piece needs this use of a word.
    pub fn fact_of(&self, used: (&[u8], Use)) -> Option<u32> {
        let found = self.uses.binary_search_by_key(&used, |&([start, end], how, _)| {
            (&self.words[start as usize..end as usize], how)
        });
        found.ok().map(|index| self.uses[index].2)
    }

    /// Whether each piece is kept if these `facts` hold.
    pub fn kept_by(&self, facts: &BTreeSet<u32>) -> Vec<bool> {
        let mut holds = vec![false; self.count_of_facts];
        facts.iter().for_each(|it| holds[*it as usize] = true);
        let mut is_kept = vec![false; self.pieces.len()];
        let mut waiting = Vec::from_iter(0..is_kept.len());
        loop {
            let count = waiting.len();
            waiting.retain(|&index| {
                let [parent, needs, gives] = self.pieces[index].map(|it| it as usize);
                let [_, first_need, first_given] =
                    index.checked_sub(1).map_or([0; 3], |it| self.pieces[it].map(|it| it as usize));
                is_kept[index] = index == ALWAYS as usize
                    || is_kept[parent] && are_met(&self.needs[first_need..needs], &holds);
                if is_kept[index] {
                    self.gives[first_given..gives].iter().for_each(|it| holds[*it as usize] = true);
                }
                !is_kept[index]
            });
            if waiting.len() == count {
                return is_kept;
            }
            // A piece uses earlier ones, and its members follow it.
            waiting.reverse();
        }
    }
}

fn are_met(mut needs: &[u32], holds: &[bool]) -> bool {
    while let Some((count, rest)) = needs.split_first() {
        let facts;
        (facts, needs) = rest.split_at(*count as usize);
        if !facts.iter().any(|it| holds[*it as usize]) {
            return false;
        }
    }
    true
}
