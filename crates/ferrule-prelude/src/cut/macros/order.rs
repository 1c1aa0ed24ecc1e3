//! Checks that some headers give the same code in two orders.
//!
//! A prelude is read before the source's first line, and so before any header that the source
//! includes earlier. The standards of C and C++ allow that for their own headers. The others must
//! show it: each of their lines, and each macro that they leave, must be the same both ways.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_cxx::directives::{Item, Items};
use ferrule_cxx::names::path;

use crate::cut::macros::macro_name;

/// A file that gives other code or macros in the two outputs of gcc's `-E -dD`, if one does.
pub fn first_difference(
    listings: [&[u8]; 2],
    is_standard: impl Fn(&Path) -> bool,
) -> Option<String> {
    let [one, other] = listings.map(|it| lines(it, &is_standard));
    let texts =
        |all: &BTreeSet<(Vec<u8>, &[u8])>| BTreeSet::from_iter(all.iter().map(|it| it.0.clone()));
    let only = BTreeSet::from_iter(texts(&one).symmetric_difference(&texts(&other)).cloned());
    let (_, file) = one.iter().chain(&other).find(|it| only.contains(&it.0))?;
    Some(file.rsplit_str("/").next()?.to_str_lossy().into())
}

/// Each line of code and each macro's last definition, without blanks, and its file. Which file has
/// a line does not count, since several may declare the same under one guard.
fn lines<'a>(
    listing: &'a [u8],
    is_standard: &impl Fn(&Path) -> bool,
) -> BTreeSet<(Vec<u8>, &'a [u8])> {
    let (mut found, mut macros) = (BTreeSet::new(), foldhash::HashMap::default());
    let (mut file, mut counts, mut line) = (&b""[..], false, Vec::new());
    for item in Items::new(listing) {
        match item {
            Item::Code(token) if counts => {
                line.extend(token.text.iter().chain(b" "));
                if matches!(token.text, b";" | b"{" | b"}") {
                    found.insert((std::mem::take(&mut line), file));
                }
            }
            Item::Code(_) => {}
            Item::Directive(directive) => {
                if let Some(marker) = directive.line_marker().filter(|it| it.file != file) {
                    (file, counts) = (marker.file, !is_standard(&path(marker.file)));
                } else if let Some(name) = macro_name(&directive) {
                    // A name such as `_POSIX_C_SOURCE` is the C library's, whoever defines it last.
                    let is_defined =
                        counts && directive.text.starts_with(b"#define") && !name.starts_with(b"_");
                    macros
                        .insert(name, is_defined.then(|| (directive.text.replace(" ", ""), file)));
                }
            }
        }
    }
    found.extend(macros.into_values().flatten());
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_other_code_or_macros_outside_the_standard_headers_count() {
        let difference = |one: &str, other: &str| {
            let listings = [one, other].map(|it| it.replace('<', "\n# 1 \"/").replace('>', "\"\n"));
            first_difference(listings.each_ref().map(String::as_bytes), |it| it.starts_with("/std"))
        };
        assert_eq!(difference("<a>int a;<b>int b;<std/c>int c;", "<b>int  b;<a>int\na;"), None);
        assert_eq!(difference("<a>int a;", "<a>long a;"), Some("a".into()));
        assert_eq!(difference("<a>#define _A 1", "<std/c>#define _A 1"), None);
        let (a, b) = ("<a>#undef N\n#define N 1", "<b>#undef N\n#define N 2");
        assert_eq!(difference(&[a, b].concat(), &[b, a].concat()), Some("b".into()));
    }
}
