// run: x, y = rand(1000), rand(1000); got, want = axpy(2.5, x, y), 2.5 * x + y
// launch: "axpy_kernel", (4, 1, 1), (256, 1, 1), 0, "fPPPq", (2.5, at(x), at(y), at(got), 1000)
#include <torch/extension.h>
#include <cuda_runtime.h>

__global__ void axpy_kernel(float a, const float* __restrict__ x, const float* y, float* out,
                            int64_t size) {
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x)
    out[i] = fmaf(a, x[i], y[i]);
}

torch::Tensor axpy(double a, torch::Tensor x, torch::Tensor y) {
  TORCH_CHECK(x.sizes() == y.sizes(), "the shapes differ: ", x.sizes(), " and ", y.sizes());
  auto out = torch::empty_like(x);
  axpy_kernel<<<(x.numel() + 255) / 256, 256>>>(a, x.data_ptr<float>(), y.data_ptr<float>(),
                                                out.data_ptr<float>(), x.numel());
  return out;
}
