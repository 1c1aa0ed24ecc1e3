//! Every reason for which a source goes without its prelude.

use strum::{EnumIter, EnumMessage};

const REMOVE_FLAG: &str = "remove that flag";

/// A report shows a value's message and its advice. The statistics and the list in docs/preludes.md
/// show its doc comment.
#[derive(Clone, Debug, thiserror::Error, EnumIter, EnumMessage)]
pub enum Skip {
    /// Code, a condition or an unknown header comes before the library's header
    #[error("none of {library}'s main headers is surely included{place}")]
    NoHeaderFirst { library: &'static str, place: String },
    /// A line before the library's header changes or tests one of its macros
    #[error("{0}")]
    MacroBeforeHeader(String),
    /// The earlier headers and the library's mean something else in the other order
    #[error("`{file}` changes if <{header}> is read before the headers that come first")]
    OrderMatters { file: String, header: String },
    /// With no prelude: a flag, a macro or a declaration may change the library's headers
    #[error("{0} may change the library's headers")]
    HeadersChanged(String),
    /// The header does not preprocess by itself
    #[error("{0}")]
    NotPreprocessed(String),

    /// The flags have `-include`, `-imacros` or `-x`
    #[error("`-include`, `-imacros` or `-x` comes before the source's first line")]
    FlagBeforeSource,
    /// gcc gets a flag that Ferrule does not know to be safe, such as `-flto` or `-fsanitize`
    #[error("the flag `{0}` is not known to be safe with a prelude")]
    UnknownFlag(String),
    /// The flags ask for an older C++ standard than the library needs, and the source builds with it
    #[error("the library's headers are cut only for C++{0} or later")]
    OldStandard(u32),
    /// A flag asks for nvcc's own files or times
    #[error("`{0}` asks for nvcc's own files or times")]
    ShowsSteps(String),
    /// The device code is relocatable (`-rdc`)
    #[error("relocatable device code (`-rdc`) may be used by other sources")]
    Relocatable,
    /// The device code has debugging information (`-G`)
    #[error("`-G` describes every declaration in the device code's debugging information")]
    DeviceDebugging,
    /// nvcc's warnings are errors, or with no prelude any compiler's are
    #[error("the flags turn warnings into errors, and the cut may change those")]
    WarningsAreErrors,
    /// The device code is for link-time optimisation (`-dlto`)
    #[error("the device code is not compiled to PTX alone")]
    NotPtx,

    /// nvcc's host compiler is not gcc on Linux
    #[error("it needs gcc on Linux, and the host compiler is {0}")]
    NotGcc(String),
    /// The C++ compiler is neither gcc nor clang
    #[error("Ferrule does not precompile or cut headers with {0}")]
    NoPrecompiledHeaders(String),
    /// nvcc is not version 12 or 13 on Linux
    #[error("the steps are known for nvcc 12 and 13 on Linux, and this is {0}")]
    UnknownNvcc(String),
    /// A wrapper runs nvcc
    #[error("`{0}` is a wrapper, which may do more than run nvcc")]
    NvccWrapper(String),
    /// nvcc's steps, or the files that they make, are not the usual ones
    #[error("{0}")]
    UnusualSteps(String),

    /// The prelude has not been made
    #[error("{0} has not been made")]
    NotMade(String),
    /// The prelude is still being made
    #[error("{0} is not ready yet; it is being made for later compiles")]
    NotReady(String),
    /// Too few of a wheel's or a launcher's sources have needed the prelude
    #[error("{0} has not been made, and too few sources have needed it to repay that")]
    NotWorthMaking(String),
    /// The cache's limit leaves too little room for a prelude
    #[error("a prelude is made only if the cache's limit is at least {0} MiB")]
    NoRoom(u64),
    /// Making the prelude has failed in the last day
    #[error("{prelude} could not be made: {error}")]
    CouldNotBeMade { prelude: String, error: String },

    /// The source has a digraph such as `<%`
    #[error("a bracket or a quote has no partner, or is a digraph")]
    Digraph,
    /// The source reaches a device variable of the library's main header that is not `const`
    #[error("the library's own headers have the device variable `{0}`")]
    LibrarysDeviceVariable(String),
    /// Host code uses a `__device__` function through one of the library's templates
    #[error("the host code uses a `__device__` function")]
    DeviceFunctionOnHost,
    /// Host code names an instance of a kernel that device code lacks, as under `#if __CUDA_ARCH__`
    #[error("the host code uses an instance of a kernel that has no device code")]
    KernelWithoutDeviceCode,
    /// The code uses a part of the library that the prelude was made without
    #[error("the code uses `{0}`, and the prelude was made without it")]
    OmittedNamespace(String),
    /// With no prelude: the code calls a rare function of the library, whose body was cut
    #[error("the code calls a function whose body was cut")]
    DisabledBody,
    /// One of the library's functions needs an unknown section of the object file
    #[error("the code needs the unknown section `{0}`")]
    UnknownSection(String),
    /// With clang: a class with several bases needs an entry to a virtual function whose body was cut
    #[error("the code needs the thunk `{0}`")]
    Thunk(String),
    /// Only a body that was cut would have had a variable initialised
    #[error("only the library's inline functions initialise `{0}`")]
    Uninitialised(String),
    /// With no prelude: a pragma in C++ has a macro, or makes an error of a warning
    #[error("`{0}` may mean something else once it is preprocessed")]
    Pragma(String),
    /// With no prelude: clang has a warning, which may be about the text of a macro
    #[error("clang has a warning, and only a plain compile can tell whether it is right")]
    Warnings,
    /// A file cannot be read or written, or a tool cannot be run
    #[error("{0}")]
    Error(String),
    /// The compile fails behind the prelude and works without it
    #[error("{0}")]
    FailsOnlyBehindIt(String),
}

impl Skip {
    /// The kind of reason, without the names and the places of this case.
    pub fn summary(&self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }

    /// What the user could change to get the prelude.
    pub fn advice(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoHeaderFirst { .. } => "include the library's header first, outside any `#if`",
            Self::MacroBeforeHeader(_) => {
                "move that line after the header, or define the macro by a flag"
            }
            Self::OrderMatters { .. } => "include the library's header first",
            Self::FlagBeforeSource | Self::OldStandard(_) | Self::ShowsSteps(_) => REMOVE_FLAG,
            Self::NoPrecompiledHeaders(_) => "set CXX to g++ or clang++",
            Self::NvccWrapper(_) => "name nvcc itself",
            Self::NotMade(_) => {
                "a second build like this one makes it in the background, or run `ferrule warm` with the same options"
            }
            Self::NoRoom(_) => "raise FERRULE_CACHE_MAX_SIZE",
            Self::CouldNotBeMade { .. } => "run `ferrule warm` with the same options to try again",
            _ => return None,
        })
    }
}

impl<T: Into<ferrule_sys::Error>> From<T> for Skip {
    fn from(error: T) -> Self {
        Self::Error(error.into().to_string().lines().next().unwrap_or_default().into())
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_manual_lists_every_reason_with_its_advice() {
        let row =
            |it: Skip| format!("| {} | {} |\n", it.summary(), it.advice().unwrap_or_default());
        let table = format!("|---|---|\n{}\n", String::from_iter(Skip::iter().map(row)));
        let manual = include_str!("../../../docs/preludes.md").replace('\r', "");
        assert!(manual.contains(&table), "docs/preludes.md must have this table:\n{table}");
    }
}
