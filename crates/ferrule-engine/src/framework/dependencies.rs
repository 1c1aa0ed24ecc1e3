//! The names by which callers ask for dependencies.

use crate::error::Error;
use crate::framework::torch::profile::FRAMEWORK;
use crate::request::dependency::Dependency;
use crate::request::library::Library;
use crate::request::spec::Spec;

impl Dependency {
    const ALL: [Self; 6] =
        [Self::Framework, Self::Cuda, Self::Hip, Self::Pybind11, Self::Nanobind, Self::Numpy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Framework => FRAMEWORK.name,
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Pybind11 => "pybind11",
            Self::Nanobind => "nanobind",
            Self::Numpy => "numpy",
        }
    }
}

impl Spec {
    /// Takes one dependency, or several with commas between them.
    pub fn add_dependencies(&mut self, list: &str) -> Result<(), Error> {
        // Do not split a dependency with options or a folder, since either may contain commas.
        let is_single = list.contains(['[', '@']);
        for text in list.split(|letter| letter == ',' && !is_single) {
            let is_named = |known: &Dependency| known.name().eq_ignore_ascii_case(text.trim());
            if let Some(dependency) = Dependency::ALL.into_iter().find(is_named) {
                self.deps.push(dependency);
                continue;
            }
            let library = Library::parse(text)?.ok_or_else(|| {
                let names: Vec<_> = Dependency::ALL
                    .map(Dependency::name)
                    .into_iter()
                    .chain(Library::known_names())
                    .collect();
                Error::Invalid(format!(
                    "unknown dependency `{text}`: choose from {}, or write `NAME @ FOLDER`",
                    names.join(", ")
                ))
            })?;
            self.deps.extend(library.needs());
            self.libraries.push(library);
        }
        Ok(())
    }
}
