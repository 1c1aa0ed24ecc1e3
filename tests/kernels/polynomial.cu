// run: x = rand(100); got, want = polynomial(x, [1, 2, 3]), 1 + 2 * x + 3 * x * x
// launch: "copy to coefficients", struct.pack("3f", 1, 2, 3)
// launch: "polynomial_kernel", (1, 1, 1), (128, 1, 1), 0, "PPii", (at(x), at(got), 100, 3)
#include <torch/extension.h>
#include <vector>

__constant__ float coefficients[8];
__device__ unsigned evaluations = 0;

__global__ void polynomial_kernel(const float* x, float* out, int size, int terms) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  float sum = 0;
  for (int term = terms - 1; term >= 0; term--) sum = sum * x[i] + coefficients[term];
  out[i] = sum;
  atomicAdd(&evaluations, 1);
}

torch::Tensor polynomial(torch::Tensor x, std::vector<float> values) {
  TORCH_CHECK(values.size() <= 8, "too many terms");
  cudaMemcpyToSymbol(coefficients, values.data(), values.size() * sizeof(float));
  auto out = torch::empty_like(x);
  polynomial_kernel<<<(x.numel() + 127) / 128, 128>>>(x.data_ptr<float>(), out.data_ptr<float>(),
                                                      x.numel(), values.size());
  return out;
}
