//! The libraries whose headers are worth precompiling, as data.

use std::path::Path;

use crate::framework::torch::lean_headers::Tier;
use crate::framework::torch::profile::FRAMEWORK;
use crate::request::dependency::Dependency;
use crate::request::spec::Spec;

pub(crate) struct HeaderLibrary {
    pub name: &'static str,
    /// The headers that take seconds to parse, heaviest first. Extensions usually include the first.
    pub heavy_headers: &'static [&'static str],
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
    /// The namespaces that a source of this tier is not expected to use.
    pub unused_namespaces: fn(Tier) -> &'static [&'static str],
}

const PYBIND11: HeaderLibrary = HeaderLibrary {
    name: "pybind11",
    heavy_headers: &["pybind11/pybind11.h"],
    wrappers: &[
        "pybind11/chrono.h",
        "pybind11/complex.h",
        "pybind11/functional.h",
        "pybind11/numpy.h",
        "pybind11/operators.h",
        "pybind11/stl.h",
    ],
    header_prefixes: &["pybind11/"],
    bundled: &[],
    usual_macros: &[],
    inlined_headers: &[],
    unused_namespaces: |_| &[],
};

const NANOBIND: HeaderLibrary = HeaderLibrary {
    name: "nanobind",
    heavy_headers: &["nanobind/nanobind.h"],
    wrappers: &["nanobind/ndarray.h"],
    header_prefixes: &["nanobind/"],
    bundled: &[],
    usual_macros: &[],
    // Its functions are small, and the large ones are in a source of its own.
    inlined_headers: &["nanobind"],
    unused_namespaces: |_| &[],
};

impl HeaderLibrary {
    pub const ALL: [&Self; 3] = [&FRAMEWORK.headers, &PYBIND11, &NANOBIND];

    /// The library among the dependencies. A source may also include one that is not among them.
    pub fn asked_for(spec: &Spec) -> Option<&'static Self> {
        let dependencies = [Dependency::Framework, Dependency::Pybind11, Dependency::Nanobind];
        Self::ALL.into_iter().zip(dependencies).find(|(_, it)| spec.uses(*it)).map(|(it, _)| it)
    }

    /// The library that has this heavy header.
    pub fn of(header: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|it| it.heavy_headers.contains(&header))
    }

    pub const fn main_header(&self) -> &'static str {
        self.heavy_headers[0]
    }

    pub fn has(&self, header: &Path) -> bool {
        self.header_prefixes.iter().any(|prefix| header.starts_with(prefix))
    }
}
