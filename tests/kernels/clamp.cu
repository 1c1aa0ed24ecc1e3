// run: x = rand(64); got, want = clamp(x, 0.25, 0.5), (x + 1).clamp(1.25, 1.5)
// launch: "copy_plus_one", (1, 1, 1), (64, 1, 1), 0, "PP", (at(x), at(got))
// launch: "ops.*clamp_kernel", (1, 1, 1), (64, 1, 1), 0, "Pf", (at(got), 1.25)
#include <torch/extension.h>

static __global__ void copy_plus_one(const float* x, float* out) {
  out[threadIdx.x] = x[threadIdx.x] + 1;
}

namespace ops::detail {
namespace {
struct Bounds {
  float low, high;
  Bounds(double low, double high) : low(low + 1), high(high + 1) { TORCH_CHECK(low <= high); }
  __device__ __noinline__ float operator()(float x) const { return fminf(fmaxf(x, low), high); }
};

__global__ void clamp_kernel(float* x, const Bounds bounds) { x[threadIdx.x] = bounds(x[threadIdx.x]); }
}  // namespace
}  // namespace ops::detail

torch::Tensor clamp(torch::Tensor x, double low, double high) {
  auto out = torch::empty_like(x);
  copy_plus_one<<<1, x.numel()>>>(x.data_ptr<float>(), out.data_ptr<float>());
  ::ops::detail::clamp_kernel<<<1, x.numel()>>>(out.data_ptr<float>(), {low, high});
  return out;
}
