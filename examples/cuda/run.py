"""A CUDA kernel on tensors, with no CUDA_HOME. It builds and loads without a GPU too.

pip install torch 'cuda-toolkit[nvcc,cccl,crt,nvvm]'
"""

import torch

from ferrule.torch import load_inline

DECLARATIONS = """
torch::Tensor square(torch::Tensor x);
int runtime_version();
"""
KERNEL = """
#include <torch/extension.h>

__global__ void square_kernel(const float* x, float* out, int64_t size) {
  int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < size) out[i] = x[i] * x[i];
}

torch::Tensor square(torch::Tensor x) {
  TORCH_CHECK(x.is_cuda() && x.is_contiguous(), "x must be a contiguous CUDA tensor");
  auto out = torch::empty_like(x);
  square_kernel<<<x.numel() / 256 + 1, 256>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
  return out;
}

int runtime_version() {
  int version = 0;
  cudaRuntimeGetVersion(&version);
  return version;
}
"""

module = load_inline("square", DECLARATIONS, KERNEL, functions=["square", "runtime_version"])
print("CUDA runtime", module.runtime_version())
if torch.cuda.is_available():
    print(module.square(torch.arange(5.0, device="cuda")))
else:
    print("There is no GPU to run the kernel on.")
