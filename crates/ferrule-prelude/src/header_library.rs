//! What Ferrule must know of a library to precompile its headers.

use std::path::Path;

use crate::cut::library::in_place::common::Group;

pub struct HeaderLibrary {
    pub name: &'static str,
    /// The headers that take seconds to parse, heaviest first. Extensions usually include the first.
    pub heavy_headers: &'static [&'static str],
    /// Another header, and the flag that makes it the same as the first of those.
    pub alias: Option<(&'static str, &'static str)>,
    /// Other headers that include the first of those before they declare anything.
    pub wrappers: &'static [&'static str],
    /// The starts of the names of its headers, which may be included in any order.
    pub header_prefixes: &'static [&'static str],
    /// The folders of other libraries' headers that it ships beside its own.
    pub bundled: &'static [&'static str],
    /// The macros that builds usually define, and that its headers are known to depend on.
    pub usual_macros: &'static [&'static str],
    /// The headers and folders whose inline functions matter inside a loop or in every call, so that
    /// an optimised build must be able to inline them.
    pub inlined_headers: &'static [&'static str],
    /// The headers and folders that nvcc reads otherwise than a C++ compiler does, with no change to what
    /// their host code computes. Any other must be the same for a source as for its support object.
    pub varying_headers: &'static [&'static str],
    /// The starts of the names of the headers whose inline functions a source within the common names never calls.
    pub rare_headers: &'static [&'static str],
    /// The names and macros that most sources use. They decide only what is made ahead of a source.
    pub common_names: &'static [Group],
}

impl HeaderLibrary {
    pub const fn main_header(&self) -> &'static str {
        self.heavy_headers[0]
    }

    /// The one among `libraries` that has this heavy header.
    pub fn of(libraries: &[&'static Self], header: &str) -> Option<&'static Self> {
        libraries.iter().copied().find(|it| it.heavy_headers.contains(&header))
    }

    /// `header` is a name as in an `#include`.
    pub fn is_rare(&self, header: &Path) -> bool {
        let name = header.as_os_str().as_encoded_bytes();
        self.rare_headers.iter().any(|it| name.starts_with(it.as_bytes()))
    }

    pub fn has(&self, header: &Path) -> bool {
        self.header_prefixes.iter().any(|prefix| header.starts_with(prefix))
    }
}
