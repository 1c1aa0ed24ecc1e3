//! Removes the bodies of a library's host functions.
//!
//! Device code cannot call a host function, and a caller's meaning does not depend on the body
//! unless it is `constexpr` or gives the return type. gcc compiles the bodies from its own copy.
//!
//! A template's body can call the user's code, and so instantiate a kernel or break a rule of CUDA.
//! So only the library's own templates lose theirs, and only for a source without `callbacks`.

use std::path::Path;

use ferrule_cxx::names::path;
use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::outline::Declaration;
use ferrule_cxx::unit::parser;
use ferrule_cxx::unit::tokens::Tokens;
use foldhash::HashSet;

use crate::cut::complex;

/// `may_go` gets a body's file, and whether it is a template's. With `disables_complex`, the templates for complex
/// numbers lose theirs too, although they are also for the device. `None` if a bracket has no partner.
pub(super) fn remove(
    text: &[u8],
    may_go: impl Fn(&Path, bool) -> bool,
    disables_complex: bool,
) -> Option<Vec<u8>> {
    let tokens = &Tokens::of(text)?;
    let (mut edits, mut result) = (Edits::new(tokens), Vec::with_capacity(text.len()));
    let declarations = parser::declarations(tokens);
    let kernels = kernel_names(&declarations, tokens);
    for outer in &declarations {
        outer.visit(&mut |it, is_generic| {
            let Some(body) = it.removable_body(tokens) else { return };
            let file = || path(tokens.file(body.start));
            if disables_complex && complex::can_be_disabled(it, tokens) && may_go(&file(), true) {
                return complex::disable(it, tokens, &mut edits);
            }
            let parameters = || it.parameter_tokens(tokens);
            let is_generic = is_generic || parameters().any(|at| tokens.get(at) == b"auto");
            // nvcc accepts a host constructor for a device variable only if it sees an empty body.
            let is_empty = body.clone().all(|at| matches!(tokens.get(at), b"{" | b";" | b"}"));
            if is_empty
                || body.clone().any(|at| kernels.contains(tokens.get(at)))
                || !it.is_host_function(tokens)
                || !may_go(&file(), is_generic)
            {
                return;
            }
            if !it.is_qualified() || it.is_specialisation {
                edits.replace(body, ";");
            } else if is_only_a_definition(it, tokens) {
                edits.replace(it.tokens.clone(), "");
            }
        });
    }
    edits.apply(0..text.len(), &mut result);
    Some(result)
}

/// Code that has one of these names may instantiate a kernel, which nvcc then registers.
pub(super) fn kernel_names<'a>(
    declarations: &[Declaration],
    tokens: &Tokens<'a>,
) -> HashSet<&'a [u8]> {
    declarations.iter().filter(|it| it.is_kernel(tokens)).map(|it| it.name(tokens)).collect()
}

/// Whether a member's definition adds nothing to its declaration, such as a default argument.
fn is_only_a_definition(function: &Declaration, tokens: &Tokens) -> bool {
    let mut parameters = function.parameter_tokens(tokens);
    parameters.all(|at| tokens.get(at) != b"=")
}
