// run: x, w, b = rand(4, 8), rand(8, 3), rand(3); got, want = linear(x, w, b), x @ w + b
// launch: "add_bias", (4, 1, 1), (3, 1, 1), 0, "PP", (at(got), at(b))
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cublas_v2.h>

__global__ void add_bias(float* out, const float* bias) {
  out[blockIdx.x * blockDim.x + threadIdx.x] += bias[threadIdx.x];
}

torch::Tensor linear(torch::Tensor x, torch::Tensor weight, torch::Tensor bias) {
  const int rows = x.size(0), inner = x.size(1), columns = weight.size(1);
  auto out = torch::empty({rows, columns}, x.options());
  c10::cuda::OptionalCUDAGuard guard;
  cudaStream_t stream = nullptr;
  if (x.is_cuda()) {
    guard.set_device(x.device());
    stream = at::cuda::getCurrentCUDAStream();
    const float one = 1, zero = 0;
    const auto status = cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_N,
                                    columns, rows, inner, &one, weight.data_ptr<float>(), columns,
                                    x.data_ptr<float>(), inner, &zero, out.data_ptr<float>(), columns);
    TORCH_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLAS failed");
  }
  add_bias<<<rows, columns, 0, stream>>>(out.data_ptr<float>(), bias.data_ptr<float>());
  if (x.is_cuda()) C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
