// run: x = rand(64) - 0.5; got, want = activation(x, True), x.relu()
// launch: "activate.*0E.*Lb1E", (1, 1, 1), (64, 1, 1), 256, "PP", (at(x), at(got))
#include <torch/extension.h>
#include <cmath>

enum class Curve { Relu, Tanh };

template <Curve CURVE, unsigned THREADS, bool IS_STAGED>
__global__ void activate(const float* x, float* out) {
  extern __shared__ float staged[];
  float value = x[threadIdx.x % THREADS];
  if constexpr (IS_STAGED) value = staged[threadIdx.x] = value;
  out[threadIdx.x] = CURVE == Curve::Relu ? std::fmax(value, 0.f) : std::tanh(value);
}

torch::Tensor activation(torch::Tensor x, bool is_relu) {
  auto out = torch::empty_like(x);
  auto kernel = is_relu ? activate<Curve::Relu, 64, true> : &activate<Curve::Tanh, 64, false>;
  if (x.is_cuda()) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 256);
  kernel<<<1, 64, 64 * sizeof(float)>>>(x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}
