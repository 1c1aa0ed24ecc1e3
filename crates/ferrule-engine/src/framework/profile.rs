//! What holds for every release of a framework, as data.

use ferrule_prelude::HeaderLibrary;

/// The strings that an error message must all contain, and the advice to give if it does.
pub(crate) type Hint = (&'static [&'static str], &'static str);

pub(crate) struct Profile {
    /// The framework's name, as a dependency and as a Python package. Bundles store it in their
    /// keys.
    pub name: &'static str,
    /// The macro through which a source gets the extension's name.
    pub name_macro: &'static str,
    /// The framework's environment variables for the GPU architectures, and for a command in place
    /// of nvcc. Every front honours them.
    pub cuda_arch_variable: &'static str,
    pub rocm_arch_variable: &'static str,
    pub nvcc_variable: &'static str,
    /// The flags that the framework gives Microsoft's compiler.
    pub msvc_flags: &'static [&'static str],

    pub headers: HeaderLibrary,
    /// The header that the framework's generated kernels start with. Its own builder precompiles that
    /// before the first of them, and Ferrule does so in its place.
    pub generated_code_header: &'static str,

    /// The headers that sources often forget, each with the full names that need it.
    pub forgotten_headers: &'static [(&'static str, &'static str)],
    pub compile_hints: &'static [Hint],
    pub load_hints: &'static [Hint],
    /// Code for `ferrule doctor`. It defines `long answer()`, which calls the framework and returns
    /// 3.
    pub trial_source: &'static str,
}
