//! Works out how to build a notebook's cell from its text.

use std::collections::HashSet;

use bstr::ByteSlice;
use ferrule_cxx::definitions::public_functions;
use ferrule_cxx::lexer;

use crate::error::Error;

pub struct Cell {
    /// The module's name. It stays the same while the cell is edited.
    pub name: String,
    pub is_cuda: bool,
    /// The binding library that the text seems to be for.
    pub library: &'static str,
    /// `None` if the cell defines a module itself.
    pub functions: Option<Vec<String>>,
}

impl Cell {
    pub fn read(text: &[u8]) -> Result<Self, Error> {
        let tokens = Vec::from_iter(lexer::tokens(text));
        let has = |word: &str| tokens.iter().any(|it| it.is(word));
        let uses = |name: &str| {
            let is_header = |it: &lexer::Token| {
                it.in_directive
                    && it.text.get(1..).is_some_and(|it| it.starts_with_str(format!("{name}/")))
            };
            tokens.iter().any(is_header)
                || tokens.windows(3).any(|it| it[0].is(name) && it[1].is(":") && it[2].is(":"))
        };
        let library = match () {
            () if ["torch", "at", "ATen", "c10"].into_iter().any(uses) => "torch",
            () if uses("nanobind") => "nanobind",
            () => "pybind11",
        };
        let is_cuda = has("__global__") || has("__device__");
        let module =
            tokens.windows(3).find(|it| it[0].is("PYBIND11_MODULE") || it[0].is("NB_MODULE"));
        if let Some(name) = module.map(|it| it[2].spelling().to_str_lossy().into_owned()) {
            let name = if name == "TORCH_EXTENSION_NAME" { "cell".into() } else { name };
            return Ok(Self { name, is_cuda, library, functions: None });
        }
        let (functions, mut seen) = (public_functions(text), HashSet::new());
        if let Some(name) = functions.iter().find(|it| !seen.insert(*it)) {
            return Err(Error::Invalid(format!(
                "`{name}` is defined more than once: rename one, or define the module in the cell"
            )));
        }
        let first = functions.iter().find(|it| it.is_ascii());
        let name = first.map_or("cell".into(), |it| format!("cell_{it}"));
        Ok(Self { name, is_cuda, library, functions: Some(functions) })
    }
}
