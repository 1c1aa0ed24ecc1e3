//! Tells whether a library's template could make a source's device code come into being.
//!
//! That takes a template of the user's which a library can instantiate without knowing its name: a
//! member of a template, a member template, an operator or a generic lambda. It matters if that
//! names a kernel or a device variable, itself or through other templates. It also matters if it is for both
//! the host and the device, since nvcc judges each of its instances as device code.

use std::ops::Range;
use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_cxx::names::path;
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashSet;

/// `source` is preprocessed. In doubt the answer is yes. A system header counts as the user's, unless
/// it is in `installed` or in the standard library.
pub fn may_reach_device_code(source: &[u8], installed: &[PathBuf]) -> bool {
    let Some(tokens) = &Tokens::of(source) else { return true };
    let mut declarations = parser::declarations(tokens);
    let is_on_device = |it: &&Declaration| it.is_kernel(tokens) || it.is_device_variable(tokens);
    let names = declarations.iter().filter(is_on_device).flat_map(|it| &it.names);
    let mut names = HashSet::from_iter(names.map(|it| tokens.get(it.last)));
    let is_installed = |file: &[u8]| {
        file.contains_str("/include/c++/") || installed.iter().any(|it| path(file).starts_with(it))
    };
    let is_users = |at| tokens.is_users(at) || !is_installed(tokens.file(at));
    declarations.retain(|it| !it.is_kernel(tokens) && is_users(it.tokens.start));
    let reaches = |range: Range<usize>, names: &HashSet<&[u8]>| {
        let is_launch = |at| tokens.text[tokens.start(at)..].starts_with(b"<<<");
        range.into_iter().any(|at| is_launch(at) || names.contains(tokens.get(at)))
    };
    let templates = declarations.iter().filter(|it| it.is_template && it.is_host_function(tokens));
    let mut templates = Vec::from_iter(templates);
    while let Some(at) = templates.iter().position(|it| reaches(it.tokens.clone(), &names)) {
        names.insert(templates.swap_remove(at).name(tokens));
    }
    let (mut callbacks, mut is_for_both) = (Vec::new(), false);
    for outer in &declarations {
        outer.visit(&mut |it, is_generic| {
            let is_unnamed =
                !std::ptr::eq(it, outer) || it.is_qualified() || it.name(tokens) == b"operator";
            let sides = ["host", "device"].map(|side| it.has_attribute(tokens, &[side]));
            is_for_both |= is_generic && is_unnamed && sides == [true; 2];
            if it.kind == Kind::Unknown || is_generic && is_unnamed && it.is_host_function(tokens) {
                callbacks.push(it.tokens.clone());
            }
        });
        callbacks.extend(outer.tokens.clone().filter_map(|at| generic_lambda_at(tokens, at)));
    }
    is_for_both || callbacks.into_iter().any(|it| reaches(it, &names))
}

/// The body of the generic lambda whose captures end at `at`, if one does.
fn generic_lambda_at(tokens: &Tokens, at: usize) -> Option<Range<usize>> {
    (tokens.get(at) == b"]").then_some(())?;
    let mut parameters = at + 1..tokens.partner(at + 1);
    let has_auto = tokens.get(at + 1) == b"(" && parameters.any(|at| tokens.get(at) == b"auto");
    let has_header = tokens.get(at + 1) == b"<"
        && matches!(tokens.get(at + 2), b"class" | b"typename" | b"int" | b"auto" | b"bool");
    (has_auto || has_header).then_some(())?;
    let mut rest = tokens.outermost(at + 1..tokens.len());
    let open = rest.find(|&at| matches!(tokens.get(at), b"{" | b";"))?;
    Some(open..tokens.partner(open))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_templates_that_a_library_can_instantiate_count() {
        let reaches = |text: &str| {
            let start = "template <class> __attribute__((global)) void k() {}
                template <class T> __attribute__((device)) T v;
                template <class T> void launch() { k<T><<<1, 1>>>(); }";
            let text = format!("# 1 \"k.cu\"\n{start} {text}");
            may_reach_device_code(text.as_bytes(), &["/installed".into()])
        };
        for text in [
            "template <class T> struct S { void f() { copy(v<T>); } };",
            "struct S { template <class T> void operator()(T) { launch<T>(); } };",
            "template <class T> void S<T>::f() { k<T>(); }",
            "template <class T> struct S { __attribute__((host)) __attribute__((device)) S() {} };",
            "void f() { call([&](auto a) { p<<<a, 1>>>(); }); }",
            "\n# 1 \"/own/a.h\" 1 3\n# 1 \"/own/a.h\" 3\ntemplate <class T> void S<T>::f() { k<T>(); }",
        ] {
            assert!(reaches(text), "{text}");
        }
        for text in [
            "struct S { void f() { launch<int>(); } }; void g() { [&](int) { launch<int>(); }; }",
            "template <class T> struct S { void f() { other(); } };",
            "\n# 1 \"/installed/a.h\" 1 3\ntemplate <class T> void S<T>::f() { k<T>(); }",
        ] {
            assert!(!reaches(text), "{text}");
        }
    }
}
