//! Compares a source that was preprocessed behind lean headers with the same behind the whole ones.
//!
//! A macro that was cut shows as a file whose text differs. A declaration that was cut matters if
//! the source's own code could reach it: by its name, or as an overload or a specialisation.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use bstr::ByteSlice;

use crate::declarations::{self, Declaration};
use crate::directives::{Item, Items, LineMarker};
use crate::file_hashes::{FileHasher, FileHashes};
use crate::lexer::{self, Kind, Token};
use crate::names::path;

#[derive(Clone, Copy)]
pub struct Library<'a> {
    /// The folder of the library's whole headers.
    pub folder: &'a Path,
    /// The folder of the lean headers that stand in for some of them.
    pub overlay: &'a Path,
    /// The namespaces that a source reaches without naming them, as through its arguments' types.
    pub open_namespaces: &'a [&'a str],
}

type Identifiers = HashSet<Box<[u8]>>;

/// A summary of the lean text, so that only one of the two texts is in memory at a time.
pub struct Lean<'a> {
    library: Library<'a>,
    files: HashMap<Vec<u8>, FileHashes>,
    /// The names in the source's own code, except those after `.` or `->`.
    names: Identifiers,
    /// The names that the source's own code may use as namespaces.
    namespaces: Identifiers,
    /// The identifiers anywhere in the text.
    identifiers: Identifiers,
    /// The code of the lean headers themselves, which repeat some of what was cut.
    overlay: Vec<u8>,
}

/// Where a part of the lean text came from.
#[derive(Clone, Copy)]
enum Origin {
    /// The source's own code: all but the library, what that includes, and the C++ library.
    Own,
    Overlay,
    Other,
}

/// Collects the names in the source's own code, a token at a time.
#[derive(Default)]
struct OwnNames<'t> {
    names: HashSet<&'t [u8]>,
    namespaces: HashSet<&'t [u8]>,
    /// The last two tokens, the latest last.
    previous: [&'t [u8]; 2],
    /// The keyword `namespace` has come, and no `;` or `{` since.
    is_after_namespace: bool,
}

impl<'t> OwnNames<'t> {
    fn add(&mut self, token: Token<'t>) {
        self.is_after_namespace = token.text == b"namespace"
            || self.is_after_namespace && !matches!(token.text, b";" | b"{");
        if token.kind == Kind::Identifier {
            if self.is_after_namespace {
                self.namespaces.insert(token.text);
            }
            if !matches!(self.previous, [_, b"."] | [b"-", b">"]) {
                self.names.insert(token.text);
            }
        } else if let ([qualifier, b":"], b":") = (self.previous, token.text) {
            self.namespaces.insert(qualifier);
        }
        self.previous = [self.previous[1], token.text];
    }
}

impl Library<'_> {
    /// The origin of the text after `marker`. `depth` counts the library's files, and those that
    /// they include, that have been entered and not yet left.
    fn origin(&self, marker: LineMarker, depth: &mut usize) -> Origin {
        let is_under = |folder| path(marker.file).starts_with(folder);
        // The library includes Python.h too, so a source that does so first gains no names by that.
        let is_python = marker.is_system && marker.file.ends_with(b"/Python.h");
        let is_library = is_under(self.folder) || is_under(self.overlay) || is_python;
        if marker.enters_file && (*depth > 0 || is_library) {
            *depth += 1;
        } else if marker.returns_to_file {
            *depth = depth.saturating_sub(1);
        }
        if *depth == 0 && !(marker.is_system && marker.file.contains_str("/c++/")) {
            Origin::Own
        } else if is_under(self.overlay) {
            Origin::Overlay
        } else {
            Origin::Other
        }
    }
}

impl<'a> Lean<'a> {
    pub fn of(text: &[u8], library: Library<'a>) -> Self {
        let (mut hasher, mut own) = (FileHasher::default(), OwnNames::default());
        let (mut identifiers, mut overlay) = (HashSet::new(), Vec::new());
        let (mut origin, mut depth_in_library) = (Origin::Other, 0);
        for item in Items::new(text) {
            match item {
                Item::Directive(directive) => match directive.line_marker() {
                    Some(marker) => {
                        origin = library.origin(marker, &mut depth_in_library);
                        hasher.switch_to(marker);
                    }
                    None => hasher.add(directive.text),
                },
                Item::Code(token) => {
                    hasher.add(token.text);
                    if token.kind == Kind::Identifier {
                        identifiers.insert(token.text);
                    }
                    match origin {
                        Origin::Own => own.add(token),
                        Origin::Overlay => overlay.extend(token.text.iter().chain(b" ")),
                        Origin::Other => {}
                    }
                }
            }
        }
        let files = (hasher.finish().into_iter())
            .filter(|(file, _)| !path(file).starts_with(library.overlay))
            .map(|(file, hashes)| (file.into(), hashes))
            .collect();
        let owned = |set: HashSet<&[u8]>| set.into_iter().map(Box::from).collect();
        Self {
            library,
            files,
            names: owned(own.names),
            namespaces: owned(own.namespaces),
            identifiers: owned(identifiers),
            overlay,
        }
    }

    /// Describes what the source would miss behind the lean headers. `None` if nothing.
    pub fn loss_against(&self, whole: &[u8]) -> Option<String> {
        if self.files.is_empty() {
            return Some("the preprocessor does not mark its files".into());
        }
        let (files, cut) = self.split(whole);
        let differing = self
            .files
            .iter()
            .filter(|(file, lean)| !files.get(&file[..]).is_some_and(|it| lean.is_like(it)));
        if let Some(file) = differing.map(|(file, _)| file).min() {
            return Some(format!("`{}` reads differently behind them", file.as_bstr()));
        }
        let overlay: Vec<_> = lexer::tokens(&self.overlay).map(|token| token.text).collect();
        let [Some(mut cut), Some(repeated)] =
            [&cut, &overlay].map(|it| declarations::at_namespace_scope(it))
        else {
            return Some("what they leave out is not understood".into());
        };
        // The names of an operator or a using-directive do not identify it, so neither ever
        // matches.
        let is_repeated = |it: &Declaration| {
            !it.needs_no_name
                && repeated.iter().any(|other| {
                    !other.needs_no_name
                        && other.namespaces == it.namespaces
                        && other.names == it.names
                })
        };
        cut.retain(|it| it.defines_class || !is_repeated(it));
        let classes =
            cut.iter().filter(|it| it.defines_class).flat_map(|it| it.names.first().copied());
        let unnamed_classes: HashSet<_> =
            classes.filter(|name| !self.names.contains(*name)).collect();
        let lost = cut.iter().find(|it| self.reaches(it, &unnamed_classes))?;
        Some(format!("they lack `{}`", lost.head.join(&b' ').as_bstr()))
    }

    /// The hashes of the files that the lean text has too, and the tokens of all the other files.
    fn split<'t>(&self, whole: &'t [u8]) -> (HashMap<&'t [u8], FileHashes>, Vec<&'t [u8]>) {
        let (mut hasher, mut cut, mut is_cut) = (FileHasher::default(), Vec::new(), false);
        for item in Items::new(whole) {
            match item {
                Item::Directive(directive) => match directive.line_marker() {
                    Some(marker) => {
                        is_cut = !self.files.contains_key(marker.file);
                        if !is_cut {
                            hasher.switch_to(marker);
                        }
                    }
                    None if is_cut => {}
                    None => hasher.add(directive.text),
                },
                Item::Code(token) if is_cut => cut.push(token.text),
                Item::Code(token) => hasher.add(token.text),
            }
        }
        (hasher.finish(), cut)
    }

    /// Whether the source's own code could depend on a declaration that was cut.
    fn reaches(&self, declaration: &Declaration, unnamed_classes: &HashSet<&[u8]>) -> bool {
        let is_open =
            |name: &[u8]| self.library.open_namespaces.iter().any(|it| it.as_bytes() == name);
        let namespace = match declaration.namespaces[..] {
            [outer, ref inner @ ..] if is_open(outer) => inner.first().copied(),
            ref all => all.first().copied(),
        };
        let known = if declaration.head.first() == Some(&&b"namespace"[..]) {
            &self.namespaces
        } else {
            &self.names
        };
        let is_used = match declaration.hashed_class() {
            Some(class) => self.names.contains(class),
            // A template that the lean text never mentions has no use for its specialisations.
            None if declaration.is_specialisation => {
                declaration.names.iter().all(|name| self.identifiers.contains(*name))
            }
            None => {
                declaration.needs_no_name
                    || declaration.names.iter().any(|name| known.contains(*name))
            }
        };
        namespace.is_none_or(|name| self.namespaces.contains(name))
            && is_used
            // An overload for a class that was cut is out of reach unless the source names that
            // class.
            && (declaration.defines_class || !declaration.head.iter().any(|token| unnamed_classes.contains(token)))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn library() -> Library<'static> {
        Library {
            folder: "/lib".as_ref(),
            overlay: "/lean".as_ref(),
            open_namespaces: &["lib", "std"],
        }
    }

    fn loss(cut: &str, own: &str, own_behind_whole: &str) -> Option<String> {
        let text = |umbrella: &str, cut: &str, own: &str| {
            format!(
                "# 1 \"a.cpp\"\n# 1 \"{umbrella}\" 1 3\n{cut}# 1 \"/lib/kept.h\" 1 3\nint save;\n# 2 \"{umbrella}\" 2 3\n# 2 \"a.cpp\" 2\n{own}\n"
            )
        };
        let lean = Lean::of(text("/lean/all.h", "", own).as_bytes(), library());
        lean.loss_against(text("/lib/all.h", &format!("{cut}\n"), own_behind_whole).as_bytes())
    }

    #[test]
    fn the_names_in_pythons_header_are_not_the_sources_own() {
        let loss_after = |header: &str| {
            let own = format!("# 1 \"/python/{header}\" 1 3\nint hash();\n# 3 \"a.cpp\" 2");
            loss("int hash();", &own, &own)
        };
        assert!(loss_after("Python.h").is_none() && loss_after("other.h").is_some());
    }

    #[test]
    fn another_branch_is_a_loss() {
        assert_eq!(loss("", "int a;", "int a;"), None);
        assert_eq!(loss("", "int a;", "int b;").unwrap(), "`a.cpp` reads differently behind them");
    }

    #[test]
    fn spacing_and_line_markers_are_no_difference() {
        let own = "int a ;".repeat(2000);
        let marked = own.replacen(" ;", "\n# 3 \"a.cpp\" 3\n;\n# 3 \"a.cpp\"\n", 3);
        assert_eq!(loss("", &own, &marked), None);
        assert!(loss("", "int a;", "inta;").is_some());
        assert!(loss("", "#pragma a\nb;", "#pragma a b;").is_some());
    }

    #[test]
    fn a_line_marker_in_a_raw_string_is_only_text() {
        let own = "f(R\"(\n# 1 \"/lib/kept.h\" 1\n)\"); load(x);";
        assert_eq!(loss("void load(T);", own, own).unwrap(), "they lack `void load ( T )`");
    }

    #[test]
    fn the_overlay_cannot_stand_in_for_an_operator_by_name() {
        let loss = |overlay: &str, cut: &str| {
            let text = |file: &str, code: &str| {
                format!(
                    "# 1 \"a.cpp\"\n# 1 \"{file}\" 1\nnamespace lib {{ {code} }}\n# 2 \"a.cpp\" 2\nTensor t;\n"
                )
            };
            Lean::of(text("/lean/all.h", overlay).as_bytes(), library())
                .loss_against(text("/lib/all.h", cut).as_bytes())
        };
        let (using, operator) = ("using at::Tensor;", "Tensor operator+(Tensor, int);");
        assert_eq!(loss(using, using), None);
        assert_eq!(
            loss(using, operator).unwrap(),
            "they lack `Tensor operator + ( Tensor , int )`"
        );
        assert!(loss(using, "using namespace Tensor;").is_some());
        assert!(loss(operator, using).is_some());
    }

    #[test]
    fn a_declaration_is_a_loss_only_if_the_source_can_reach_it() {
        for (cut, reaching, other) in [
            ("namespace lib { inline void save(T x) { f(); } }", "save(x);", "x.save(); f();"),
            ("namespace lib::nn { struct Linear : B<1> {}; }", "lib::nn::Linear l;", "Linear l;"),
            (
                "namespace lib { namespace nn { enum { big }; } }",
                "using namespace nn; big;",
                "big;",
            ),
            (
                "namespace bind::detail { template <> struct caster<T> {}; }",
                "bind::f(); caster;",
                "bind(); caster;",
            ),
            ("namespace std { template <> struct hash<lib::Key> {}; }", "Key k;", "lib::hash();"),
            ("template <class T> struct trait<T*> {};", "trait<int> t;", "int t;"),
            ("namespace py = bind;", "py::f();", "float py;"),
            (
                "template <class T> class list {}; template <class T> T abs(list<T>);",
                "list<int> l;",
                "abs(1);",
            ),
            ("namespace lib::jit { S& operator<<(S&, const T&); }", "jit::T t;", "s << 1;"),
            ("extern \"C\" { __attribute__((x(1))) int (*hook)(int); }", "hook(1);", "int x;"),
            ("namespace lib { class Tensor; using other::norm; }", "norm(x);", "Tensor x;"),
        ] {
            assert!(loss(cut, reaching, reaching).is_some(), "{cut}");
            assert_eq!(loss(cut, other, other), None, "{cut}");
        }
        for cut in [
            "S& operator<<(S&, const T&);",
            "template <> int save<T>;",
            "using namespace lib;",
            "{",
        ] {
            assert!(loss(cut, "", "").is_some(), "{cut}");
        }
    }
}
