//! The libraries whose headers are worth precompiling.

use crate::framework::header_library::HeaderLibrary;
use crate::framework::torch::profile::FRAMEWORK;
use crate::request::dependency::Dependency;
use crate::request::spec::Spec;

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
}
