//! Takes the source's own part from the host code that nvcc's front end generates.
//!
//! The front end writes out all that it read, with each launch, kernel and device variable turned
//! into plain C++. gcc has the headers precompiled, so it needs only the rest. Pragmas in the front
//! end's input mark the parts, since it copies those that it does not know.

use std::ops::Range;

use bstr::ByteSlice;
use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;

use crate::cut::host_headers::{
    self, DEVICE_FUNCTION_MARK, KERNEL_MARK, LAMBDA_TRAITS, Stubs, TRAIT,
};
use crate::cut::library::in_place::markers;

const SKIP: &str = "\n#pragma ferrule_skip\n";
const TAKE: &str = "\n#pragma ferrule_take\n";
/// The first headers, which have the support for lambdas, end here.
const SOURCE: &str = "\n#pragma ferrule_source\n";
/// gcc's copy of a run of headers goes here, unless it is precompiled.
const PLACE: &str = "\n#pragma ferrule_place\n";
const HEADERS: &str = "\n# 1 \"<headers>\" 3\n";
/// The start of the name of a kernel template's stub.
const STUB: &[u8] = b"__wrapper__device_stub_";
/// The front end writes the support for `__device__` lambdas in place of this class.
const LAMBDA_SUPPORT: &str = "__nv_lambda_preheader_injection";
/// The front end gives `threadIdx` and the like this prefix, which gcc's copy of the headers lacks.
const BUILT_IN: &[u8] = b"__device_builtin_variable_";
/// The body of a kernel template's stub, which each instance that has device code replaces.
const MISSING_STUB: &str = "{ ::cudaLaunchKernel(0, 0, 0, 0, 0, 0);}";
/// The start of the body that the front end gives a `__device__` function.
const DEVICE_BODY: &[u8] = b"{int volatile ___ = 1;";

/// A front end's input. `start` is the preprocessor's first line, which names the source.
pub fn input(start: &[u8], headers: &[u8], source: &[u8]) -> Vec<u8> {
    [start, &skipped(headers), SOURCE.as_bytes(), source].concat()
}

/// The same for a `text` that has these `runs` of headers among the source's own lines.
pub fn input_with_runs(text: &[u8], runs: &[Range<usize>]) -> Vec<u8> {
    let (mut result, mut copied) = (Vec::with_capacity(text.len()), 0);
    for run in runs {
        let (headers, is_runtime) = (&text[run.clone()], copied == 0);
        result.extend_from_slice(&text[copied..run.start]);
        result.extend([PLACE.as_bytes(), &skipped(headers)].concat());
        result.extend(if is_runtime { SOURCE } else { "" }.bytes());
        copied = run.end;
    }
    result.extend_from_slice(&text[copied..]);
    result
}

/// Puts gcc's own copy of each run of headers in `text` into host code that is [`without_headers`]. It has
/// the first runs in a header, if any are `precompiled`.
pub fn with_runs(
    code: &[u8],
    (text, runs): (&[u8], &[Range<usize>]),
    precompiled: usize,
    stubs: Stubs,
) -> Option<Vec<u8>> {
    let joined =
        runs[precompiled..].iter().map(|it| [PLACE.as_bytes(), &text[it.clone()]].concat());
    let converted = host_headers::of(&bstr::concat(joined), stubs)?;
    let (mut headers, mut code) = (converted.split_str(PLACE), code.split_str(PLACE.trim_start()));
    let declarations = headers.next().filter(|_| precompiled == 0).unwrap_or_default();
    let mut result = [code.next()?, declarations].concat();
    for index in 0..runs.len() {
        if index >= precompiled {
            // The front end's output has no record of who includes whom.
            result.extend(markers::flattened(headers.next()?));
        }
        result.extend([HEADERS.as_bytes(), code.next()?].concat());
    }
    code.next().is_none().then_some(result)
}

/// The headers between marks that make [`without_headers`] leave them out.
fn skipped(headers: &[u8]) -> Vec<u8> {
    let line_around = |at: usize| {
        let end = headers[at..].find_byte(b'\n').map_or(headers.len(), |it| at + it);
        (headers[..at].rfind_byte(b'\n').unwrap_or_default(), end)
    };
    let marked = match headers.find(LAMBDA_SUPPORT).map(line_around) {
        Some((from, to)) => {
            [&headers[..from], TAKE.as_bytes(), &headers[from..to], SKIP.as_bytes(), &headers[to..]]
                .concat()
        }
        None => headers.into(),
    };
    [SKIP.as_bytes(), &marked, HEADERS.as_bytes(), TAKE.as_bytes()].concat()
}

/// Gives gcc's copy of the headers the answers about lambdas that the front end's output has as
/// macros. `None` if its marks are not as in the [`input`].
pub fn with_lambda_traits(output: &[u8]) -> Option<Vec<u8>> {
    let (headers, source) = output.split_once_str(SOURCE)?;
    let answers = LAMBDA_TRAITS.iter().enumerate().map(|(index, name)| {
        format!(
            "#ifdef {name}\ntemplate <class T> struct {TRAIT}<{index}, T, typename {TRAIT}_if<T, ({name}(T))>::type> \
             {{ static constexpr bool value = true; }};\n#endif\n"
        )
    });
    Some([headers, b"\n", String::from_iter(answers).as_bytes(), source].concat())
}

/// The front end's preprocessed output without the headers. `None` if its marks are not as in the
/// [`input`], or gcc's copy of the headers cannot go with it.
pub fn without_headers(output: &[u8]) -> Option<Vec<u8>> {
    let (start, rest) = output.split_once_str(SKIP)?;
    let mut result = start.to_vec();
    for part in rest.split_str(SKIP) {
        let (skipped, taken) = part.split_once_str(TAKE)?;
        result.extend([HEADERS.as_bytes(), &additions_to(skipped)?, taken].concat());
    }
    Some(result)
}

/// What the front end has added to the headers, and the source may use: stubs for kernel templates,
/// other names for the built-in variables, and aliases for namespaces that a later name hides.
fn additions_to(headers: &[u8]) -> Option<Vec<u8>> {
    let tokens = &Tokens::of(headers)?;
    let (mut open, mut result) = (Vec::new(), Vec::new());
    let spell = |it: &Declaration| {
        let words = it
            .tokens
            .clone()
            .map(|at| [tokens.get(at), if tokens.touches_next(at) { b"" } else { b" " }]);
        Vec::from_iter(words.flatten()).concat()
    };
    for it in &parser::declarations(tokens) {
        match it.kind {
            Kind::Open => open.push(it),
            Kind::Close => drop(open.pop()),
            _ => {}
        }
        let is_added = match it.kind {
            Kind::NamespaceAlias => it.name(tokens).starts_with(b"__T"),
            Kind::Variable => it.name(tokens).starts_with(BUILT_IN),
            _ => {
                it.is_template
                    && it.function_body().is_some_and(|_| {
                        it.tokens.clone().any(|at| tokens.get(at).starts_with(STUB))
                    })
            }
        };
        if is_added {
            let scopes = Vec::from_iter(open.iter().flat_map(|it| spell(it)));
            // gcc's copy has no name for the anonymous namespace.
            (!scopes.contains_str("_GLOBAL__N_")).then_some(())?;
            result.extend([scopes, spell(it), vec![b'}'; open.len()], vec![b'\n']].concat());
        }
    }
    Some(result)
}

/// Makes the front end's whole output fail in the assembler if it launches an instance that has no device
/// code. A template that lost its body in a device's pass may be the cause.
pub fn with_guarded_stubs(output: &[u8]) -> Vec<u8> {
    output.replace(MISSING_STUB, r#"{ __asm__(".error \"a kernel has no device code\""); }"#)
}

/// Makes the preprocessed host code fail where it does what the front end could not see, since a
/// template that lost its body does it: it launches an instance that has no device code, or it
/// calls a `__device__` function. `None` if a bracket has no partner.
pub fn with_guards(host_code: &[u8]) -> Option<Vec<u8>> {
    let text = host_code.replace(MISSING_STUB, format!("{{ ::{KERNEL_MARK}(); }}"));
    let tokens = &Tokens::of(&text)?;
    let (mut edits, mut result) = (Edits::new(tokens), Vec::with_capacity(text.len()));
    for outer in &parser::declarations(tokens) {
        outer.visit(&mut |it, is_generic| {
            let Some(open) = it.function_body().map(|it| tokens.partner(it.end - 1)) else {
                return;
            };
            // A virtual function is used by any constructor of its class.
            if !text[tokens.start(open)..].starts_with(DEVICE_BODY) || it.is_marked_virtual(tokens)
            {
                return;
            }
            let is_inline = !std::ptr::eq(it, outer) || it.has(tokens, &["inline", "__inline__"]);
            // An inline function is in the object only if it is used. Any other always is.
            match is_inline || is_generic {
                true => edits.insert(open + 1, format!("::{DEVICE_FUNCTION_MARK}();")),
                false => {
                    edits.insert(it.specifiers, "__attribute__((noipa, error(\"__device__\"))) ")
                }
            }
        });
    }
    edits.apply(0..text.len(), &mut result);
    Some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_source_and_what_the_front_end_adds_are_taken() {
        let alias = "namespace a { int b; namespace __T0 = c; }";
        let headers = format!("int a;\nstruct {LAMBDA_SUPPORT} {{}};\n{alias}");
        let output = [b"int first;\n", &input(b"# 0 \"k.cu\"", headers.as_bytes(), b"int c;")[..]];
        let taken = without_headers(&output.concat()).unwrap();
        let lines = Vec::from_iter(
            taken
                .lines()
                .filter(|it| !it.is_empty() && !it.starts_with(b"# 1"))
                .map(<[u8]>::as_bstr),
        );
        let lambda = format!("struct {LAMBDA_SUPPORT} {{}};");
        assert_eq!(
            lines,
            [
                "int first;",
                "# 0 \"k.cu\"",
                &lambda,
                "namespace a { namespace __T0 = c; }",
                SOURCE.trim(),
                "int c;"
            ]
        );
        assert_eq!(without_headers(b"int a;"), None);
    }
}
