//! Separates the macros of some headers from their preprocessed text.
//!
//! A precompiled header that is made from preprocessed text lacks two things: the macros, and the
//! record of which files had `#pragma once`. This gives it both.

pub(crate) mod define;
pub mod name_index;
pub mod order;

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use bstr::ByteSlice;
use ferrule_cxx::directives::{Directive, Items, LineMarker};

pub struct Macros<'a> {
    /// Each macro that the headers define or undefine, with its last definition if one remains.
    changed: BTreeMap<&'a [u8], Option<Definition<'a>>>,
}

struct Definition<'a> {
    place: LineMarker<'a>,
    text: &'a [u8],
}

impl<'a> Macros<'a> {
    /// Gives the macros, and the text without them. `listing` is the output of gcc's `-E -dD`, and
    /// `last` that of `-E -dM`, which alone shows the effect of `#pragma pop_macro`.
    pub fn separate(listing: &'a [u8], last: &'a [u8]) -> (Self, Vec<u8>) {
        let (mut text, mut copied) = (Vec::with_capacity(listing.len()), 0);
        let (mut changed, mut places) = (BTreeMap::new(), HashMap::new());
        // The place of the line that starts at the offset.
        let mut known = None::<(LineMarker, usize)>;
        for directive in Items::new(listing).directives() {
            if let Some(marker) = directive.line_marker() {
                known = Some((marker, (directive.end() + 1).min(listing.len())));
            } else if let Some(name) = macro_name(&directive) {
                text.extend_from_slice(&listing[copied..directive.start]);
                copied = directive.end();
                if let Some((place, offset)) =
                    known.as_mut().filter(|(it, _)| !it.file.starts_with(b"<"))
                {
                    place.line += listing[*offset..directive.start].find_iter("\n").count();
                    *offset = directive.start;
                    changed.insert(name, None);
                    places.insert(directive.text.trim_ascii_end(), *place);
                }
            }
        }
        text.extend_from_slice(&listing[copied..]);
        for directive in Items::new(last).directives() {
            if let Some(entry) = macro_name(&directive).and_then(|name| changed.get_mut(name)) {
                let predefined = LineMarker {
                    line: 1,
                    file: b"<built-in>",
                    enters_file: false,
                    returns_to_file: false,
                    is_system: true,
                };
                let place =
                    places.get(directive.text.trim_ascii_end()).copied().unwrap_or(predefined);
                *entry = Some(Definition { place, text: directive.text });
            }
        }
        (Self { changed }, text)
    }

    /// A file for `-imacros`, which reads the headers that `source` includes, and then puts every
    /// macro back as it was. Only the record of `#pragma once` remains.
    pub fn restored_after(&self, source: &[u8]) -> Vec<u8> {
        let pragma =
            |verb: &[u8], name: &[u8]| [b"#pragma ", verb, b"_macro(\"", name, b"\")\n"].concat();
        let pushes = self.changed.keys().flat_map(|name| pragma(b"push", name));
        let pops = self.changed.keys().rev().flat_map(|name| pragma(b"pop", name));
        pushes.chain(source.iter().copied()).chain(pops).collect()
    }

    /// `text`, which no macro can expand again, and then the definitions, each at its own place.
    pub fn defined_after(&self, text: &[u8]) -> Vec<u8> {
        let mut result = Vec::from_iter(
            self.changed.keys().flat_map(|name| [b"#undef ", *name, b"\n"].concat()),
        );
        result.extend_from_slice(text);
        for Definition { place, text } in self.changed.values().flatten() {
            let _ = write!(result, "\n# {} \"", place.line);
            let flag: &[u8] = if place.is_system { b"\" 3\n" } else { b"\"\n" };
            result.extend_from_slice(&[place.file, flag, text].concat());
        }
        result.push(b'\n');
        result
    }
}

pub(crate) fn macro_name<'a>(directive: &Directive<'a>) -> Option<&'a [u8]> {
    let mut words = directive.tokens().map(|it| it.text);
    matches!(words.next()?, b"define" | b"undef").then(|| words.next())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_macro_that_remains_is_defined_at_its_place() {
        let listing = "# 0 \"<built-in>\"\n#define OLD 1\n# 5 \"a.h\" 3\n#define GONE\nint a;\n#define F(x) x\n#undef GONE\n#undef OLD\n";
        let (macros, text) = Macros::separate(
            listing.as_bytes(),
            b"#define F(x) x\n#define OLD 1\n#define OTHER 2\n",
        );
        assert_eq!(text.as_bstr(), "# 0 \"<built-in>\"\n\n# 5 \"a.h\" 3\n\nint a;\n\n\n\n");
        assert_eq!(
            macros.defined_after(b"TEXT").as_bstr(),
            "#undef F\n#undef GONE\n#undef OLD\nTEXT\n# 7 \"a.h\" 3\n#define F(x) x\n# 1 \"<built-in>\" 3\n#define OLD 1\n"
        );
        assert!(
            macros
                .restored_after(b"TEXT\n")
                .contains_str("push_macro(\"OLD\")\nTEXT\n#pragma pop_macro(\"OLD\")")
        );
    }
}
