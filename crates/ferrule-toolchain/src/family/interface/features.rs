//! What a compiler can do. Code outside `family/` asks for these features, never for the family.

/// A compiler's features. All are off by default, which is right for an unknown compiler.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    /// The compiler lists the files that it reads, so its results can be cached.
    pub is_tracked: bool,
    /// It takes Microsoft's options, such as `/MD`.
    pub has_msvc_flags: bool,
    /// It has `-ffile-prefix-map`.
    pub maps_paths: bool,
    /// Ferrule knows its flags well enough to distrust any other.
    pub has_known_flags: bool,
    /// It takes `__DATE__` and `__TIME__` from `SOURCE_DATE_EPOCH`, if that is set.
    pub takes_source_date: bool,
    /// It takes options from `.cfg` files beside its program.
    pub reads_configuration_files: bool,
    /// It runs a separate host compiler, and finds its own tools relative to its folder.
    pub has_host_compiler: bool,
    /// It does not search `/usr/include`.
    pub has_own_system_headers: bool,
    /// On Windows it links directly against a DLL, and may be unable to read Microsoft's import
    /// libraries.
    pub links_to_dlls: bool,
    /// On Linux or macOS, its C++ code can call the C++ code that the system's own compiler made.
    pub has_system_cpp_abi: bool,
    /// The release to upgrade to, if this one is older than today's C++ ABI.
    pub upgrade_for_cpp_abi: Option<&'static str>,
    pub precompiles_headers: bool,
    /// It can make and use a prelude, which takes precompiled headers and ELF objects.
    pub takes_prelude: bool,
    /// Its preprocessor can use a precompiled header too, which lists the names that it met. The CUDA split needs that.
    pub preprocesses_with_header: bool,
    /// It can compile its preprocessor's output, once the headers in that are cut.
    pub takes_header_cut: bool,
    /// It has warnings for that output which it withholds from a macro's text.
    pub warns_of_expanded_macros: bool,
    /// Ferrule understands the steps that it lists, and can run them directly.
    pub runs_by_steps: bool,
    /// `-pipe` saves it time.
    pub gains_by_a_pipe: bool,
    /// Its answers to probes depend only on the files that they name.
    pub has_cacheable_probes: bool,
    /// distcc and sccache can run it on other machines.
    pub can_be_distributed: bool,
}
