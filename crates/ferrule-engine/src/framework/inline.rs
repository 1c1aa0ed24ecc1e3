//! Sources that are given as text, and the bindings that are generated for them.

use bstr::ByteSlice;
use ferrule_cxx::{is_identifier, names};
use ferrule_sys::text;

use crate::error::Error;
use crate::request::dependency::Dependency;
use crate::request::spec::{InlineString, Source, Spec};

const CPP_FILE: &str = "main.cpp";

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
    /// Whether the text is a notebook's cell. It is one string, and its bindings go into its own source.
    pub is_cell: bool,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub doc: String,
}

impl Inline {
    pub fn add_to(mut self, spec: &mut Spec) -> Result<(), Error> {
        let given = [self.cpp.len(), self.c.len(), self.cuda.len()];
        let mut generated = [0; 3];
        if self.torch_headers {
            prepend(&mut self.cpp, &["torch/extension.h"]);
            if !self.cuda.is_empty() {
                prepend(&mut self.cuda, &["torch/types.h", "cuda.h", "cuda_runtime.h"]);
            }
        }
        if let Some(functions) = self.functions.take() {
            let is_in_cuda = self.is_cell && !self.cuda.is_empty();
            self.add_bindings(is_in_cuda, spec, &functions)?;
            // The bindings are a part for each function, and one to open and to close them.
            generated[if is_in_cuda { 2 } else { 0 }] = functions.len() + 2;
        }
        let files = [(CPP_FILE, self.cpp), ("main.c", self.c), ("cuda.cu", self.cuda)];
        for (index, language) in ["cpp", "c", "cuda"].into_iter().enumerate() {
            let (file, parts) = &files[index];
            let end = parts.len() - generated[index];
            let label = match self.is_cell {
                true => "cell".into(),
                false => format!("{language}{}", spec.conventions.source_argument),
            };
            spec.strings.extend(strings(file, &parts[..end], given[index], &label, !self.is_cell));
        }
        let files = files.into_iter().filter(|(_, parts)| !parts.is_empty());
        spec.sources = files
            .map(|(name, parts)| Source::Text { name: name.into(), text: join(&parts) })
            .collect();
        Ok(())
    }

    fn add_bindings(
        &mut self,
        is_in_cuda: bool,
        spec: &Spec,
        functions: &[Function],
    ) -> Result<(), Error> {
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
        let parts = if is_in_cuda { &mut self.cuda } else { &mut self.cpp };
        if spec.conventions.adds_binding_headers {
            prepend(parts, headers);
        }
        parts.push(format!("{opening} {{").into());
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
            let [label, doc] = [name, doc].map(|it| names::string_literal(it));
            parts.push(format!("m.def({label}, {open}{name}{close}, {doc});").into());
        }
        parts.push("}".into());
        Ok(())
    }
}

/// Whether this is the inline C++ source, and it binds a function under its own name.
pub(crate) fn binds_in_cpp(source: &Source, function: &str) -> bool {
    let binding = format!("m.def({},", names::string_literal(function));
    matches!(source, Source::Text { name, text } if name == CPP_FILE && text.contains_str(binding))
}

/// Where the last `count` of `parts` are, once those have been joined.
fn strings(
    file: &'static str,
    parts: &[Vec<u8>],
    count: usize,
    label: &str,
    is_in_program: bool,
) -> Vec<InlineString> {
    let mut next = 1;
    let ranges = Vec::from_iter(parts.iter().map(|part| {
        let first = next;
        // Compilers also end a line at a lone carriage return.
        let ended = [part, &b"\n"[..]].concat().replace("\r\n", "\n");
        next += ended.iter().filter(|it| b"\r\n".contains(it)).count();
        first..next
    }));
    let own = ranges.into_iter().skip(parts.len() - count).enumerate();
    own.map(|(index, lines)| {
        let label = if count == 1 { label.into() } else { format!("{label}[{index}]") };
        InlineString { file, lines, label, is_in_program }
    })
    .collect()
}

fn prepend(parts: &mut Vec<Vec<u8>>, headers: &[&str]) {
    parts.splice(..0, headers.iter().map(|header| format!("#include <{header}>").into()));
}

/// Joins the parts with newlines, and drops their byte order marks. Text read from a file may have
/// one, and it is valid only at the very start of a source.
fn join(parts: &[Vec<u8>]) -> Vec<u8> {
    parts.iter().map(|part| text::without_bom(part)).collect::<Vec<_>>().join(&b'\n')
}
