//! Disables the bodies of a library's templates for complex numbers, for a source that does not name those.
//!
//! They call Thrust, and so reach as much text as all else that a kernel needs. A template's body has no effect until
//! it is instantiated. A disabled one then fails the compile, and so is never mistaken for the real one.

use bstr::ByteSlice;
use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::outline::Declaration;
use ferrule_cxx::unit::tokens::Tokens;

use crate::cut::inline_bodies::DISABLED_MARK;

pub fn is_named_in(source: &[u8]) -> bool {
    ["complex", "Complex"].iter().any(|it| source.contains_str(it))
}

/// Whether it is a function template of a complex number, which Thrust computes.
pub(super) fn can_be_disabled(it: &Declaration, tokens: &Tokens) -> bool {
    let start = it.tokens.start;
    it.is_template
        && it.parameter_tokens(tokens).any(|at| tokens.get(at) == b"complex")
        && matches!(
            [0, 2, 4].map(|it| tokens.get(start + it)),
            [b"template", b"class" | b"typename", b">" | b","]
        )
        && tokens.is_identifier(start + 3)
        && it.removable_body(tokens).is_some_and(|mut it| it.any(|at| tokens.get(at) == b"thrust"))
}

pub(super) fn disable(it: &Declaration, tokens: &Tokens, edits: &mut Edits) {
    let parameter = tokens.get(it.tokens.start + 3).as_bstr();
    let body = format!("{{ static_assert(sizeof({parameter}*) == 0, \"{DISABLED_MARK}\"); }}");
    edits.replace(it.function_body().unwrap_or_default(), body);
}
