//! Rewrites a library's preprocessed CUDA headers as the plain C++ that their host code is.
//!
//! The user's source never comes here, since nvcc's own front end rewrites that.

use std::collections::HashSet;
use std::ops::Range;

use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;

use crate::cut::launches::{self, Launch};

/// Stands for a launch that has no device code. Nothing defines it.
pub const KERNEL_MARK: &str = "ferrule_missing_kernel";
/// A device function's body is a call of this. So an object needs it only if its host code uses a
/// device function.
pub const DEVICE_FUNCTION_MARK: &str = "ferrule_device_function";

/// nvcc's questions about a type, whose answers come with each source's host code.
pub(crate) const LAMBDA_TRAITS: [&str; 3] = [
    "__nv_is_extended_device_lambda_closure_type",
    "__nv_is_extended_host_device_lambda_closure_type",
    "__nv_is_extended_device_lambda_with_preserved_return_type",
];
/// The template that stands for those questions. It says no until a source specialises it.
pub(crate) const TRAIT: &str = "ferrule_lambda_trait";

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

/// The stubs that each source gets from nvcc for the library's kernels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stubs {
    /// A template's stub is private to its source, as by default from nvcc 13.
    Private,
    /// All sources share a template's stub.
    Shared,
}

/// A kernel that gets a stub is only declared. `None` if a bracket has no partner or a launch is
/// malformed.
pub fn of(text: &[u8], stubs: Stubs) -> Option<Vec<u8>> {
    let tokens = &Tokens::of(text)?;
    let (mut edits, mut constexpr_functions) = (Edits::new(tokens), HashSet::new());
    for outer in &parser::declarations(tokens) {
        if let Some(weak) = weakness_of_nvtx_table(outer, tokens) {
            edits.replace(weak, "inline");
        }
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
            if !it.is_kernel(tokens) {
                return remove_device_code(it, tokens, &mut edits);
            }
            if stubs == Stubs::Private && it.is_template && !it.has(tokens, &["static"]) {
                edits.insert(it.specifiers, "static ");
            }
            it.function_body().into_iter().for_each(|body| edits.replace(body, ";"));
        });
    }
    for at in (0..tokens.len()).filter(|&at| launches::starts_at(tokens, at)) {
        Launch::read(tokens, at)?.rewrite(tokens, &mut edits);
    }
    remove_cuda_words(tokens, &mut edits);
    let mut result = Vec::from(format!(
        "extern \"C\" __attribute__((noreturn)) void {KERNEL_MARK}() noexcept, {DEVICE_FUNCTION_MARK}() noexcept;
        template <int, class, class = void> struct {TRAIT} {{ static constexpr bool value = false; }};
        template <class, bool> struct {TRAIT}_if {{}};
        template <class T> struct {TRAIT}_if<T, true> {{ using type = void; }};\n"
    ));
    edits.apply(0..text.len(), &mut result);
    Some(result)
}

/// The `weak` attribute of NVTX's table of functions, which CUB includes. It lets each source define the table, and so
/// makes gcc compile a hundred functions. `inline` does that only for a source that uses the table.
fn weakness_of_nvtx_table(it: &Declaration, tokens: &Tokens) -> Option<Range<usize>> {
    (it.kind == Kind::Variable && it.name(tokens).starts_with(b"nvtxGlobals_v")).then_some(())?;
    let at = it.tokens.clone().find(|at| tokens.attribute(*at) == Some(b"weak"))?;
    Some(at..tokens.after(at + 1))
}

fn remove_device_code(it: &Declaration, tokens: &Tokens, edits: &mut Edits) {
    let has_device = it.has_attribute(tokens, &["device"]);
    if it.function_body().is_none() {
        if has_device && is_intrinsic(it, tokens) {
            edits.insert(it.tokens.end - 1, format!(" __asm__(\"{DEVICE_FUNCTION_MARK}\")"));
        }
        return;
    }
    if !has_device || it.has_attribute(tokens, &["host"]) {
        return;
    }
    // An inline function is in the object only if host code uses it.
    edits.make_inline(it);
    if let Some(body) = it.removable_body(tokens) {
        edits.replace(
            tokens.partner(body.end - 1)..body.end,
            format!("{{ {DEVICE_FUNCTION_MARK}(); }}"),
        );
    }
}

fn remove_cuda_words(tokens: &Tokens, edits: &mut Edits) {
    for at in (0..tokens.len()).filter(|&at| tokens.get(at).starts_with(b"__")) {
        if let Some(index) = LAMBDA_TRAITS.iter().position(|it| it.as_bytes() == tokens.get(at)) {
            edits.replace(at..at + 2, format!(" ::{TRAIT}<{index}, "));
            edits.replace(tokens.partner(at + 1)..tokens.after(at + 1), " >::value");
        }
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
    fn a_launch_pushes_its_configuration_and_calls_the_kernel() {
        for callee in [
            "k",
            "::a::k<B<int>, (1 > 2)>",
            "(*p)",
            "table[i]",
            "it->pick(1)",
            "S<int>::template k<1>",
        ] {
            let text = format!("void f() {{ if (x) {callee}<<<g >> 1, N<1>>>>(a); }}");
            let wanted = format!(
                "if (x) ((__cudaPushCallConfiguration(g >> 1, N<1>)) ? (void)0 : {callee}(a)); }}"
            );
            let result = of(text.as_bytes(), Stubs::Private).unwrap().replace(" ", "");
            assert!(result.ends_with_str(wanted.replace(' ', "")), "{}", result.as_bstr());
        }
    }

    #[test]
    fn what_only_a_gpu_can_run_becomes_a_mark() {
        let result = of(b"__attribute__((device)) void f() { a; }", Stubs::Private).unwrap();
        let last = result.lines().next_back().unwrap().replace(" ", "");
        assert_eq!(last.as_bstr(), &format!("inlinevoidf(){{{DEVICE_FUNCTION_MARK}();}}"));
    }
}
