//! torch's [`Profile`].

use ferrule_prelude::HeaderLibrary;

use crate::framework::profile::Profile;

const MSVC_FLAGS: &[&str] = &[
    "/MD", "/wd4819", "/wd4251", "/wd4244", "/wd4267", "/wd4275", "/wd4018", "/wd4190", "/wd4624",
    "/wd4067", "/wd4068", "/EHsc",
];

/// One kind to a line: namespaces, checks, dispatch, types, constants, a tensor's methods, factories, other
/// operators, and the C++ library.
const COMMON_NAMES: &str = "
    at:: c10:: std:: torch::
    AT_ASSERT AT_ASSERTM AT_ERROR TORCH_CHECK TORCH_INTERNAL_ASSERT assert
    AT_DISPATCH_ALL_TYPES AT_DISPATCH_FLOATING_TYPES AT_DISPATCH_FLOATING_TYPES_AND AT_DISPATCH_FLOATING_TYPES_AND2
        AT_DISPATCH_FLOATING_TYPES_AND_HALF
    BFloat16 Device Half IntArrayRef MemoryFormat PackedTensorAccessor32 PackedTensorAccessor64 RestrictPtrTraits Scalar
        ScalarType Tensor TensorOptions
    kBFloat16 kBool kByte kCPU kCUDA kDouble kFloat kFloat16 kFloat32 kFloat64 kHalf kInt kInt32 kInt64 kInt8 kLong kUInt8
    accessor clone const_data_ptr contiguous copy_ data data_ptr defined device dim dtype element_size fill_ get_device
        is_contiguous is_cpu is_cuda item mutable_data_ptr ndimension numel options packed_accessor32 packed_accessor64
        scalar_type size sizes stride strides to type vec zero_
    empty empty_like full full_like ones ones_like zeros zeros_like
    add add_ cat div div_ expand expand_as flatten matmul mean mul mul_ narrow permute reshape select slice squeeze sub sum t
        transpose unsqueeze view view_as
    abs ceil exp floor log max min pow sqrt
    array back begin cerr cout end endl get has_value infinity invalid_argument is_same is_same_v lowest make_pair make_tuple
        move nullopt numeric_limits optional pair push_back runtime_error string swap to_string tuple value vector
";
const BINDING_NAMES: &str = "py:: pybind11:: PYBIND11_MODULE arg attr def doc wrap_pybind_function";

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
    rare_headers: &[
        "ATen/TensorGeometry.h",
        "ATen/TensorIndexing.h",
        "ATen/core/Dict",
        "ATen/core/List",
        "ATen/core/alias_info.h",
        "ATen/core/blob.h",
        "ATen/core/boxing/",
        "ATen/core/builtin_function.h",
        "ATen/core/class_type.h",
        "ATen/core/dispatch/",
        "ATen/core/dynamic_type.h",
        "ATen/core/enum_type.h",
        "ATen/core/function",
        "ATen/core/ivalue",
        "ATen/core/jit_type",
        "ATen/core/op_registration/",
        "ATen/core/qualified_name.h",
        "ATen/core/stack.h",
        "ATen/record_function.h",
        "c10/core/Event.h",
        "torch/csrc/api/include/torch/detail/TensorDataContainer.h",
        "torch/csrc/autograd/function",
        "torch/csrc/autograd/input_metadata.h",
        "torch/csrc/autograd/node.h",
        "torch/csrc/dynamo/",
        "torch/csrc/jit/",
        "torch/custom_class",
        "torch/library.h",
    ],
    common_names: &[("", COMMON_NAMES), ("pybind11", BINDING_NAMES)],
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

    forgotten_headers: &[
        ("c10/cuda/CUDAException.h", "C10_CUDA_CHECK C10_CUDA_KERNEL_LAUNCH_CHECK"),
        (
            "c10/cuda/CUDAGuard.h",
            "c10::cuda::CUDAGuard c10::cuda::OptionalCUDAGuard c10::cuda::CUDAStreamGuard",
        ),
        (
            "ATen/cuda/CUDAContext.h",
            "AT_CUDA_CHECK at::cuda::getCurrentCUDAStream at::cuda::getDefaultCUDAStream \
             at::cuda::getCurrentCUDABlasHandle at::cuda::getCurrentDeviceProperties",
        ),
    ],
    compile_hints: &[
        (
            &["C++", "or later compatible compiler is required"],
            "this torch needs a newer C++ standard than the flags ask for: remove their `-std=`, or use an older torch",
        ),
        (
            &["conver", "DeprecatedTypeProperties", "ScalarType"],
            "write the tensor's `.scalar_type()` in place of its `.type()`",
        ),
    ],
    load_hints: &[(
        &["operators are already registered"],
        "torch cannot take operators back: restart Python, or give this version another namespace. \
         Kernels in TORCH_LIBRARY_IMPL can be replaced, if the definitions are in another extension",
    )],
    // The trial passes a string to torch and gets one back, which fails if the C++ ABIs differ.
    trial_source: "#include <c10/core/Device.h>\nstatic long answer() { return c10::Device(\"cpu\").str().size(); }",
};
