//! The hints that depend on the front that was called, or on what the plan chose.

use bstr::ByteSlice;
use ferrule_toolchain::cuda::Toolkit;
use ferrule_toolchain::nvcc;

use crate::error::Failure;
use crate::framework::{FRAMEWORK, inline};
use crate::hints;
use crate::plan::gpu::cuda;
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::steps::Plan;
use crate::request::Request;
use crate::request::spec::Spec;

/// The starts of the names of CUDA's headers, each with the extra of `cuda-toolkit` that has them.
const TOOLKIT_EXTRAS: &[(&str, &str)] = &[
    ("cublas", "cublas"),
    ("cuda_profiler_api.h", "profiler"),
    ("cufft", "cufft"),
    ("cufile.h", "cufile"),
    ("cupti", "cupti"),
    ("curand", "curand"),
    ("cusolver", "cusolver"),
    ("cusparse.h", "cusparse"),
    ("cusparse_v2.h", "cusparse"),
    ("npp", "npp"),
    ("nvJitLink.h", "nvjitlink"),
    ("nvjpeg.h", "nvjpeg"),
    ("nvml.h", "nvml"),
    ("nvrtc.h", "nvrtc"),
    ("nvtx3/", "nvtx"),
];

/// The hint for a failure, given the request and its plan. It takes precedence over a hint that is
/// based on the tool's message alone.
pub(crate) fn for_request(failure: &Failure, request: Request, plan: &Plan) -> Option<String> {
    let message = hints::message_in(failure.diagnostic.headline());
    if message.contains("not found") {
        return for_missing_header(&message, request, plan);
    }
    if let Some(name) = failure.diagnostic.unknown_name() {
        return for_unknown_name(name, failure, request.spec);
    }
    let compile = failure.source.and_then(|it| plan.compiles.get(it));
    let is_in_pybind11 =
        failure.diagnostic.file().is_some_and(|file| file.iter().any(|it| it == "pybind11"));
    if is_in_pybind11 && compile.is_some_and(|it| it.compilation.mentions("Py_LIMITED_API")) {
        return Some(
            "pybind11 does not support Python's limited API: remove `py_limited_api=True` and any \
             `-DPy_LIMITED_API`, or leave pybind11's headers out"
                .into(),
        );
    }
    let (variable, advice) = match plan.gpu.as_ref()? {
        Gpu::Cuda(Toolkit { nvcc: Some(nvcc), .. })
            if message.contains("Unsupported gpu architecture") =>
        {
            (
                FRAMEWORK.cuda_arch_variable,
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
            (FRAMEWORK.rocm_arch_variable, "choose another, or use a newer ROCm".into())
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

fn for_unknown_name(name: &str, failure: &Failure, spec: &Spec) -> Option<String> {
    for (header, names) in FRAMEWORK.forgotten_headers {
        if let Some(full) = names.split(' ').find(|it| it.rsplit("::").next() == Some(name)) {
            return Some(format!("include `<{header}>`, and use its `{full}`"));
        }
    }
    inline::binds_in_cpp(spec.sources.get(failure.source?)?, name).then(|| {
        let suffix = spec.conventions.source_argument;
        format!(
            "declare `{name}` in `cpp{suffix}`, outside any namespace, since the bindings are compiled with that alone"
        )
    })
}

fn for_missing_header(
    message: &str,
    Request { spec, host, env, .. }: Request,
    plan: &Plan,
) -> Option<String> {
    let starts_word = |at: usize| !message[..at].ends_with(|it: char| it.is_alphanumeric());
    let lacks = |names: &[&str]| {
        names.iter().any(|name| message.match_indices(name).any(|(at, _)| starts_word(at)))
    };
    let from_cccl = ["thrust/", "cub/", "cuda/std/"];
    let is_cudas = lacks(&["cuda_runtime", "crt/", "nv/target"]) || lacks(&from_cccl);
    if let (Some(Gpu::Cuda(toolkit)), true) = (&plan.gpu, is_cudas) {
        // From CUDA 13 on, these headers are in `cccl`, which only nvcc searches by default.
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
    if let Some((_, extra)) = TOOLKIT_EXTRAS.iter().find(|(start, _)| lacks(&[start]))
        && let Some(Gpu::Cuda(Toolkit { version: Some((major, minor)), .. })) = &plan.gpu
    {
        return Some(format!(
            "run `pip install 'cuda-toolkit[{extra}]=={major}.{minor}.*'`, which has that header"
        ));
    }
    let packages = ["hip", FRAMEWORK.name, "pybind11", "nanobind", "numpy"];
    let package = packages.into_iter().find(|name| lacks(&[&format!("{name}/")]));
    let dependency = if lacks(&["cudnn"]) {
        "cudnn"
    } else if is_cudas {
        "cuda"
    } else {
        package?
    };
    (spec.conventions.hint_for_missing)(dependency)
}
