//! Completes an object with the parts of other objects that it needs.
//!
//! The result is one ordinary object, which links without Ferrule. `ld -r --gc-sections` could do
//! most of this, but takes two seconds to read a support object, and cannot replace placeholders.

mod eh_frame;
mod input;
mod output;
pub(crate) mod placeholders;
mod selection;

use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cxx::unit::host_code::{DEVICE_FUNCTION_MARK, KERNEL_MARK};
use ferrule_sys::streaming_io;

use crate::merge::input::{Input, Role};
use crate::merge::selection::Selection;

/// The object that has the bodies which a prelude's header lacks.
pub struct Support {
    pub object: PathBuf,
    /// The namespaces whose bodies it leaves out.
    pub omitted: &'static [&'static str],
}

impl Support {
    /// Completes a C++ source's `object` in place. The inner error says why that is not possible.
    pub fn add_to(&self, object: &Path) -> io::Result<Result<(), String>> {
        merge(object, self, None, object)
    }
}

/// Writes `object` to `product`, with the function bodies that it needs from `support`. `stubs` is
/// nvcc's object for the device code, if `object` has placeholders for that.
///
/// The inner error says why the objects do not fit together.
pub(crate) fn merge(
    object: &Path,
    support: &Support,
    stubs: Option<&Path>,
    product: &Path,
) -> io::Result<Result<(), String>> {
    // This is the order in which their static initialisers run.
    let files =
        [(Role::Support, Some(&*support.object)), (Role::Stubs, stubs), (Role::Own, Some(object))];
    let files = files.into_iter().filter_map(|(role, path)| Some((role, path?)));
    let files = files.map(|(role, path)| Ok((role, streaming_io::read(path)?)));
    let files = files.collect::<io::Result<Vec<_>>>()?;
    let inputs = files.iter().map(|(role, bytes)| Input::parse(*role, bytes));
    let inputs = inputs.collect::<io::Result<Vec<_>>>()?;

    let selection = match Selection::of(&inputs)? {
        Ok(selection) => selection,
        Err(name) => return Ok(Err(format!("the device code lacks `{name}`"))),
    };
    for name in selection.undefined() {
        if let Some(namespace) = support.omitted.iter().find(|it| name.contains_str(mangled(it))) {
            return Ok(Err(format!(
                "the code uses `{namespace}`, and the prelude was made without it"
            )));
        }
        if name == DEVICE_FUNCTION_MARK.as_bytes() {
            return Ok(Err("the host code uses a `__device__` function".into()));
        }
        if name == KERNEL_MARK.as_bytes() {
            return Ok(Err("the host code launches a kernel of the framework's headers".into()));
        }
        if ["threadIdx", "blockIdx", "blockDim", "gridDim"].iter().any(|it| name == it.as_bytes()) {
            return Ok(Err(format!("the host code uses `{}`", name.as_bstr())));
        }
    }
    fs_err::write(product, output::write(&inputs, &selection)?).map(Ok)
}

/// A namespace such as `a::bc` as a symbol spells it: `1a2bc`.
fn mangled(namespace: &str) -> String {
    namespace.split("::").map(|it| format!("{}{it}", it.len())).collect()
}
