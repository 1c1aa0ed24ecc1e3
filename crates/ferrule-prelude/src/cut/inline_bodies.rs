//! Removes the bodies of a library's ordinary inline functions from its preprocessed headers.
//!
//! A compiler instantiates every template that those bodies use, whether or not anything calls
//! them. Every declaration stays, so a source means the same without the bodies. They must then
//! come from an object that was compiled from the whole text.

use std::collections::HashSet;
use std::path::Path;

use ferrule_cxx::names::path;
use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;

/// The text without the bodies in the files for which `is_cut` holds. `None` if it is not valid C++.
pub fn remove(text: &[u8], is_cut: impl Fn(&Path) -> bool) -> Option<Vec<u8>> {
    edit(text, is_cut, |_| false)
}

/// The text with an attribute that makes the compiler emit each function whose body [`remove`] would
/// take. Those in the `omitted` namespaces, which are spelled like `a::b`, lose their bodies instead.
pub fn mark_used(text: &[u8], is_cut: impl Fn(&Path) -> bool, omitted: &[&str]) -> Option<Vec<u8>> {
    edit(text, is_cut, |scope| {
        !omitted
            .iter()
            .any(|it| scope.starts_with(&Vec::from_iter(it.split("::").map(str::as_bytes))))
    })
}

/// Removes each body that can go, or marks its function as used if `is_emitted` holds for the names
/// of the namespaces around it.
fn edit(
    text: &[u8],
    is_cut: impl Fn(&Path) -> bool,
    is_emitted: impl Fn(&[&[u8]]) -> bool,
) -> Option<Vec<u8>> {
    let tokens = &Tokens::of(text)?;
    let declarations = parser::declarations(tokens);
    let (mut virtual_names, mut static_names) = (HashSet::new(), HashSet::new());
    for declaration in &declarations {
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
    // The names of each open scope. An anonymous namespace has `None`.
    let (mut edits, mut open) = (Edits::new(tokens), Vec::<Option<Vec<&[u8]>>>::new());
    for outer in &declarations {
        match outer.kind {
            Kind::Open => {
                let names = Vec::from_iter(outer.names.iter().map(|it| tokens.get(it.last)));
                let is_anonymous = names.is_empty() && outer.has(tokens, &["namespace"]);
                open.push((!is_anonymous).then_some(names));
            }
            Kind::Close => drop(open.pop()),
            // The support object shares these with each source, so gcc must neither drop one nor
            // assume that it sees every use.
            Kind::Variable | Kind::Class | Kind::Function
                if is_private_variable(outer, open.contains(&None), tokens) =>
            {
                edits.insert(outer.specifiers, "__attribute__((used)) ");
            }
            _ if open.contains(&None) => continue,
            _ => {}
        }
        outer.visit(&mut |it, is_generic| {
            let Some(body) = it.removable_body(tokens).filter(|_| !is_generic) else { return };
            let is_member = !std::ptr::eq(it, outer);
            if !is_ordinary(it, is_member, tokens)
                || !is_member && static_names.contains(it.name(tokens))
                || !is_cut(&path(tokens.place(body.start).file))
            {
                return;
            }
            let stays_declared = !it.is_qualified() || it.is_specialisation;
            // A virtual function keeps its definition, which decides where the vtable goes.
            if !stays_declared
                && (is_destructor(it, tokens) || virtual_names.contains(it.name(tokens)))
            {
                return;
            }
            if is_emitted(&Vec::from_iter(open.iter().flatten().flatten().copied())) {
                edits.insert(it.specifiers, "__attribute__((used)) ");
            } else if stays_declared {
                edits.make_inline(it);
                edits.replace(body, ";");
            } else {
                edits.replace(it.tokens.clone(), "");
            }
        });
    }
    let mut result = Vec::with_capacity(text.len());
    edits.apply(0..text.len(), &mut result);
    Some(result)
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
    use bstr::ByteSlice;

    use super::*;

    fn cut(text: &str) -> String {
        let text = format!("# 1 \"/lib/a.h\"\n{text}");
        let result = remove(text.as_bytes(), |file| file.starts_with("/lib")).unwrap();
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
            let text = format!("# 1 \"a.h\"\n{text}");
            let result = mark_used(text.as_bytes(), |_| true, &["a::b"]).unwrap();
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
