//! Takes the source's own part from the host code that nvcc's front end generates.
//!
//! The front end writes out all that it read, with each launch, kernel and device variable turned
//! into plain C++. gcc has the headers precompiled, so it needs only the rest. Pragmas in the front
//! end's input mark the parts, since it copies those that it does not know.

use bstr::ByteSlice;

use crate::unit::edits::Edits;
use crate::unit::host_headers::{DEVICE_FUNCTION_MARK, KERNEL_MARK};
use crate::unit::outline::Declaration;
use crate::unit::parser;
use crate::unit::tokens::Tokens;

const SKIP: &[u8] = b"\n#pragma ferrule_skip\n";
const TAKE: &[u8] = b"\n#pragma ferrule_take\n";
const HEADERS: &[u8] = b"\n# 1 \"<headers>\" 3";
/// The front end writes the support for `__device__` lambdas in place of this class.
const LAMBDA_SUPPORT: &str = "__nv_lambda_preheader_injection";
/// The front end gives `threadIdx` and the like this prefix, which gcc's copy of the headers lacks.
const BUILT_IN: &str = "__device_builtin_variable_";
/// The body of a kernel template's stub, which each instance that has device code replaces.
const MISSING_STUB: &str = "{ ::cudaLaunchKernel(0, 0, 0, 0, 0, 0);}";
/// The start of the body that the front end gives a `__device__` function.
const DEVICE_BODY: &[u8] = b"{int volatile ___ = 1;";

/// A front end's input. `start` is the preprocessor's first line, which names the source.
pub fn input(start: &[u8], headers: &[u8], source: &[u8]) -> Vec<u8> {
    let line_around = |at: usize| {
        let end = headers[at..].find_byte(b'\n').map_or(headers.len(), |it| at + it);
        (headers[..at].rfind_byte(b'\n').unwrap_or_default(), end)
    };
    let marked = match headers.find(LAMBDA_SUPPORT).map(line_around) {
        Some((from, to)) => {
            [&headers[..from], TAKE, &headers[from..to], SKIP, &headers[to..]].concat()
        }
        None => headers.into(),
    };
    [start, SKIP, &marked, HEADERS, TAKE, source].concat()
}

/// The front end's preprocessed output without the headers. `None` if its marks are not as in the [`input`].
pub fn without_headers(output: &[u8]) -> Option<Vec<u8>> {
    let (start, rest) = output.split_once_str(SKIP)?;
    let (mut result, parts) = (start.to_vec(), rest.split_str(SKIP));
    for part in parts {
        let (skipped, taken) = part.split_once_str(TAKE)?;
        let renamed =
            skipped.lines().filter(|it| it.starts_with(b"extern ") && it.contains_str(BUILT_IN));
        let renamed = renamed.map(|it| [b"extern \"C\" { ", it, b" }\n"].concat());
        result.extend([HEADERS, b"\n", &Vec::from_iter(renamed).concat(), taken].concat());
    }
    Some(result)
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
            if !text[tokens.start(open)..].starts_with(DEVICE_BODY) || is_virtual(it, tokens) {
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

/// A virtual function is used by any constructor of its class.
fn is_virtual(function: &Declaration, tokens: &Tokens) -> bool {
    function.has(tokens, &["virtual", "override", "final"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_source_and_the_support_for_lambdas_are_taken() {
        let headers = format!("int a;\nstruct {LAMBDA_SUPPORT} {{}};\nint b;");
        let output = [b"int first;\n", &input(b"# 0 \"k.cu\"", headers.as_bytes(), b"int c;")[..]];
        let taken = without_headers(&output.concat()).unwrap();
        let lines = Vec::from_iter(
            taken
                .lines()
                .filter(|it| !it.is_empty() && !it.starts_with(b"# 1"))
                .map(<[u8]>::as_bstr),
        );
        let lambda = format!("struct {LAMBDA_SUPPORT} {{}};");
        assert_eq!(lines, ["int first;", "# 0 \"k.cu\"", &lambda, "int c;"]);
        assert_eq!(without_headers(b"int a;"), None);
    }
}
