//! Removes the bodies of a library's ordinary inline functions from its preprocessed headers.
//!
//! A compiler instantiates every template that those bodies use, whether or not anything calls
//! them. Every declaration stays, so a source means the same without the bodies. They must then
//! come from an object that was compiled from the whole text.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_cache::{Digest, Key};
use ferrule_cxx::names::path;
use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

const HINTS: [&str; 4] = [
    "__attribute__ ( ( host ) )",
    "__attribute__ ( ( device ) )",
    "[ [ maybe_unused ] ]",
    "__attribute__ ( ( noinline ) )",
];
/// The tokens around a condition that is said to be unlikely.
const LIKELIHOOD_START: &str = "if ( ( __builtin_expect ( static_cast < bool > (";
const LIKELIHOOD_END: &str = ") , 0 ) )";
/// An object needs a symbol with this in its name if it calls a function that is [disabled](Body::disable).
pub const DISABLED_MARK: &str = "ferrule_disabled_body";
const USED: &str = "__attribute__((used)) ";

/// What a support object stands for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bodies {
    /// The [`Body::digest`] of each of its functions.
    pub digests: BTreeSet<Digest>,
    /// The declarations in the library's files, which those functions may use.
    files: Files,
}

/// The end of each file's path, and a digest of its declarations.
pub(crate) type Files = BTreeMap<Vec<u8>, Digest>;

/// An ordinary inline function, whose callers need only its symbol.
pub(crate) struct Body<'d, 'a> {
    pub function: &'d Declaration,
    /// The names of the namespaces around it.
    scope: Vec<&'a [u8]>,
    /// Covers those names, and every token of the function or of the class around it.
    pub digest: Digest,
    /// Whether it is defined in its class, and is no friend.
    is_member: bool,
}

/// What a text would share with a support object.
#[derive(Default)]
pub(crate) struct Shared<'d, 'a> {
    pub bodies: Vec<Body<'d, 'a>>,
    pub private_variables: Vec<&'d Declaration>,
}

/// The bodies in the files for which `is_cut` holds. They serve only a text that has the same declarations in the files
/// for which `is_fixed` holds. With `keeps_floats`, it leaves out those that name a floating-point type. `None` if the text is not valid C++.
pub fn list(
    text: &[u8],
    is_cut: impl Fn(&Path) -> bool,
    is_fixed: impl Fn(&Path) -> bool,
    keeps_floats: bool,
) -> Option<Bodies> {
    let tokens = &Tokens::of(text)?;
    let declarations = parser::declarations(tokens);
    let is_float = |at| matches!(tokens.get(at), b"float" | b"double");
    let is_cut = |it: &Body| {
        is_cut(&path(tokens.file(it.tokens().start)))
            && !(keeps_floats && it.function.tokens.clone().any(is_float))
    };
    let bodies = Shared::of(tokens, &declarations).bodies;
    let files = files_of(tokens, &declarations, |file| is_fixed(&path(file)));
    Some(Bodies { digests: bodies.into_iter().filter(is_cut).map(|it| it.digest).collect(), files })
}

/// The text without these `bodies`. A function whose text differs from theirs keeps its own.
pub fn remove(text: &[u8], bodies: &Bodies) -> Option<Vec<u8>> {
    Some(edit(text, bodies, |_| false)?.0)
}

/// The source of a support object, and the digests of the bodies that it makes the compiler emit.
pub type SupportSource = (Vec<u8>, BTreeSet<Digest>);

/// Has the compiler emit each of the `bodies`. Those in the `omitted` namespaces are removed instead.
pub fn mark_used(text: &[u8], bodies: &Bodies, omitted: &[&str]) -> Option<SupportSource> {
    edit(text, bodies, |it| !it.is_in(omitted))
}

fn edit(text: &[u8], bodies: &Bodies, is_emitted: impl Fn(&Body) -> bool) -> Option<SupportSource> {
    let tokens = &Tokens::of(text)?;
    let (declarations, mut edits) = (parser::declarations(tokens), Edits::new(tokens));
    let shared = Shared::with(bodies, tokens, &declarations);
    shared.private_variables.iter().for_each(|it| share_variable(it, &mut edits));
    let (emitted, removed): (Vec<_>, Vec<_>) = shared.bodies.iter().partition(|it| is_emitted(it));
    emitted.iter().for_each(|it| it.emit(&mut edits));
    removed.iter().for_each(|it| it.remove(&mut edits));
    let mut result = Vec::with_capacity(text.len());
    edits.apply(0..text.len(), &mut result);
    Some((result, emitted.iter().map(|it| it.digest).collect()))
}

/// The support object shares a private variable with each source, so the compiler must neither drop it nor
/// assume that it sees every use.
pub(crate) fn share_variable(variable: &Declaration, edits: &mut Edits) {
    edits.insert(variable.specifiers, USED);
}

impl<'d, 'a> Shared<'d, 'a> {
    /// The functions whose text is that of the `support` object's, if that [serves](Bodies::serve) the text.
    pub fn with(support: &Bodies, tokens: &Tokens<'a>, declarations: &'d [Declaration]) -> Self {
        let files = files_of(tokens, declarations, |file| support.files.contains_key(end_of(file)));
        if !support.serve(&files) {
            return Self::default();
        }
        let mut this = Self::of(tokens, declarations);
        this.bodies.retain(|it| support.digests.contains(&it.digest));
        this
    }

    /// All that any support object could share.
    pub fn of(tokens: &Tokens<'a>, declarations: &'d [Declaration]) -> Self {
        let (mut virtual_names, mut static_names) = (HashSet::default(), HashSet::default());
        for declaration in declarations {
            // A definition or a specialisation need not repeat the `static` of its declaration.
            if declaration.kind == Kind::Function && declaration.has(tokens, &["static"]) {
                static_names.insert(declaration.name(tokens));
            }
            declaration.visit(&mut |it, _| {
                if it.is_marked_virtual(tokens) {
                    virtual_names.insert(it.name(tokens));
                }
            });
        }
        let mut this = Self::default();
        // The names of each open scope. An anonymous namespace has `None`.
        let mut open = Vec::<Option<Vec<&[u8]>>>::new();
        for outer in declarations {
            match outer.kind {
                Kind::Open => {
                    let names = Vec::from_iter(outer.names.iter().map(|it| tokens.get(it.last)));
                    let is_anonymous = names.is_empty() && outer.has(tokens, &["namespace"]);
                    open.push((!is_anonymous).then_some(names));
                }
                Kind::Close => drop(open.pop()),
                Kind::Variable | Kind::Class | Kind::Function
                    if is_private_variable(outer, open.contains(&None), tokens) =>
                {
                    this.private_variables.push(outer);
                }
                _ => {}
            }
            let (mut whole, mut position) = (None, 0_usize);
            outer.visit(&mut |it, is_generic| {
                let is_member = !std::ptr::eq(it, outer);
                position += 1;
                if is_generic
                    || it.removable_body(tokens).is_none()
                    || open.contains(&None) || it.has_attribute(tokens, &["device"])
                    || !is_ordinary(it, is_member, tokens)
                    || !is_member && static_names.contains(it.name(tokens))
                    // A virtual function keeps its definition, which decides where the vtable goes.
                    || !stays_declared(it)
                        && (is_destructor(it, tokens) || virtual_names.contains(it.name(tokens)))
                {
                    return;
                }
                let scope = Vec::from_iter(open.iter().flatten().flatten().copied());
                let whole = whole.get_or_insert_with(|| digest_of(outer, &scope, tokens));
                let digest = Digest::of(&[&whole.as_bytes()[..], &position.to_le_bytes()].concat());
                let is_member = is_member && !it.has(tokens, &["friend"]);
                this.bodies.push(Body { function: it, scope, digest, is_member });
            });
        }
        this
    }
}

impl Body<'_, '_> {
    /// Whether it is in one of the `namespaces`, which are spelled like `a::b`.
    fn is_in(&self, namespaces: &[&str]) -> bool {
        let names = |it: &&str| Vec::from_iter(it.split("::").map(Vec::from));
        namespaces.iter().map(names).any(|it| self.scope.iter().take(it.len()).eq(&it))
    }

    pub fn tokens(&self) -> Range<usize> {
        self.function.function_body().unwrap_or_default()
    }

    /// Its file must be `is_rare`. A constructor outside its class has initialisers that it cannot do without.
    pub fn can_be_disabled(&self, tokens: &Tokens, is_rare: impl Fn(&Path) -> bool) -> bool {
        let name = self.function.name(tokens);
        let mut qualifier = self.function.names.iter().flat_map(|it| it.first..it.last);
        is_rare(&path(tokens.file(self.function.tokens.start)))
            && (self.is_member || !qualifier.any(|at| tokens.get(at) == name))
    }

    /// Removes a body that nothing is expected to call. If anything does, the object needs the [`DISABLED_MARK`].
    pub fn disable(&self, edits: &mut Edits) {
        // Only a function's first declaration may change its symbol.
        if self.is_member {
            edits.insert(
                self.function.specifiers,
                format!("__attribute__((abi_tag(\"{DISABLED_MARK}\"))) "),
            );
            self.remove(edits);
        } else {
            let declared = format!("__attribute__((noreturn)) void {DISABLED_MARK}() noexcept;");
            edits.replace(self.tokens(), format!("{{ {declared} {DISABLED_MARK}(); }}"));
        }
    }

    /// Makes the compiler emit it.
    pub fn emit(&self, edits: &mut Edits) {
        edits.insert(self.function.specifiers, USED);
    }

    pub fn remove(&self, edits: &mut Edits) {
        if stays_declared(self.function) {
            edits.make_inline(self.function);
            edits.replace(self.tokens(), ";");
        } else {
            edits.replace(self.function.tokens.clone(), "");
        }
    }
}

impl Bodies {
    pub fn digest(&self) -> Digest {
        let key = Key::builder("bodies").digests("body", self.digests.iter().copied());
        key.digests("file", self.files.values().copied()).finish().digest()
    }

    /// They serve no text in which one of the library's `files` differs, since any of them could call a function in it.
    pub(crate) fn serve(&self, files: &Files) -> bool {
        files.iter().all(|(name, digest)| self.files.get(name).is_none_or(|it| it == digest))
    }
}

pub(crate) fn files_of(
    tokens: &Tokens,
    declarations: &[Declaration],
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Files {
    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    for it in declarations.iter().filter(|it| !it.is_brace()) {
        let file = tokens.file(it.tokens.start);
        if is_wanted(file) {
            files.entry(end_of(file)).or_default().insert(digest_of(it, &[], tokens));
        }
    }
    let digest = |all| Key::builder("file").digests("declaration", all).finish().digest();
    files.into_iter().map(|(name, all)| (name.into(), digest(all))).collect()
}

/// The file's name and two folders, which are the same wherever the library is installed.
fn end_of(file: &[u8]) -> &[u8] {
    &file[file.rfind_iter("/").nth(2).unwrap_or_default()..]
}

/// Whether the function's definition is also its declaration.
fn stays_declared(function: &Declaration) -> bool {
    !function.is_qualified() || function.is_specialisation
}

/// Leaves out what cannot change the function's behaviour, and differs between nvcc and a C++ compiler: hints,
/// and the folder in `__FILE__`, which `-g` also adds.
fn digest_of(it: &Declaration, scope: &[&[u8]], tokens: &Tokens) -> Digest {
    let (mut words, mut at, mut hint_ends) = (scope.to_vec(), it.tokens.start, Vec::new());
    let length = |at: usize, text: &str| {
        (tokens.get(at).first() == text.as_bytes().first()).then_some(())?;
        let mut wanted = text.split(' ').enumerate();
        wanted.try_fold(0, |_, (index, word)| {
            (tokens.get(at + index) == word.as_bytes()).then_some(index + 1)
        })
    };
    while at < it.tokens.end {
        let word = tokens.get(at);
        let is_whole_condition = |inner: &usize| {
            let end = tokens.partner(at + inner - 1);
            length(end, LIKELIHOOD_END).is_some_and(|it| end + it == tokens.partner(at + 1))
        };
        if let Some(inner) = length(at, LIKELIHOOD_START).filter(is_whole_condition) {
            words.extend([word, b"("]);
            hint_ends.push(tokens.partner(at + inner - 1)..tokens.partner(at + 1));
            at += inner;
        } else if let Some(end) = hint_ends.pop_if(|it| it.start == at) {
            at = end.end;
        } else if let Some(hint) = HINTS.iter().find_map(|it| length(at, it)) {
            at += hint;
        } else if word.starts_with(b"\"") && word.contains_str(".h") {
            // An assertion's text has the path in escaped quotes.
            let is_path = |it: &[u8]| it.ends_with(b".h") || it.ends_with(b".h\\");
            let short =
                |it| <[u8]>::rsplit_str(it, "/").next().filter(|_| is_path(it)).unwrap_or(it);
            words.extend(word.split_str("\"").flat_map(|it| [short(it), b"\""]));
            at += 1;
        } else {
            words.push(word);
            at += 1;
        }
    }
    Digest::of(&bstr::join(" ", words))
}

/// Whether the function is inline, has external linkage, and can be called through its symbol.
fn is_ordinary(function: &Declaration, is_member: bool, tokens: &Tokens) -> bool {
    let parameters = || function.parameter_tokens(tokens);
    let is_inline = is_member
        || function.has(tokens, &["inline", "__inline", "__inline__"])
            && !function.has(tokens, &["static"]);
    let special = [
        "always_inline",
        "__always_inline__",
        "gnu_inline",
        "__gnu_inline__",
        "used",
        "constructor",
        "destructor",
    ];
    // `auto` makes it a template, and a default argument would be lost with the definition.
    let is_special =
        |at| tokens.get(at) == b"auto" || tokens.get(at) == b"=" && function.is_qualified();
    is_inline && !function.has_attribute(tokens, &special) && !parameters().any(is_special)
}

/// Whether each source has a variable of its own for this, whose value may be set as it runs.
///
/// A table of names does not count, since keeping it would keep every function that it names.
fn is_private_variable(it: &Declaration, is_in_anonymous: bool, tokens: &Tokens) -> bool {
    let last = it.tokens.end.saturating_sub(2);
    let is_table =
        tokens.get(last) == b"}" && (tokens.partner(last)..last).any(|at| tokens.is_identifier(at));
    it.is_variable(tokens)
        && !it.is_template
        && !is_table
        && !it.has(tokens, &["constexpr", "extern", "inline", "concept"])
        && (is_in_anonymous || it.has(tokens, &["static"]))
}

fn is_destructor(function: &Declaration, tokens: &Tokens) -> bool {
    function.names.first().is_some_and(|name| tokens.before(name.last) == b"~")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bodies_in(text: &str) -> Bodies {
        list(text.as_bytes(), |file| file.starts_with("/lib"), |_| true, false).unwrap()
    }

    #[test]
    fn a_body_goes_only_if_the_support_object_has_the_same_text() {
        let text = r#"namespace a { struct S { int b; void f() { if (b) g("c10/s.h"); } }; }"#;
        let bodies = bodies_in(&format!("# 1 \"/lib/a.h\"\n{text}"));
        let stays = |old, new: &str| {
            remove(text.replace(old, new).as_bytes(), &bodies).unwrap().contains_str("s.h")
        };
        assert!(!stays(" g(", "\ng (") && !stays("c10", "/site/c10"));
        let quoted = |path: &str| format!(r#"inline void f() {{ g("at \"{path}\", s.h"); }}"#);
        let bodies = bodies_in(&format!("# 1 \"/lib/a.h\"\n{}", quoted("c10/a.h")));
        let is_kept = |path| remove(quoted(path).as_bytes(), &bodies).unwrap().contains_str("s.h");
        assert!(!is_kept("/site/c10/a.h") && is_kept("c10/b.h"));
        let unlikely = "(__builtin_expect(static_cast<bool>(b), 0))";
        assert!(!stays("(b)", &format!("({unlikely})")) && !stays("int", "[[maybe_unused]] int"));
        assert!(stays("(b)", &format!("({unlikely} + 1)")));
        assert!(stays("g(", "h(") && stays("int b", "long b") && stays("a {", "a::v2 {"));
    }

    fn cut(text: &str) -> String {
        let text = format!("# 1 \"/lib/a.h\"\n{text}");
        let result = remove(text.as_bytes(), &bodies_in(&text)).unwrap();
        assert_eq!(result.lines().count(), text.lines().count(), "{text}");
        Vec::from_iter(result.to_str().unwrap().split_whitespace().skip(3)).join(" ")
    }

    #[test]
    fn an_ordinary_inline_function_keeps_only_its_declaration() {
        assert_eq!(cut("inline int f(int a = 1) {\nreturn a;\n}"), "inline int f(int a = 1) ;");
        assert_eq!(
            cut("struct S { S() : a{1}, b(2) {} int a, b; };"),
            "struct S { inline S() ; int a, b; };"
        );
        assert_eq!(
            cut("struct S { int f(); }; inline int S::f() { return 1; }"),
            "struct S { int f(); };"
        );
        assert_eq!(
            cut("template <> inline int S::f<int>() { g(); }"),
            "template <> inline int S::f<int>() ;"
        );
        assert_eq!(
            cut("template <> struct S<int> { void f() { g(); } };"),
            "template <> struct S<int> { inline void f() ; };"
        );
    }

    #[test]
    fn the_same_functions_are_marked_for_the_support_object() {
        let marked = |text: &str| {
            let text = format!("# 1 \"/lib/a.h\"\n{text}");
            let result = mark_used(text.as_bytes(), &bodies_in(&text), &["a::b"]).unwrap().0;
            let words = Vec::from_iter(result.to_str().unwrap().split_whitespace().skip(3));
            words.join(" ").replace("__attribute__((used))", "USED")
        };
        assert_eq!(
            marked(
                "struct S { S() {} int f(); template <class> void g() {} }; inline int S::f() {}"
            ),
            "struct S { USED S() {} int f(); template <class> void g() {} }; USED inline int S::f() {}"
        );
        assert_eq!(
            marked("namespace a { inline void f() {} namespace b::c { inline void f() {} } }"),
            "namespace a { USED inline void f() {} namespace b::c { inline void f() ; } }"
        );
    }

    #[test]
    fn a_body_stays_if_callers_need_it_or_no_symbol_can_stand_for_it() {
        for text in [
            "template <class T> struct S { void f() { g(); } };",
            "constexpr int f() { return 1; }",
            "template <class> static void f() {} template <> inline void f<int>() { g(); }",
            "template <> template <class T> inline void S<int>::f(T) { g(); }",
            "inline auto f() { return 1; }",
            "inline void f(auto a) { g(a); }",
            "static inline int f() { return 1; }",
            "static int f(); inline int f() { return 1; }",
            "namespace { inline int f() { return 1; } }",
            "inline __attribute__((always_inline)) int f() { return 1; }",
            "struct S { virtual void f(); }; inline void S::f() { g(); }",
            "inline void S::f(int a = 1) { g(); }",
        ] {
            assert_eq!(cut(text), text);
        }
        assert!(cut("# 1 \"/other/a.h\"\ninline int f() { return 1; }").contains("return"));
    }
}
