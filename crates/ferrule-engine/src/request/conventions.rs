//! The ways in which one front's builds differ from another's.

use std::ffi::OsString;

use ferrule_toolchain::{Features, Language};

/// A front that replaces another project's builder uses these to behave as that builder does.
#[derive(Debug)]
pub struct Conventions {
    /// The front's name. Bundles store it in their keys, so it must never change.
    pub name: &'static str,
    /// What follows the language in the name of an argument with source text, as in `cpp_source`.
    pub source_argument: &'static str,
    /// `.c` files are compiled as C++.
    pub compiles_c_as_cpp: bool,
    /// HIP sources get the flags for C++ as well as their own.
    pub gives_cflags_to_hip: bool,
    /// Gives the flags that replace the usual optimisation level and the usual choice of
    /// Microsoft's runtime.
    pub default_flags: Option<fn(Language, Features) -> Vec<OsString>>,
    /// A compiler in the front's own wheel, or Python's own compiler, may be used.
    pub has_own_compilers: bool,
    /// A source with generated bindings gets the binding library's `#include` added.
    pub adds_binding_headers: bool,
    /// Linking cuDNN or MIOpen counts as naming it as a dependency, since the front has no list of
    /// dependencies.
    pub infers_libraries: bool,
    /// Only `-std=` among nvcc's flags chooses the standard. Its other spellings are overridden.
    pub overrides_other_standards: bool,
    /// The framework's variable for GPU architectures applies even if one of the compiler's own
    /// variables adds others.
    pub arch_variable_wins: bool,
    /// A `-L` folder may hold the GPU driver's library.
    pub names_driver_folder: bool,
    /// Programs read the commands from this front's output, so nvcc's command is printed even when
    /// Ferrule runs nvcc's steps itself.
    pub prints_commands: bool,
    /// The commands are printed on a hit too.
    pub prints_commands_on_hit: bool,
    /// A library that clashes with its earlier version in the process is built under another name.
    pub renames_on_collision: bool,
    /// The request is one compile of another build system.
    pub is_launcher: bool,
    /// Gives the hint for a missing header of the named dependency.
    pub hint_for_missing: fn(&str) -> Option<String>,
}

impl Conventions {
    /// The conventions of Ferrule's own API.
    pub const PLAIN: Self = Self {
        name: "ferrule",
        source_argument: "_source",
        compiles_c_as_cpp: false,
        gives_cflags_to_hip: false,
        default_flags: None,
        has_own_compilers: false,
        adds_binding_headers: true,
        infers_libraries: false,
        overrides_other_standards: false,
        arch_variable_wins: false,
        names_driver_folder: false,
        prints_commands: false,
        prints_commands_on_hit: false,
        renames_on_collision: false,
        is_launcher: false,
        hint_for_missing: |dependency| {
            Some(format!("add \"{dependency}\" to the dependencies, or check the header's name"))
        },
    };
}

impl Default for &'static Conventions {
    fn default() -> Self {
        &Conventions::PLAIN
    }
}
