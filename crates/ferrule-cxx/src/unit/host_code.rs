//! Rewrites preprocessed CUDA as plain C++ that holds its host code.
//!
//! Each kernel and each device variable becomes a placeholder. In the object, the placeholders are
//! then replaced by the stubs that nvcc makes from the [device code](super::device_code).

use std::collections::HashSet;

use bstr::ByteSlice;

use crate::unit::edits::Edits;
use crate::unit::launches::{self, Launch};
use crate::unit::outline::{Declaration, Kind};
use crate::unit::parser;
use crate::unit::tokens::Tokens;

/// A kernel's placeholder calls this function, and nothing else does.
pub const KERNEL_MARK: &str = "ferrule_kernel_placeholder";
/// A device function's body is a call of this. So an object needs it only if its host code uses a
/// device function.
pub const DEVICE_FUNCTION_MARK: &str = "ferrule_device_function";
/// The start of the section name of each device variable's placeholder.
pub const VARIABLE_SECTION: &str = "ferrule_placeholder.";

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
    "maxnreg",
    "nv_pure",
    "shared",
];

pub struct HostCode {
    pub text: Vec<u8>,
    /// Whether the text defines a kernel template. Only its object then tells which kernels exist.
    pub has_kernel_templates: bool,
}

/// The declarations that rewritten code needs before it.
pub fn preamble() -> String {
    format!(
        "extern \"C\" void {KERNEL_MARK}() noexcept;\n\
         extern \"C\" __attribute__((noreturn)) void {DEVICE_FUNCTION_MARK}() noexcept;\n"
    )
}

/// Rewrites the text. The error says what only nvcc can compile, or only nvcc can judge.
pub fn of(text: &[u8]) -> Result<HostCode, String> {
    let tokens = &Tokens::of(text).ok_or("a bracket or a quote has no partner")?;
    let declarations = parser::declarations(tokens);
    let mut rewriter = Rewriter {
        tokens,
        edits: Edits::new(tokens),
        kernels: HashSet::new(),
        other_functions: HashSet::new(),
        constexpr_functions: HashSet::new(),
        has_kernel_templates: false,
    };
    for outer in &declarations {
        let mut all = Vec::new();
        outer.visit(&mut |it, _| all.push(it));
        all.into_iter().try_for_each(|it| rewriter.rewrite(it))?;
    }
    rewriter.rewrite_launches(&declarations)?;
    rewriter.remove_cuda_words();
    let mut result = Vec::with_capacity(text.len());
    rewriter.edits.apply(0..text.len(), &mut result);
    Ok(HostCode { text: result, has_kernel_templates: rewriter.has_kernel_templates })
}

struct Rewriter<'t, 'a> {
    tokens: &'t Tokens<'a>,
    edits: Edits<'t, 'a>,
    kernels: HashSet<&'a [u8]>,
    other_functions: HashSet<&'a [u8]>,
    constexpr_functions: HashSet<&'a [u8]>,
    has_kernel_templates: bool,
}

impl Rewriter<'_, '_> {
    fn rewrite(&mut self, it: &Declaration) -> Result<(), String> {
        let (tokens, start) = (self.tokens, it.tokens.start);
        if it.kind == Kind::Unknown && tokens.is_users(start) {
            return Err(self.refusal(start, "a declaration that Ferrule cannot read"));
        }
        if it.has_attribute(tokens, &["managed"]) {
            return Err(self.refusal(start, "a `__managed__` variable"));
        }
        if it.is_kernel(tokens) {
            self.kernels.insert(it.name(tokens));
            if let Some(body) = it.function_body() {
                self.has_kernel_templates |= it.is_template;
                self.edits.insert(it.specifiers, "__attribute__((noipa)) ");
                self.edits.replace(body, format!("{{ {KERNEL_MARK}(); }}"));
            }
            return Ok(());
        }
        if it.kind == Kind::Function {
            self.other_functions.insert(it.name(tokens));
            if it.has(tokens, &["constexpr"]) {
                self.constexpr_functions.insert(it.name(tokens));
            } else if it.has_attribute(tokens, &["cudart_builtin"])
                && it.has(tokens, &["extern"])
                && self.constexpr_functions.contains(it.name(tokens))
            {
                // CUDA declares `std::abs` and the like again without `constexpr`, which gcc refuses.
                self.edits.replace(it.tokens.clone(), "");
            }
        }
        if it.kind == Kind::Function && it.has_attribute(tokens, &["device"]) {
            if it.function_body().is_some() && !it.has_attribute(tokens, &["host"]) {
                // An inline function is in the object only if host code uses it.
                self.edits.make_inline(it);
                if let Some(body) = it.removable_body(tokens) {
                    let braces = tokens.partner(body.end - 1)..body.end;
                    self.edits.replace(braces, format!("{{ {DEVICE_FUNCTION_MARK}(); }}"));
                }
            } else if is_intrinsic(it, tokens) {
                self.edits
                    .insert(it.tokens.end - 1, format!(" __asm__(\"{DEVICE_FUNCTION_MARK}\")"));
            }
        } else if it.is_device_variable(tokens) {
            self.rewrite_variable(it)?;
        } else if it.kind != Kind::Class && tokens.is_users(start) {
            let is_for_gpus =
                |&at: &usize| matches!(tokens.attribute(at), Some(b"device" | b"global"));
            if let Some(at) = it.tokens.clone().find(is_for_gpus) {
                return Err(
                    self.refusal(at, "device code inside host code, such as a `__device__` lambda")
                );
            }
        }
        Ok(())
    }

    fn rewrite_variable(&mut self, it: &Declaration) -> Result<(), String> {
        let (tokens, start) = (self.tokens, it.tokens.start);
        // The constants in a system header are tags, whose addresses host code never needs.
        if !tokens.is_users(start) && it.has(tokens, &["const", "constexpr", "extern"])
            || it.has_attribute(tokens, &["shared"])
        {
            return Ok(());
        }
        if it.is_template
            || it.is_specialisation
            || it.kind != Kind::Variable
            || it.has(tokens, &["extern", "inline"])
        {
            return Err(self.refusal(start, "a device variable that is `extern`, `inline`, a template, or declared with its class"));
        }
        self.edits.insert(
            it.specifiers,
            format!("__attribute__((section(\"{VARIABLE_SECTION}{start}\"))) "),
        );
        match tokens.outermost(it.tokens.clone()).any(|at| tokens.get(at) == b",")
            && it.names.len() > 1
        {
            true => Err(self.refusal(start, "several device variables in one declaration")),
            false => Ok(()),
        }
    }

    /// Also refuses the mistakes that nvcc reports and plain C++ would accept.
    fn rewrite_launches(&mut self, declarations: &[Declaration]) -> Result<(), String> {
        let (tokens, mut allowed) = (self.tokens, HashSet::new());
        for at in (0..tokens.len()).filter(|&at| launches::starts_at(tokens, at)) {
            let launch = Launch::read(tokens, at)
                .ok_or_else(|| self.refusal(at, "a launch that Ferrule cannot read"))?;
            let name = launch.name.map(|at| tokens.get(at)).filter(|_| tokens.is_users(at));
            if name.is_some_and(|it| {
                !self.kernels.contains(it) && self.is_users_function(it, declarations)
            }) {
                return Err(self.refusal(at, "a launch of a function that is no kernel"));
            }
            allowed.extend(launch.name);
            launch.rewrite(tokens, &mut self.edits);
        }
        for declaration in declarations {
            declaration.visit(&mut |it, _| allowed.extend(it.names.iter().map(|name| name.last)));
        }
        let is_called = |&at: &usize| {
            let name = tokens.get(at);
            self.kernels.contains(name)
                && !self.other_functions.contains(name)
                && !allowed.contains(&at)
                && !matches!(tokens.before(at), b"." | b"->" | b"::")
                && parser::name_at(tokens, at).is_some_and(|(_, end)| tokens.get(end) == b"(")
                && tokens.is_users(at)
        };
        match (0..tokens.len()).filter(|&at| tokens.is_identifier(at)).find(is_called) {
            Some(at) => Err(self.refusal(at, "a call of a kernel without `<<<...>>>`")),
            None => Ok(()),
        }
    }

    fn is_users_function(&self, name: &[u8], declarations: &[Declaration]) -> bool {
        let tokens = self.tokens;
        let named =
            declarations.iter().filter(|it| it.kind == Kind::Function && it.name(tokens) == name);
        named.into_iter().any(|it| tokens.is_users(it.tokens.start))
    }

    fn remove_cuda_words(&mut self) {
        let tokens = self.tokens;
        for at in (0..tokens.len()).filter(|&at| tokens.get(at).starts_with(b"__")) {
            match tokens.attribute(at) {
                Some(name) if CUDA_ATTRIBUTES.iter().any(|it| it.as_bytes() == name) => {
                    self.edits.replace(at..tokens.after(at + 1), "");
                }
                _ if matches!(tokens.get(at), b"__noinline__" | b"__inline_hint__")
                    && !matches!(tokens.before(at), b"(" | b"," | b"::") =>
                {
                    self.edits.replace(at..at + 1, "");
                }
                _ => {}
            }
        }
    }

    fn refusal(&self, at: usize, what: &str) -> String {
        let place = self.tokens.place(at);
        let file = place.file.rsplit_str("/").next().unwrap_or_default();
        format!("line {} of `{}` has {what}", place.line, file.as_bstr())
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
    use super::*;

    fn rewritten(text: &str) -> Result<String, String> {
        let words = ["global", "device", "managed"]
            .map(|it| (format!("__{it}__"), format!("__attribute__(({it}))")));
        let text =
            words.iter().fold(text.to_owned(), |text, (word, meaning)| text.replace(word, meaning));
        let result = of(format!("# 1 \"/a/k.cu\"\n{text}").as_bytes())?.text;
        Ok(result.to_str().unwrap().split_whitespace().skip(3).collect())
    }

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
            let wanted = format!(
                "voidf(){{if(x)((__cudaPushCallConfiguration(g>>1,N<1>))?(void)0:{}(a));}}",
                callee.replace(' ', "")
            );
            assert_eq!(
                rewritten(&format!("void f() {{ if (x) {callee}<<<g >> 1, N<1>>>>(a); }}")),
                Ok(wanted)
            );
        }
    }

    #[test]
    fn a_kernel_becomes_a_placeholder() {
        let wanted = format!("__attribute__((noipa))voidk(int*a){{{KERNEL_MARK}();}}");
        assert_eq!(rewritten("__global__ void k(int* a) { *a = threadIdx.x; }"), Ok(wanted));
    }

    #[test]
    fn what_only_nvcc_can_compile_or_judge_is_refused_at_its_line() {
        for (text, what) in [
            ("void f() { g([] __device__ () {}); }", "device code inside host code"),
            ("__device__ __managed__ int a;", "a `__managed__` variable"),
            ("__device__ int a, b;", "several device variables"),
            ("__global__ void k() {} void f() { k(); }", "a call of a kernel without"),
            ("void k() {} void f() { k<<<1, 1>>>(); }", "a launch of a function that is no kernel"),
            ("void f() { k<<<1, 1>>(); }", "a launch that Ferrule cannot read"),
        ] {
            let refusal = rewritten(&format!("\n{text}")).unwrap_err();
            assert!(refusal.starts_with(&format!("line 2 of `k.cu` has {what}")), "{refusal}");
        }
    }
}
