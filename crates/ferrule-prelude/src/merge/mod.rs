//! Completes an object with the parts of the support object that it needs, and checks the result.
//!
//! That is one ordinary object, which links without Ferrule. `ld -r --gc-sections` could do most of
//! this, but takes two seconds to read a support object, and cannot share private variables.

mod eh_frame;
mod input;
mod output;
mod selection;
mod variables;

use std::io;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_sys::streaming_io;
use object::{Object, ObjectSection, ObjectSymbol, SectionIndex};

use crate::cut::host_headers::{DEVICE_FUNCTION_MARK, KERNEL_MARK};
use crate::cut::inline_bodies::DISABLED_MARK;
use crate::merge::input::{Input, OWN, SUPPORT};
use crate::merge::selection::Selection;
use crate::skip::Skip;

/// The starts of the names of the sections that matter only through the symbols in them.
const KNOWN_SECTIONS: &[&str] =
    &[".text", ".rodata", ".data", ".bss", ".tdata", ".tbss", ".gcc_except_table"];

/// Where a source's object gets the bodies that it lacks.
#[derive(Clone, Copy)]
pub(crate) struct Supply<'a> {
    pub object: &'a Path,
    /// The namespaces whose bodies it leaves out.
    pub omitted: &'a [&'a str],
    /// Whether the source lacks those too.
    pub are_lacking: bool,
    pub has_disabled_bodies: bool,
}

/// Completes a source's `object` in place, or only checks it if it needs no `supply`. The inner error says why that is
/// not possible.
pub(crate) fn complete(object: &Path, supply: Option<Supply>) -> io::Result<Result<(), Skip>> {
    let own = streaming_io::read(object)?;
    let own = Input::parse(&own)?;
    let Some(Supply { object: support, omitted, are_lacking, has_disabled_bodies }) = supply else {
        let mut undefined = own.file.symbols().filter(|it| it.is_undefined());
        return Ok(undefined
            .find_map(|it| lack_behind(it.name_bytes().ok()?, &[]))
            .map_or(Ok(()), Err));
    };
    let support = streaming_io::read(support)?;
    let inputs = [own, Input::parse(&support)?];
    let selection = Selection::of(&inputs)?;
    let lack = [OWN, SUPPORT].into_iter().find_map(|input| {
        let omitted = if input == SUPPORT || are_lacking { omitted } else { &[] };
        selection.undefined_in[input].iter().find_map(|it| lack_behind(it, omitted))
    });
    // The compiler has learnt from a disabled body that it never returns, which is false of the source's own.
    let is_misled = has_disabled_bodies
        && selection.undefined_in_support_alone()?.iter().any(|it| it.contains_str(DISABLED_MARK));
    let lack =
        lack.or(is_misled.then_some(Skip::DisabledBody)).or_else(|| missing_thunk(&selection));
    match lack.map_or_else(|| unfit_part(&inputs[SUPPORT], &selection), |it| Ok(Some(it)))? {
        Some(refusal) => Ok(Err(refusal)),
        None => fs_err::write(object, output::write(&inputs, &selection)?).map(Ok),
    }
}

/// What an undefined symbol shows to be wrong, if no library can be expected to have it.
fn lack_behind(symbol: &[u8], omitted: &[&str]) -> Option<Skip> {
    if symbol == DEVICE_FUNCTION_MARK.as_bytes() {
        return Some(Skip::DeviceFunctionOnHost);
    }
    if symbol == KERNEL_MARK.as_bytes() {
        return Some(Skip::KernelWithoutDeviceCode);
    }
    if symbol.contains_str(DISABLED_MARK) {
        return Some(Skip::DisabledBody);
    }
    let namespace = omitted.iter().find(|it| symbol.contains_str(mangled(it)))?;
    Some(Skip::OmittedNamespace(namespace.to_string()))
}

/// clang emits a virtual function's thunk only beside both its body and a vtable, which may be in different inputs.
fn missing_thunk(selection: &Selection) -> Option<Skip> {
    let is_missing = |symbol: &&[u8]| {
        let function = symbol.find_byte(b'N').map(|at| [b"_Z", &symbol[at..]].concat());
        [b"_ZTh", b"_ZTv", b"_ZTc"].iter().any(|it| symbol.starts_with(*it))
            && function.is_some_and(|it| selection.defines(&it))
    };
    selection.undefined().find(is_missing).map(|it| Skip::Thunk(it.as_bstr().to_string()))
}

/// A part of the support object that would not behave as in a plain compile, if there is one.
fn unfit_part(support: &Input, selection: &Selection) -> io::Result<Option<Skip>> {
    let kept = &selection.kept[SUPPORT];
    for section in kept {
        let name =
            support.section(SectionIndex(*section))?.name_bytes().map_err(io::Error::other)?;
        if !KNOWN_SECTIONS.iter().any(|it| name.starts_with_str(it)) {
            return Ok(Some(Skip::UnknownSection(name.as_bstr().to_string())));
        }
    }
    for variable in variables::initialised_at_start(support) {
        let name = variable.name_bytes().map_err(io::Error::other)?;
        // A guard stands for a template's variable, whose initialiser runs even if nothing reads it.
        let matters = name.starts_with(b"_ZGV") && !name.starts_with(b"_ZGVZ")
            || variable.section_index().is_some_and(|it| kept.contains(&it.0));
        if matters && selection.resolve((SUPPORT, variable.index()))?.0 == SUPPORT {
            return Ok(Some(Skip::Uninitialised(name.as_bstr().to_string())));
        }
    }
    Ok(None)
}

/// A namespace such as `a::bc` as a symbol spells it: `1a2bc`.
fn mangled(namespace: &str) -> String {
    namespace.split("::").map(|it| format!("{}{it}", it.len())).collect()
}
