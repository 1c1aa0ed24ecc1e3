//! Rewrites a library's preprocessed CUDA headers as the plain C++ that their host code is.
//!
//! The user's source never comes here, since nvcc's own front end rewrites that.

use std::collections::HashSet;

use crate::unit::edits::Edits;
use crate::unit::outline::{Declaration, Kind};
use crate::unit::parser;
use crate::unit::tokens::Tokens;

/// Stands for a launch that has no device code. Nothing defines it.
pub const KERNEL_MARK: &str = "ferrule_missing_kernel";
/// A device function's body is a call of this. So an object needs it only if its host code uses a
/// device function.
pub const DEVICE_FUNCTION_MARK: &str = "ferrule_device_function";

/// Attributes that only nvcc knows.
const CUDA_ATTRIBUTES: &[&str] = &[
    "block_size",
    "cluster_dims",
    "constant",
    "cudart_builtin",
    "device",
    "device_builtin",
    "device_builtin_surface_type",
    "device_builtin_texture_type",
    "global",
    "grid_constant",
    "host",
    "launch_bounds",
    "local_maxnreg",
    "managed",
    "maxnreg",
    "nv_pure",
    "shared",
];

/// `None` if a bracket has no partner.
pub fn of(text: &[u8]) -> Option<Vec<u8>> {
    let tokens = &Tokens::of(text)?;
    let (mut edits, mut constexpr_functions) = (Edits::new(tokens), HashSet::new());
    for outer in &parser::declarations(tokens) {
        outer.visit(&mut |it, _| {
            if it.kind != Kind::Function {
                return;
            }
            if it.has(tokens, &["constexpr"]) {
                constexpr_functions.insert(it.name(tokens));
            } else if it.has_attribute(tokens, &["cudart_builtin"])
                && it.has(tokens, &["extern"])
                && constexpr_functions.contains(it.name(tokens))
            {
                // CUDA declares `std::abs` and the like again without `constexpr`, which gcc refuses.
                edits.replace(it.tokens.clone(), "");
            }
            remove_device_code(it, tokens, &mut edits);
        });
    }
    remove_cuda_words(tokens, &mut edits);
    let mut result =
        Vec::from_iter([KERNEL_MARK, DEVICE_FUNCTION_MARK].into_iter().flat_map(|it| {
            format!("extern \"C\" __attribute__((noreturn)) void {it}() noexcept;\n").into_bytes()
        }));
    edits.apply(0..text.len(), &mut result);
    Some(result)
}

fn remove_device_code(it: &Declaration, tokens: &Tokens, edits: &mut Edits) {
    let is_launch =
        |at| (at..at + 3).all(|at| tokens.get(at) == b"<") && tokens.before(at) != b"operator";
    let has_device = it.has_attribute(tokens, &["device"]);
    let Some(mut body) = it.function_body() else {
        if has_device && is_intrinsic(it, tokens) {
            edits.insert(it.tokens.end - 1, format!(" __asm__(\"{DEVICE_FUNCTION_MARK}\")"));
        }
        return;
    };
    let mark = if has_device && !it.has_attribute(tokens, &["host"]) {
        DEVICE_FUNCTION_MARK
    } else if it.is_kernel(tokens) || body.any(is_launch) {
        KERNEL_MARK
    } else {
        return;
    };
    // An inline function is in the object only if host code uses it.
    edits.make_inline(it);
    if let Some(body) = it.removable_body(tokens) {
        edits.replace(tokens.partner(body.end - 1)..body.end, format!("{{ {mark}(); }}"));
    }
}

fn remove_cuda_words(tokens: &Tokens, edits: &mut Edits) {
    for at in (0..tokens.len()).filter(|&at| tokens.get(at).starts_with(b"__")) {
        match tokens.attribute(at) {
            Some(name) if CUDA_ATTRIBUTES.iter().any(|it| it.as_bytes() == name) => {
                edits.replace(at..tokens.after(at + 1), "");
            }
            _ if matches!(tokens.get(at), b"__noinline__" | b"__inline_hint__")
                && !matches!(tokens.before(at), b"(" | b"," | b"::") =>
            {
                edits.replace(at..at + 1, "");
            }
            _ => {}
        }
    }
}

/// Whether a device function is one of nvcc's own, such as `__syncthreads`, which no library has.
fn is_intrinsic(function: &Declaration, tokens: &Tokens) -> bool {
    // An assembler name cannot follow an attribute.
    let rest = || function.parameters.into_iter().flat_map(|at| at..function.tokens.end);
    function.name(tokens).starts_with(b"__")
        && function.has_attribute(tokens, &["device_builtin"])
        && !function.has_attribute(tokens, &["host"])
        && !function.has(tokens, &["static", "inline", "__inline__"])
        && !function.is_template
        && rest().all(|at| !matches!(tokens.get(at), b"__attribute__" | b"__asm__" | b"asm"))
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;

    use super::*;

    #[test]
    fn what_only_a_gpu_can_run_becomes_a_mark() {
        for (text, mark) in [
            ("__attribute__((global)) void f() { a; }", KERNEL_MARK),
            ("void f() { k<<<1, 1>>>(); }", KERNEL_MARK),
            ("__attribute__((device)) void f() { a; }", DEVICE_FUNCTION_MARK),
        ] {
            let result = of(text.as_bytes()).unwrap();
            let last = result.lines().next_back().unwrap().replace(" ", "");
            assert_eq!(last.as_bstr(), &format!("inlinevoidf(){{{mark}();}}"));
        }
    }
}
