//! The packages and toolkits that a build can be asked to use.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependency {
    /// The tensor library that `framework/` describes.
    Framework,
    Cuda,
    Hip,
    Pybind11,
    Nanobind,
    Numpy,
}
