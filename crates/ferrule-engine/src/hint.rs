//! What to do about a tool's error, or the loader's.

use bstr::ByteSlice;
use ferrule_toolchain::cuda::Toolkit;
use ferrule_toolchain::{Outcome, nvcc};

use crate::build::Request;
use crate::gpu::Gpu;
use crate::plan::Plan;
use crate::{Failure, Style, cuda, hip};

const OUT_OF_MEMORY: &str = "it was killed even with no other job beside it, most likely for lack of memory: \
    free some, lower MAX_JOBS in other builds, or split the source";
pub(crate) const DISK_FULL: &str =
    "free some space, or set FERRULE_CACHE_DIR to a folder on another disk";

/// A hint applies if the headline has all of its marks. The first match wins.
const HINTS: &[(&[&str], &str)] = &[
    (
        &["Argument list too long"],
        "the compiler cannot pass on so many flags: move macros into a header",
    ),
    (
        &["Python.h", "not found"],
        "install Python's headers (`apt install python3-dev` on Debian or Ubuntu); `ferrule doctor` names the package",
    ),
    (
        &["C++", "or later compatible compiler is required"],
        "this torch needs a newer C++ standard than the flags ask for: remove their `-std=`, or use an older torch",
    ),
    (&["cannot find -lcuda:"], DRIVER),
    (&["cannot find -l:libcuda"], DRIVER),
    (
        &["omp.h", "not found"],
        "install the compiler's OpenMP package (`apt install libomp-N-dev` for clang N)",
    ),
    (
        &["fatal error", "not found"],
        "add the header's folder to the include paths, or install its package",
    ),
    (
        &["include file", "not found"],
        "add the header's folder to the include paths, or install its package",
    ),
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
    (&["multiple definition"], "define it in one source only, or mark it `inline`"),
    (&["undefined reference"], "add the source or library that defines it"),
    (&["unrecognized command"], FLAG),
    (&["unknown argument"], FLAG),
    (
        &["Unknown option"],
        "check the flag; one that is meant for the host compiler goes after -Xcompiler",
    ),
];
const DRIVER: &str = "install NVIDIA's driver, or to build without one its stub (`conda install -c conda-forge cuda-driver-dev`)";
const PASTED: &str = "retype that line: it has a curly quote, a no-break space or the like, as pasted text often does";
const LIBRARY: &str =
    "add the library's folder to the linker flags with -L, or install its package";
const FLAG: &str = "this compiler does not know that flag: check its spelling, or choose a compiler with CC and CXX";

pub(crate) fn for_failure(headline: &str, outcome: &Outcome) -> Option<String> {
    if outcome.was_killed() {
        return Some(OUT_OF_MEMORY.into());
    }
    let is_about_space = |line: &[u8]| {
        // An indented line is a piece of the user's source.
        !line.starts_with(b" ")
            && ["No space left on", "quota exceeded"].iter().any(|it| line.contains_str(it))
    };
    if outcome.output.lines().any(is_about_space) {
        return Some(DISK_FULL.into());
    }
    let message = message_in(headline);
    let hint = HINTS.iter().find(|(marks, _)| marks.iter().all(|mark| message.contains(mark)));
    hint.map(|(_, hint)| hint.to_string())
}

/// The path of the file at fault comes first, and may look like anything. gcc and clang word a
/// missing header differently.
fn message_in(headline: &str) -> String {
    let start = ["fatal error", "error"].iter().find_map(|word| headline.find(word)).unwrap_or(0);
    headline[start..].replace("No such file or directory", "not found")
}

/// The hints that depend on the interface that was called, or on what the plan chose. They outrank the others.
pub(crate) fn for_request(failure: &Failure, request: Request, plan: &Plan) -> Option<String> {
    let message = message_in(failure.diagnostic.headline());
    if message.contains("not found") {
        return for_missing_header(&message, request, plan);
    }
    let (variable, advice) = match plan.gpu.as_ref()? {
        Gpu::Cuda(Toolkit { nvcc: Some(nvcc), .. })
            if message.contains("Unsupported gpu architecture") =>
        {
            (
                cuda::ARCH_VARIABLE,
                format!(
                    "choose from `{} --list-gpu-code`, or use a toolkit that has it",
                    nvcc.display()
                ),
            )
        }
        Gpu::Rocm(_)
            if ["invalid target ID", "cannot find ROCm device library for"]
                .iter()
                .any(|it| message.contains(it)) =>
        {
            (hip::ARCH_VARIABLE, "choose another, or use a newer ROCm".into())
        }
        _ => return None,
    };
    let Request { spec, env, .. } = request;
    let has_it = |name: &&str| {
        env.get(name).is_some_and(|value| value.as_encoded_bytes().contains_str("arch"))
    };
    let adding =
        nvcc::FLAG_VARIABLES.into_iter().chain(["HIPCC_COMPILE_FLAGS_APPEND"]).find(has_it);
    let origin = match (&spec.cuda_archs, env.get(variable)) {
        _ if !plan
            .architectures
            .iter()
            .any(|flag| flag.as_encoded_bytes().contains_str("arch=")) =>
        {
            adding.unwrap_or("the flags").into()
        }
        (Some(_), _) => "`cuda_archs`".into(),
        (None, Some(list)) => format!("{variable}, which is `{}`", list.display()),
        (None, None) => format!("this machine's GPUs, since {variable} is not set"),
    };
    Some(format!("that architecture comes from {origin}: {advice}"))
}

fn for_missing_header(
    message: &str,
    Request { spec, host, env, .. }: Request,
    plan: &Plan,
) -> Option<String> {
    let lacks = |names: &[&str]| names.iter().any(|name| message.contains(name));
    let from_cccl = ["thrust/", "cub/", "cuda/std/"];
    let is_cudas = lacks(&["cuda_runtime", "crt/", "nv/target"]) || lacks(&from_cccl);
    if let (Some(Gpu::Cuda(toolkit)), true) = (&plan.gpu, is_cudas) {
        // From CUDA 13 on, only nvcc searches that folder by itself.
        let cccl = toolkit.include.join("cccl");
        return Some(match lacks(&from_cccl) && cccl.is_dir() {
            true => {
                format!("add `{}` to the include paths, or check the header's name", cccl.display())
            }
            false => format!(
                "the toolkit is incomplete: {}",
                cuda::with_search(host, env, None, true, |it| it.how_to_install())
            ),
        });
    }
    let packages = ["hip", "torch", "pybind11", "nanobind", "numpy"];
    let package = packages.into_iter().find(|name| lacks(&[&format!("{name}/")]));
    let dependency = if lacks(&["cudnn"]) {
        "cudnn"
    } else if is_cudas {
        "cuda"
    } else {
        package?
    };
    match (&spec.style, dependency) {
        (Style::Torch(_), "cuda") => Some("pass `with_cuda=True`".into()),
        (Style::Torch(_), "cudnn") => {
            Some("pass `with_cuda=True` and `extra_ldflags=[\"-lcudnn\"]`".into())
        }
        // These have no `deps`, and the general hint serves.
        _ if spec.follows_torch() || matches!(spec.style, Style::Triton { .. }) => None,
        _ => Some(format!("add \"{dependency}\" to the dependencies, or check the header's name")),
    }
}

/// For the complaints that the library's own tables do not explain.
pub(crate) fn for_load(complaint: &str) -> Option<String> {
    let hint = if complaint.contains("does not define module export function") {
        "the name must be the one in the source's PyInit function or module macro"
    } else if complaint.contains("operators are already registered") {
        "torch cannot take operators back: restart Python, or give this version another namespace. \
         Kernels in TORCH_LIBRARY_IMPL can be replaced, if the definitions are in another extension"
    } else if is_collision(complaint) {
        "another module in this process binds the same C++ type: bind it with `py::module_local()`, \
         or restart Python"
    } else {
        return None;
    };
    Some(hint.into())
}

pub(crate) fn is_collision(complaint: &str) -> bool {
    complaint.contains("already registered")
}
