//! torch's [`Profile`].

use ferrule_prelude::HeaderLibrary;

use crate::framework::profile::Profile;

const MSVC_FLAGS: &[&str] = &[
    "/MD", "/wd4819", "/wd4251", "/wd4244", "/wd4267", "/wd4275", "/wd4018", "/wd4190", "/wd4624",
    "/wd4067", "/wd4068", "/EHsc",
];

const HEADERS: HeaderLibrary = HeaderLibrary {
    name: "torch",
    heavy_headers: &[
        "torch/extension.h",
        "torch/torch.h",
        "torch/all.h",
        "torch/python.h",
        "torch/script.h",
        "torch/types.h",
        "ATen/ATen.h",
        "torch/library.h",
    ],
    alias: Some(("torch/torch.h", "-DTORCH_API_INCLUDE_EXTENSION_H")),
    wrappers: &[],
    header_prefixes: &["torch/", "ATen/", "c10/"],
    bundled: &["caffe2/", "pybind11/"],
    usual_macros: &[
        "TORCH_API_INCLUDE_EXTENSION_H",
        "AT_PARALLEL_OPENMP",
        "PYBIND11_COMPILER_TYPE",
        "PYBIND11_STDLIB",
        "PYBIND11_BUILD_ABI",
    ],
    inlined_headers: &[
        "ATen/cpu",
        "ATen/core/TensorAccessor.h",
        "ATen/core/TensorBase.h",
        "ATen/core/TensorBody.h",
        "ATen/ops",
        "ATen/NumericUtils.h",
        "ATen/Parallel.h",
        "ATen/Parallel-inl.h",
        "ATen/ParallelOpenMP.h",
        "c10/core/TensorImpl.h",
        "c10/core/WrapDimMinimal.h",
        "c10/core/impl/SizesAndStrides.h",
        "c10/util",
        "torch/headeronly",
    ],
    varying_headers: &[
        "ATen/core/TensorAccessor.h",
        "c10/core/TensorImpl.h",
        "c10/macros",
        "c10/util",
        "torch/headeronly",
    ],
};

pub(crate) const FRAMEWORK: Profile = Profile {
    name: "torch",
    name_macro: "TORCH_EXTENSION_NAME",
    cuda_arch_variable: "TORCH_CUDA_ARCH_LIST",
    rocm_arch_variable: "PYTORCH_ROCM_ARCH",
    nvcc_variable: "PYTORCH_NVCC",
    msvc_flags: MSVC_FLAGS,

    headers: HEADERS,
    generated_code_header: "torch/csrc/inductor/cpp_prefix.h",

    compile_hints: &[(
        &["C++", "or later compatible compiler is required"],
        "this torch needs a newer C++ standard than the flags ask for: remove their `-std=`, or use an older torch",
    )],
    load_hints: &[(
        &["operators are already registered"],
        "torch cannot take operators back: restart Python, or give this version another namespace. \
         Kernels in TORCH_LIBRARY_IMPL can be replaced, if the definitions are in another extension",
    )],
    // The trial passes a string to torch and gets one back, which fails if the C++ ABIs differ.
    trial_source: "#include <c10/core/Device.h>\nstatic long answer() { return c10::Device(\"cpu\").str().size(); }",
};
