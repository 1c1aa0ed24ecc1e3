//! Finds the words from which a library's macros could paste a name together, as `k##name` makes `kHalf` of `Half`.

use bstr::ByteSlice;
use ferrule_cxx::lexer::words;

use crate::cut::macros::define::Define;

/// The fixed parts of the names that some macros paste.
#[derive(Default)]
pub(super) struct Affixes<'a> {
    prefixes: Vec<&'a [u8]>,
    suffixes: Vec<&'a [u8]>,
}

impl<'a> Affixes<'a> {
    pub fn add(&mut self, definition: &'a [u8]) {
        let Some(Define { parameters, body, .. }) = Define::of(definition) else { return };
        // A mere underscore only makes a private form of the argument.
        let is_fixed = |word: &&[u8]| {
            word.iter().any(u8::is_ascii_alphabetic)
                && words::find(parameters, word).next().is_none()
        };
        for at in body.find_iter("##") {
            let (before, after) = (body[..at].trim_ascii_end(), body[at + 2..].trim_ascii_start());
            let last = words::all(before).last().filter(|it| before.ends_with(it));
            let first = words::all(after).next().filter(|it| after.starts_with(it));
            self.prefixes.extend(last.filter(is_fixed));
            self.suffixes.extend(first.filter(is_fixed));
        }
    }

    /// The arguments that would give this `name`.
    pub fn stems_of<'n>(&self, name: &'n [u8]) -> impl Iterator<Item = &'n [u8]> {
        let after_prefix = self.prefixes.iter().filter_map(|it| name.strip_prefix(*it));
        let starts = after_prefix.chain([name]);
        let stems = starts.flat_map(|start| {
            self.suffixes.iter().filter_map(|it| start.strip_suffix(*it)).chain([start])
        });
        stems.filter(|it| !it.is_empty() && it.len() < name.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fixed_part_is_an_affix() {
        let mut affixes = Affixes::default();
        affixes
            .add(b"#define A(name, b) k ##name, name## _out, name##b, _##b, f(b, ##__VA_ARGS__)");
        let stems = |name: &str| bstr::join(" ", affixes.stems_of(name.as_bytes()));
        assert_eq!(stems("kept_out").as_bstr(), "ept ept_out kept");
        assert!(["name_1", "ab", "_a", "k"].iter().all(|it| stems(it).is_empty()));
    }
}
