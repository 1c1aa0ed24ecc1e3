//! Sources that are given as text, and the bindings that are generated for them.

use ferrule_cxx::{is_identifier, names};
use ferrule_sys::text;

use crate::error::Error;
use crate::request::dependency::Dependency;
use crate::request::spec::{Bindings, Source, Spec};

#[derive(Clone, Debug, Default)]
pub struct Inline {
    pub cpp: Vec<Vec<u8>>,
    pub c: Vec<Vec<u8>>,
    pub cuda: Vec<Vec<u8>>,
    /// The functions to generate bindings for. With `None`, the sources define the module
    /// themselves.
    pub functions: Option<Vec<Function>>,
    /// Start the sources with the headers that torch's `load_inline` adds.
    pub torch_headers: bool,
    /// Turn torch's C++ errors and warnings into Python's.
    pub torch_error_handling: bool,
    pub gil_not_used: bool,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub doc: String,
}

impl Inline {
    pub fn add_to(mut self, spec: &mut Spec) -> Result<(), Error> {
        if self.torch_headers {
            prepend(&mut self.cpp, &["torch/extension.h"]);
            if !self.cuda.is_empty() {
                prepend(&mut self.cuda, &["torch/types.h", "cuda.h", "cuda_runtime.h"]);
            }
        }
        if let Some(functions) = self.functions.take() {
            let bindings = self.add_bindings(spec, &functions)?;
            // Record the bindings, which allows splitting them off, only if torch's header comes
            // first. Otherwise the source may set things up that its bindings depend on.
            let has_header = self.torch_headers || spec.conventions.adds_binding_headers;
            spec.bindings =
                Some(bindings).filter(|_| spec.uses(Dependency::Framework) && has_header);
        }
        let files = [("main.cpp", self.cpp), ("main.c", self.c), ("cuda.cu", self.cuda)];
        let files = files.into_iter().filter(|(_, parts)| !parts.is_empty());
        spec.sources = files
            .map(|(name, parts)| Source::Text { name: name.into(), text: join(&parts) })
            .collect();
        Ok(())
    }

    fn add_bindings(&mut self, spec: &Spec, functions: &[Function]) -> Result<Bindings, Error> {
        if !is_identifier(&spec.name) {
            return Err(Error::Invalid(format!(
                "{:?} cannot name a module with generated bindings: use a C identifier",
                spec.name
            )));
        }
        let with_torch = spec.uses(Dependency::Framework);
        let (headers, opening): (&[&str], _) = if with_torch {
            let gil = if self.gil_not_used { ", pybind11::mod_gil_not_used()" } else { "" };
            (&["torch/extension.h"], format!("PYBIND11_MODULE(TORCH_EXTENSION_NAME, m{gil})"))
        } else if spec.uses(Dependency::Pybind11) {
            (
                &["pybind11/pybind11.h", "pybind11/stl.h"],
                format!("PYBIND11_MODULE({}, m)", spec.name),
            )
        } else if spec.uses(Dependency::Nanobind) {
            (&["nanobind/nanobind.h"], format!("NB_MODULE({}, m)", spec.name))
        } else {
            return Err(Error::Invalid(
                "`functions` needs a binding library: add pybind11, nanobind or torch to `deps`"
                    .into(),
            ));
        };
        if spec.conventions.adds_binding_headers {
            prepend(&mut self.cpp, headers);
        }
        let mut bindings =
            Bindings { length: join(&self.cpp).len(), opening, functions: Vec::new() };
        self.cpp.push(format!("{} {{", bindings.opening).into());
        for Function { name, doc } in functions {
            if !names::is_function_name(name) {
                return Err(Error::Invalid(format!(
                    "{name:?} in `functions` is not the name of a C++ function"
                )));
            }
            if doc.contains('\0') {
                return Err(Error::Invalid(format!(
                    "the docstring of `{name}` has a NUL character in it"
                )));
            }
            let is_wrapped = with_torch && self.torch_error_handling;
            let (open, close) =
                if is_wrapped { ("torch::wrap_pybind_function(", ")") } else { ("", "") };
            let [before, after] = [
                format!("m.def({}, {open}", names::string_literal(name)),
                format!("{close}, {});", names::string_literal(doc)),
            ];
            self.cpp.push(format!("{before}{name}{after}").into());
            bindings.functions.push((name.clone(), [before, after]));
        }
        self.cpp.push("}".into());
        Ok(bindings)
    }
}

fn prepend(parts: &mut Vec<Vec<u8>>, headers: &[&str]) {
    parts.splice(..0, headers.iter().map(|header| format!("#include <{header}>").into()));
}

/// Joins the parts with newlines, and drops their byte order marks. Text read from a file may have
/// one, and it is valid only at the very start of a source.
fn join(parts: &[Vec<u8>]) -> Vec<u8> {
    parts.iter().map(|part| text::without_bom(part)).collect::<Vec<_>>().join(&b'\n')
}
