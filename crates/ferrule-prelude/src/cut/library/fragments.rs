//! The text of the pieces, in a form from which any choice of them can be written.

use std::io::Write;
use std::ops::Range;

use bstr::ByteSlice;
use ferrule_cxx::unit::edits;
use ferrule_cxx::unit::tokens::{Place, Tokens};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::cut::library::graph::ALWAYS;

/// A fragment keeps its column up to this one. A macro can put thousands on one line.
const WIDEST_INDENT: usize = 200;
/// The most blank lines that are written in place of a line marker.
const MOST_BLANK_LINES: u32 = 8;

/// A pragma, or a run of tokens that belong to one piece and have no directive between them.
#[derive(Serialize, Deserialize)]
pub(super) struct Fragment {
    pub piece: u32,
    pub bytes: Range<u32>,
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// The fragments from the offset `start` on, and the names of their files.
pub(super) fn of(tokens: &Tokens, owners: &[u32], start: usize) -> (Vec<Fragment>, Vec<Vec<u8>>) {
    let mut fragments = Vec::<Fragment>::new();
    let (mut files, mut numbers) = (Vec::new(), HashMap::default());
    let mut fragment = |piece: u32, bytes: Range<usize>, at: usize| {
        let Place { file, line, .. } = tokens.place(at);
        let file = *numbers.entry(file).or_insert_with(|| {
            files.push(file.to_vec());
            files.len() as u32 - 1
        });
        let before = &tokens.text[bytes.start.saturating_sub(WIDEST_INDENT)..bytes.start];
        let column = before.iter().rev().take_while(|it| **it != b'\n').count() as u32;
        let bytes = bytes.start as u32..bytes.end as u32;
        Fragment { piece, bytes, file, line: line as u32, column }
    };
    let mut directives = tokens.directives_in(start..tokens.text.len()).iter().peekable();
    for at in (0..=tokens.len()).filter(|&at| tokens.start(at) >= start) {
        let piece = owners.get(at).copied().unwrap_or(ALWAYS);
        let mut continues = fragments.last().is_some_and(|it| it.piece == piece);
        while let Some(directive) = directives.next_if(|it| it.start < tokens.start(at)) {
            continues = false;
            // Only gcc reads its own warnings' pragmas, and it does not get this text.
            if directive.text.starts_with(b"#pragma")
                && !directive.text.starts_with(b"#pragma GCC diagnostic")
            {
                let piece = if edits::lasts(directive) { ALWAYS } else { piece };
                fragments.push(fragment(piece, directive.start..directive.end(), at));
            }
        }
        let bytes = tokens.bytes(at..at + 1);
        match fragments.last_mut() {
            _ if bytes.is_empty() => {}
            Some(last) if continues => last.bytes.end = bytes.end as u32,
            _ => fragments.push(fragment(piece, bytes, at)),
        }
    }
    (fragments, files)
}

/// The text before `start` and that of the fragments, which then refer to the result. The rest is
/// line markers and the blanks that stood for bodies.
pub(super) fn compact(text: &[u8], start: usize, fragments: &mut [Fragment]) -> Vec<u8> {
    let mut result = text[..start].to_vec();
    for Fragment { bytes, .. } in fragments {
        let first = result.len() as u32;
        result.extend_from_slice(&text[bytes.start as usize..bytes.end as usize]);
        *bytes = first..result.len() as u32;
        result.push(b'\n');
    }
    result
}

/// Each fragment keeps its file, its line and its column, as part of a system header.
pub(super) fn write<'f>(
    fragments: impl Iterator<Item = &'f Fragment>,
    (text, files): (&[u8], &[Vec<u8>]),
    result: &mut Vec<u8>,
) {
    let mut place = None;
    for it in fragments {
        let text = &text[it.bytes.start as usize..it.bytes.end as usize];
        let is_pragma = text.starts_with(b"#");
        let gap = place.filter(|(file, _)| *file == it.file && !is_pragma);
        let gap = gap.and_then(|(_, line)| it.line.checked_sub(line));
        match gap.filter(|it| *it <= MOST_BLANK_LINES) {
            Some(gap) => result.resize(result.len() + gap as usize, b'\n'),
            None if is_pragma => result.push(b'\n'),
            None if place.is_some_and(|(file, _)| file == it.file) => {
                let _ = write!(result, "\n#line {}\n", it.line);
            }
            None => {
                let _ = write!(result, "\n# {} \"", it.line);
                result.extend_from_slice(&files[it.file as usize]);
                result.extend_from_slice(b"\" 3\n");
            }
        }
        let blanks = if result.ends_with(b"\n") { it.column as usize } else { 1 };
        result.resize(result.len() + blanks, b' ');
        result.extend_from_slice(text);
        let last_line = it.line + text.find_iter("\n").count() as u32;
        place = (!is_pragma).then_some((it.file, last_line));
    }
    result.push(b'\n');
}
