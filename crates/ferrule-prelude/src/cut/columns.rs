//! Spares gcc the tracking of columns, which takes half of its preprocessor's time on large headers.
//!
//! gcc before 15 stops tracking them after enough lines. Just before that point it keeps a table of 100 MB, so it is
//! first given a file of blank lines. Its output then lacks all indentation.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_cxx::directives::{Item, Items};
use ferrule_cxx::names::path;
use foldhash::HashMap;

/// The words with which code may ask the compiler for a column.
pub const ASKING_WORDS: [&str; 2] = ["__builtin_COLUMN", "source_location"];

pub fn blank_lines() -> Vec<u8> {
    vec![b'\n'; 2_500_000]
}

/// Writes the `blank` file, and gives the flags with which gcc reads it.
pub fn flags_to_drop(blank: &Path) -> io::Result<[OsString; 2]> {
    fs_err::write(blank, blank_lines()).map(|()| ["-imacros".into(), blank.into()])
}

/// The `listing` without the marks of the `blank` file. The lines of each file whose spelled path is in `own_texts` are
/// indented as they are there, so that messages point to the right place.
pub fn restored(listing: &[u8], blank: &Path, own_texts: &HashMap<Vec<u8>, Vec<u8>>) -> Vec<u8> {
    let (mut result, mut copied) = (Vec::with_capacity(listing.len()), 0);
    let mut indents = HashMap::<&[u8], Vec<usize>>::default();
    // `place` is the file and the line at the offset `counted`, unless that is in a system header.
    let (mut place, mut counted, mut is_in_blank) = (None, 0, false);
    for item in Items::new(listing) {
        match item {
            Item::Directive(directive) => {
                let Some(marker) = directive.line_marker() else { continue };
                let file = marker.file;
                counted = listing.len().min(directive.end() + 1);
                let starts_blank =
                    marker.enters_file && path(file).file_name() == blank.file_name();
                if std::mem::replace(&mut is_in_blank, starts_blank) || starts_blank {
                    result.extend_from_slice(&listing[copied..directive.start]);
                    copied = counted;
                }
                place = (!marker.is_system).then(|| {
                    indents.entry(file).or_insert_with(|| {
                        own_texts.get(file).map_or(Vec::new(), |it| indents_of(it))
                    });
                    (file, marker.line)
                });
            }
            Item::Code(token) => {
                let Some((file, line)) = &mut place else { continue };
                let start = listing[..token.start].rfind_not_byteset(" ").map_or(0, |it| it + 1);
                if listing[..start].ends_with(b"\n") {
                    *line += listing[counted..start].find_iter("\n").count();
                    counted = start;
                    let wanted = indents[*file].get(line.wrapping_sub(1)).copied().unwrap_or(0);
                    result.extend_from_slice(&listing[copied..start]);
                    result.resize(result.len() + wanted.saturating_sub(token.start - start), b' ');
                    copied = start;
                }
            }
        }
    }
    result.extend_from_slice(&listing[copied..]);
    result
}

fn indents_of(text: &[u8]) -> Vec<usize> {
    text.lines().map(|it| it.find_not_byteset(" \t").unwrap_or(0)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_lines_are_indented_and_no_literal_changes() {
        let text = |it: &str| it.replace('|', "\n").replace('\'', "\"").into_bytes();
        let listing = text(
            "# 1 '/s/blank' 1|# 0 '<c>' 2|# 1 'own'|a| R'(|b)' c|| d|# 1 'other' 1|e|# 7 'own' 2|f|",
        );
        let own = &HashMap::from_iter([(text("own"), text("a|\t\tR'(|  b)' c||   d|#include| f"))]);
        let wanted = text("# 1 'own'|a|  R'(|b)' c||   d|# 1 'other' 1|e|# 7 'own' 2| f|");
        assert_eq!(restored(&listing, Path::new("/s/blank"), own).as_bstr(), wanted.as_bstr());
    }
}
