// run: x = rand(50); order = x.argsort(); got, want = gather(x, order), x[order]
// launch: "gather_kernel", (1, 1, 1), (50, 1, 1), 0, "PPPi", (at(x), at(order), at(got), 50)
#include <torch/extension.h>
#include <cassert>
#include <cstdio>

extern "C" __global__ void gather_kernel(const float* x, const int64_t* order, float* out, int size) {
  const int64_t index = __ldg(order + threadIdx.x);
  if (index < 0) printf("index %lld is negative\n", (long long)index);
  assert(index >= 0);
  CUDA_KERNEL_ASSERT(index < size);
  asm volatile("st.global.f32 [%0], %1;" ::"l"(out + threadIdx.x), "f"(x[index]));
}

torch::Tensor gather(torch::Tensor x, torch::Tensor order) {
  auto out = torch::empty_like(x);
  gather_kernel<<<1, x.numel()>>>(x.data_ptr<float>(), order.data_ptr<int64_t>(),
                                  out.data_ptr<float>(), x.numel());
  return out;
}
