//! The libraries whose headers are worth precompiling.

use ferrule_prelude::HeaderLibrary;

use crate::framework::torch::profile::FRAMEWORK;
use crate::request::dependency::Dependency;
use crate::request::spec::Spec;

const PYBIND11: HeaderLibrary = HeaderLibrary {
    name: "pybind11",
    heavy_headers: &["pybind11/pybind11.h"],
    alias: None,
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
    varying_headers: &[],
    rare_headers: &[],
    common_names: &[],
};

const NANOBIND: HeaderLibrary = HeaderLibrary {
    name: "nanobind",
    heavy_headers: &["nanobind/nanobind.h"],
    alias: None,
    wrappers: &["nanobind/ndarray.h"],
    header_prefixes: &["nanobind/"],
    bundled: &[],
    usual_macros: &[],
    // Its functions are small, and the large ones are in a source of its own.
    inlined_headers: &["nanobind"],
    varying_headers: &[],
    rare_headers: &[],
    common_names: &[],
};

pub(crate) const LIBRARIES: &[&HeaderLibrary] = &[&FRAMEWORK.headers, &PYBIND11, &NANOBIND];

/// The library among the dependencies. A source may also include one that is not among them.
pub(crate) fn library_among(spec: &Spec) -> Option<&'static HeaderLibrary> {
    let dependencies = [Dependency::Framework, Dependency::Pybind11, Dependency::Nanobind];
    LIBRARIES.iter().zip(dependencies).find(|(_, it)| spec.uses(*it)).map(|(it, _)| *it)
}
