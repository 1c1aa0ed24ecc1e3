//! The names through which a flag or an earlier line could change some headers, or they a later
//! condition.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_cxx::directives::Items;
use ferrule_cxx::includes::{self, Lookup};
use ferrule_cxx::lexer::{self, Kind};
use ferrule_cxx::names::path;
use foldhash::HashSet;

use crate::cut::macros::macro_name;

const WORD: u8 = b'w';
const MACRO: u8 = b'm';
/// Stands for every word, where the compiler cannot say which ones it has pasted together.
const ANY_WORD: &[u8] = b"*";
const HEADER: u8 = b'h';

/// One name to a line, after a letter for its kind.
pub struct NameIndex(pub Vec<u8>);

impl NameIndex {
    /// `listing` is the output of gcc's `-E -dD -dI`, and `texts` are the files that it read.
    /// `seen` are the [`identifiers_in`] a precompiled header of it.
    /// `is_file` tells whether a quoted header is found beside the file that includes it.
    pub fn of(
        listing: &[u8],
        texts: &[Vec<u8>],
        seen: Option<&[&[u8]]>,
        is_file: impl Fn(PathBuf) -> bool,
    ) -> Self {
        // Only gcc has seen a word that is pasted together, and then consumed by a condition.
        let tokens = texts.iter().map(Vec::as_slice).chain([listing]).flat_map(lexer::tokens);
        let words = tokens.filter(|it| it.kind == Kind::Identifier).map(|it| it.spelling());
        let words = HashSet::from_iter(
            words.chain(seen.unwrap_or(&[ANY_WORD]).iter().map(|it| (*it).into())),
        );
        let mut names = BTreeSet::from_iter(words.into_iter().map(|it| (WORD, it.into_owned())));

        let header = |it: Lookup| (HEADER, it.name.into_os_string().into_encoded_bytes());
        let mut file = &b""[..];
        for directive in Items::new(listing).directives() {
            if let Some(marker) = directive.line_marker() {
                file = marker.file;
            } else if let Some(name) = macro_name(&directive) {
                names.extend((!file.starts_with(b"<")).then(|| (MACRO, name.into())));
            } else if let Some(name) = directive.tokens().find(|it| it.kind == Kind::HeaderName) {
                let is_beside = |it: &Lookup| is_file(path(file).with_file_name("").join(&it.name));
                let lookup = includes::header_name(name.text, false);
                names.extend(lookup.filter(|it| !it.quoted || !is_beside(it)).map(header));
            }
        }
        for scan in texts.iter().map(|text| includes::scan(text)) {
            let lookups = scan.lookups.into_iter().chain(scan.from_every_folder);
            names.extend(lookups.filter(|it| it.past_first).map(header));
        }
        let lines = names.into_iter().map(|(kind, name)| [&[kind][..], &name, b"\n"].concat());
        Self([vec![b'\n']].into_iter().chain(lines).flatten().collect())
    }

    /// Whether the headers have this word, so that a macro of that name could change them.
    pub fn mentions(&self, word: &[u8]) -> bool {
        self.has(WORD, word) || self.has(WORD, ANY_WORD)
    }

    /// Whether the headers define or undefine this macro.
    pub fn changes(&self, name: &[u8]) -> bool {
        self.has(MACRO, name)
    }

    /// The headers that are sought in the include folders, whether or not they are found.
    pub fn sought_headers(&self) -> impl Iterator<Item = PathBuf> {
        self.0.lines().skip(1).map_while(|line| line.strip_prefix(&[HEADER])).map(path)
    }

    fn has(&self, kind: u8, name: &[u8]) -> bool {
        self.0.contains_str([&[b'\n', kind], name, b"\n"].concat())
    }
}

/// The identifiers that gcc's preprocessor met as it made a precompiled header. gcc stores them
/// there, sorted, to refuse the header if one of them is a macro.
pub fn identifiers_in(precompiled: &[u8]) -> Vec<&[u8]> {
    let (mut longest, mut run) = (Vec::new(), Vec::<&[u8]>::new());
    for word in precompiled.split(|it| *it == 0) {
        let is_word = lexer::starts_with_identifier(word);
        if !is_word || run.last().is_some_and(|last| *last >= word) {
            if run.len() > longest.len() {
                std::mem::swap(&mut run, &mut longest);
            }
            run.clear();
        }
        run.extend(is_word.then_some(word));
    }
    longest
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn it_has_every_word_each_changed_macro_and_each_search() {
        let text = "// note\n#if TESTED && __has_include(<maybe.h>)\n#include <dead.h>\n#endif";
        let listing = "# 0 \"<command-line>\"\n#define GIVEN 1\n# 1 \"/lib/a.h\"\n#undef OWN\n\
                       #include \"beside.h\"\n#include \"far.h\"\n#include <x/y.h>\nint pasted;\n";
        let is_file = |it: PathBuf| it == Path::new("/lib/beside.h");
        let index = NameIndex::of(
            listing.as_bytes(),
            &[text.into()],
            Some(&identifiers_in(b"\0z\0\x01\0A_B\0C\0\0")),
            is_file,
        );
        let mentions = |word: &str| index.mentions(word.as_bytes());
        assert_eq!(["TESTED", "pasted", "TEST", "note"].map(mentions), [true, true, false, false]);
        assert!(mentions("A_B") && !mentions("z"));
        assert!(index.changes(b"OWN") && !index.changes(b"GIVEN") && !index.changes(b"TESTED"));
        let sought = Vec::from_iter(index.sought_headers());
        assert_eq!(sought, ["far.h", "maybe.h", "x/y.h"].map(PathBuf::from));
    }
}
