//! Extensions that a package's `setup.py` asks for.

use crate::framework::torch::PACKAGE_CONVENTIONS;
use crate::request::conventions::Conventions;
use crate::request::spec::{PackageCall, Product, Spec};

const CONVENTIONS: Conventions = Conventions { name: "setuptools", ..Conventions::PLAIN };

pub fn add_package(call: PackageCall, spec: &mut Spec) {
    spec.conventions = if call.names_its_libraries { &PACKAGE_CONVENTIONS } else { &CONVENTIONS };
    (spec.product, spec.package) = (Product::Library, Some(call));
}
