//! What the cut does to a header because of the file that it is.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;
use foldhash::HashMap;

use crate::cut::library::host_bodies;
use crate::cut::library::in_place::origins::Headers;
use crate::skip::Skip;

/// What decides which of the library's templates keep their bodies for nvcc's front ends.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// Whether one could make the source's device code come into being.
    pub has_callbacks: bool,
    pub names_complex: bool,
}

/// For a front end. Bodies stay in the files that may launch kernels. If another does that, the guards in
/// `generated` find out.
pub(super) fn without_host_bodies(
    text: &[u8],
    headers: &impl Headers,
    needs: Needs,
) -> Result<Vec<u8>, Skip> {
    let may_lose = remembering(|file| match headers.is_librarys(file) {
        true => file.extension().is_none_or(|it| it != "cuh"),
        false => is_standard(file.as_os_str().as_encoded_bytes()),
    });
    let may_go =
        |file: &Path, is_generic: bool| !(is_generic && needs.has_callbacks) && may_lose(file);
    host_bodies::remove(text, may_go, !needs.names_complex).ok_or(Skip::Digraph)
}

/// Asks the `test` only once about each file.
pub(super) fn remembering(test: impl Fn(&Path) -> bool) -> impl Fn(&Path) -> bool {
    let known = RefCell::new(HashMap::default());
    move |file| {
        let found = known.borrow().get(file.as_os_str()).copied();
        found.unwrap_or_else(|| {
            *known.borrow_mut().entry(OsString::from(file)).or_insert(test(file))
        })
    }
}

pub(super) fn is_standard(file: &[u8]) -> bool {
    file.contains_str("/include/c++/")
}
