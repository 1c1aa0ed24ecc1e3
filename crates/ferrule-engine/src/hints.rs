//! Hints for the errors of compilers, linkers and the dynamic loader.

use ferrule_toolchain::Symptom;

use crate::error::DISK_FULL;
use crate::framework::FRAMEWORK;
use crate::framework::profile::Hint;

const OUT_OF_MEMORY: &str = "it was killed even with no other job beside it, most likely for lack of memory: \
    free some, lower MAX_JOBS in other builds, or split the source";

/// Hints for compile and link errors. The first that matches wins.
const HINTS: &[Hint] = &[
    (
        &["Argument list too long"],
        "the compiler cannot pass on so many flags: move macros into a header",
    ),
    (
        &["Python.h", "not found"],
        "install Python's headers (`apt install python3-dev` on Debian or Ubuntu); `ferrule doctor` names the package",
    ),
    (
        &["Unsupported .version", "current version is"],
        "this toolkit's nvvm is newer than its nvcc: install the two together, as with \
         `pip install 'cuda-toolkit[nvcc,nvvm,crt]==X.Y.*'` for the release that `nvcc --version` gives",
    ),
    (&["cannot find -lcuda:"], DRIVER),
    (&["cannot find -l:libcuda"], DRIVER),
    (
        &["omp.h", "not found"],
        "install the compiler's OpenMP package (`apt install libomp-N-dev` for clang N)",
    ),
    (&["fatal error", "not found"], HEADER),
    (&["include file", "not found"], HEADER),
    (&["cannot find -l"], LIBRARY),
    (&["unable to find library"], LIBRARY),
    (&["stray '\\"], PASTED),
    (&["extended character"], PASTED),
    (
        &["conflicts with '-gencode'"],
        "move `-dlto` from nvcc's variable or options file to the CUDA flags",
    ),
    (
        &["linker library load error"],
        "link-time optimisation needs libnvvm: install the toolkit's `nvvm` part, or leave out `-dlto` and `lto_` targets",
    ),
    (
        &["cannot execute 'cc1obj"],
        "install gcc's Objective-C compilers (`apt install gobjc++` on Debian or Ubuntu), or set CXX=clang++",
    ),
    (&["recompile with -fPIC"], "rebuild the object or archive that it names with -fPIC"),
    (&["redefinition of", "PyInit_"], SECOND_MODULE),
    (&["multiple definition", "PyInit_"], SECOND_MODULE),
    (&["multiple definition"], "define it in one source only, or mark it `inline`"),
    (&["undefined reference"], "add the source or library that defines it"),
    (&["unrecognized command"], FLAG),
    (&["unknown argument"], FLAG),
    (
        &["Unknown option"],
        "check the flag; one that is meant for the host compiler goes after -Xcompiler",
    ),
];

const SECOND_MODULE: &str = "the module is defined twice: keep one `PYBIND11_MODULE` or the like, and give no `functions` \
    if a source has it";

const DRIVER: &str = "install NVIDIA's driver, or to build without one its stub (`conda install -c conda-forge cuda-driver-dev`)";

const PASTED: &str = "retype that line: it has a curly quote, a no-break space or the like, as pasted text often does";

const HEADER: &str = "add the header's folder to the include paths, or install its package";

const LIBRARY: &str =
    "add the library's folder to the linker flags with -L, or install its package";

const FLAG: &str = "this compiler does not know that flag: check its spelling, or choose a compiler with CC and CXX";

/// The part of an error's headline that hints are matched against.
///
/// The leading file path is dropped, since it may contain any words. gcc's wording for a missing
/// header is changed to clang's.
pub(crate) fn message_in(headline: &str) -> String {
    let start = ["fatal error", "fatal   :", "error:", "error #", "error C", "error"]
        .iter()
        .find_map(|word| headline.find(word))
        .unwrap_or(0);
    headline[start..].replace("No such file or directory", "not found")
}

const LOAD_HINTS: &[Hint] = &[
    (
        &["does not define module export function"],
        "the name must be the one in the source's PyInit function or module macro",
    ),
    (
        &["already registered"],
        "another module in this process binds the same C++ type: bind it with `py::module_local()`, \
         or restart Python",
    ),
];

pub(crate) fn for_failure(headline: &str, symptom: Option<Symptom>) -> Option<String> {
    match symptom {
        Some(Symptom::Killed) => Some(OUT_OF_MEMORY.into()),
        Some(Symptom::DiskFull) => Some(DISK_FULL.into()),
        _ => first_match(&message_in(headline), [FRAMEWORK.compile_hints, HINTS]),
    }
}

/// The hint for a load error that the library's own ELF tables do not explain.
pub(crate) fn for_load(complaint: &str) -> Option<String> {
    first_match(complaint, [FRAMEWORK.load_hints, LOAD_HINTS])
}

fn first_match(message: &str, tables: [&[Hint]; 2]) -> Option<String> {
    let mut hints = tables.into_iter().flatten();
    hints
        .find(|(marks, _)| marks.iter().all(|mark| message.contains(mark)))
        .map(|(_, hint)| hint.to_string())
}
