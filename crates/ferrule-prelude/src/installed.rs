//! Tells the headers that only a package manager changes from the user's own.

use std::path::Path;

use bstr::ByteSlice;

/// What the paths of a compiler's own headers have, wherever it is installed. nvcc's host compiler may be anywhere.
const COMPILERS_FOLDERS: &[&str] =
    &["/include/c++/", "/lib/gcc/", "/lib/clang/", "/sysroot/usr/include/"];

/// Whether the `file` is in one of the `folders`, or comes with a compiler.
pub(crate) fn is_installed(file: &Path, folders: &[impl AsRef<Path>]) -> bool {
    let bytes = file.as_os_str().as_encoded_bytes();
    folders.iter().any(|it| file.starts_with(it))
        || COMPILERS_FOLDERS.iter().any(|it| bytes.contains_str(it))
}
