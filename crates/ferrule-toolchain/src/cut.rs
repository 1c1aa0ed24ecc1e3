//! Compares a source that was preprocessed behind lean headers with the same behind the whole ones.
//!
//! A macro that was cut shows as a file whose text differs. A declaration that was cut matters if
//! the source's own code could reach it: by its name, or as an overload or a specialisation.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use bstr::ByteSlice;
use memchr::memmem;

use crate::declarations::{self, Declaration};
use crate::definitions::{is_word, marked_file, tokens, tokens_and_directives};
use crate::words;

#[derive(Clone, Copy)]
pub(crate) struct Library<'a> {
    pub folder: &'a Path,
    pub overlay: &'a Path,
    pub open_namespaces: &'a [&'a str],
}

type Words = HashSet<Vec<u8>>;

/// What is kept of the lean text, so that only one of the two is in memory at a time.
pub(crate) struct Lean<'a> {
    library: Library<'a>,
    files: HashMap<Vec<u8>, Inclusions>,
    /// Of the own code: all but the library, what that includes, and the C++ library.
    names: Words,
    namespaces: Words,
    /// Of all the text.
    words: Words,
    /// What the lean headers themselves declare, in place of what was cut under those names.
    overlay: Vec<u8>,
}

/// A hash of the text that a file gave, for each time that it gave any.
#[derive(Default)]
struct Inclusions {
    hashes: Vec<u64>,
    is_system: bool,
}

impl Inclusions {
    /// The compiler's own headers repeat themselves whenever one more file includes them.
    fn is_like(&self, other: &Self) -> bool {
        let runs =
            |it: &Self| it.hashes.chunk_by(PartialEq::eq).map(|run| run[0]).collect::<Vec<_>>();
        self.hashes == other.hashes || other.is_system && runs(self) == runs(other)
    }
}

/// The text between two line markers.
struct Stretch<'a> {
    file: &'a [u8],
    /// The marker's numbers: 1 enters a file, 2 returns to one, and 3 marks a system header.
    flags: &'a [u8],
    text: &'a [u8],
}

impl<'a> Lean<'a> {
    pub fn of(text: &[u8], library: Library<'a>) -> Self {
        let (names, namespaces, overlay) = Default::default();
        let words: HashSet<_> = tokens_and_directives(text).filter(|it| is_word(it)).collect();
        let words = words.into_iter().map(Vec::from).collect();
        let mut this = Self { library, files: hashes(text), names, namespaces, words, overlay };
        this.files.retain(|file, _| !words::path(file).starts_with(library.overlay));
        let (mut own, mut depth_in_library) = (Vec::new(), 0_usize);
        for Stretch { file, flags, text } in stretches(text) {
            let is_library = || {
                [library.folder, library.overlay].iter().any(|it| words::path(file).starts_with(it))
            };
            if flags.contains(&b'1') && (depth_in_library > 0 || is_library()) {
                depth_in_library += 1;
            } else if flags.contains(&b'2') {
                depth_in_library = depth_in_library.saturating_sub(1);
            }
            if depth_in_library == 0 && !(flags.contains(&b'3') && file.contains_str("/c++/")) {
                own.extend_from_slice(text);
            } else if !text.trim_ascii().is_empty()
                && words::path(file).starts_with(library.overlay)
            {
                this.overlay.extend_from_slice(text);
            }
        }
        this.add_names(&tokens(&own));
        this
    }

    fn add_names(&mut self, tokens: &[&[u8]]) {
        let mut is_about_namespace = false;
        for (index, &token) in tokens.iter().enumerate() {
            is_about_namespace =
                token == b"namespace" || is_about_namespace && token != b";" && token != b"{";
            let is_member = matches!(tokens[..index], [.., b"."] | [.., b"-", b">"]);
            if is_word(token)
                && (is_about_namespace || matches!(tokens[index + 1..], [b":", b":", ..]))
            {
                self.namespaces.insert(token.into());
            }
            if is_word(token) && !is_member {
                self.names.insert(token.into());
            }
        }
    }

    /// What the source would miss, in words. `None` if nothing.
    pub fn loss_against(&self, whole: &[u8]) -> Option<String> {
        if self.files.is_empty() {
            return Some("the preprocessor does not mark its files".into());
        }
        let files = hashes(whole);
        let differing = self
            .files
            .iter()
            .filter(|(file, lean)| !files.get(*file).is_some_and(|it| lean.is_like(it)));
        if let Some(file) = differing.map(|(file, _)| file).min() {
            return Some(format!("`{}` reads differently behind them", file.as_bstr()));
        }
        let cut = stretches(whole).filter(|it| !self.files.contains_key(it.file)).map(|it| it.text);
        let cut = cut.collect::<Vec<_>>().concat();
        let (cut, overlay) = (tokens(&cut), tokens(&self.overlay));
        let [Some(mut cut), Some(repeated)] =
            [&cut, &overlay].map(|it| declarations::at_namespace_scope(it))
        else {
            return Some("what they leave out is not understood".into());
        };
        let is_repeated = |it: &Declaration| {
            repeated
                .iter()
                .any(|other| (&other.namespaces, &other.names) == (&it.namespaces, &it.names))
        };
        cut.retain(|it| it.defines_class || !is_repeated(it));
        let classes =
            cut.iter().filter(|it| it.defines_class).flat_map(|it| it.names.first().copied());
        let unnamed_classes: HashSet<_> =
            classes.filter(|name| !self.names.contains(*name)).collect();
        let lost = cut.iter().find(|it| self.reaches(it, &unnamed_classes))?;
        Some(format!("they lack `{}`", lost.head.join(&b' ').as_bstr()))
    }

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
                declaration.names.iter().all(|name| self.words.contains(*name))
            }
            None => {
                declaration.needs_no_name
                    || declaration.names.iter().any(|name| known.contains(*name))
            }
        };
        namespace.is_none_or(|name| self.namespaces.contains(name))
            && is_used
            // An overload for a class that was cut needs an object of it, and so its name.
            && (declaration.defines_class || !declaration.head.iter().any(|token| unnamed_classes.contains(token)))
    }
}

fn hashes(text: &[u8]) -> HashMap<Vec<u8>, Inclusions> {
    let mut files = HashMap::<_, Inclusions>::new();
    let mut is_new = HashSet::new();
    for Stretch { file, flags, text } in stretches(text) {
        let inclusions = files.entry(file).or_default();
        inclusions.is_system = flags.contains(&b'3');
        is_new.extend(flags.contains(&b'1').then_some(file));
        // Spacing and line markers differ with whether a macro came from a system header.
        let mut tokens = tokens_and_directives(text).peekable();
        if tokens.peek().is_some() {
            let so_far = if is_new.remove(file) { None } else { inclusions.hashes.pop() };
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            let hash =
                tokens.fold(so_far.unwrap_or(0), |hash, token| hasher.hash_one((hash, token)));
            inclusions.hashes.push(hash);
        }
    }
    files.into_iter().map(|(file, inclusions)| (file.into(), inclusions)).collect()
}

fn stretches(text: &[u8]) -> impl Iterator<Item = Stretch<'_>> {
    let line_at = |start: usize| text[start..].lines().next().unwrap_or_default();
    let starts = std::iter::once(0).chain(memmem::find_iter(text, "\n# ").map(|at| at + 1));
    let mut markers = starts
        .filter_map(move |start| Some((start, line_at(start), marked_file(line_at(start))?)))
        .peekable();
    std::iter::from_fn(move || {
        let (start, line, file) = markers.next()?;
        let end = markers.peek().map_or(text.len(), |(next, ..)| *next);
        Some(Stretch {
            file,
            flags: line.rsplit_once_str("\"")?.1,
            text: &text[start + line.len()..end],
        })
    })
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn loss(cut: &str, own: &str, own_behind_whole: &str) -> Option<String> {
        let text = |umbrella: &str, cut: &str, own: &str| {
            format!(
                "# 1 \"a.cpp\"\n# 1 \"{umbrella}\" 1 3\n{cut}# 1 \"/lib/kept.h\" 1 3\nint save;\n# 2 \"{umbrella}\" 2 3\n# 2 \"a.cpp\" 2\n{own}\n"
            )
        };
        let library = Library {
            folder: "/lib".as_ref(),
            overlay: "/lean".as_ref(),
            open_namespaces: &["lib", "std"],
        };
        let lean = Lean::of(text("/lean/all.h", "", own).as_bytes(), library);
        lean.loss_against(text("/lib/all.h", &format!("{cut}\n"), own_behind_whole).as_bytes())
    }

    #[test]
    fn another_branch_is_a_loss() {
        assert_eq!(loss("", "int a;", "int a;"), None);
        assert_eq!(loss("", "int a;", "int b;").unwrap(), "`a.cpp` reads differently behind them");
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
