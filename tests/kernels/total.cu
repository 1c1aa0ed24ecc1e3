// run: x = rand(128); got, want = total(x), x.sum()
// launch: "total_kernel", (1, 1, 1), (128, 1, 1), 0, "PP", (at(x), at(got))
#include <torch/extension.h>
#include <cub/block/block_reduce.cuh>

__global__ void total_kernel(const float* x, float* out) {
  using Reduce = cub::BlockReduce<float, 128>;
  __shared__ typename Reduce::TempStorage storage;
  const float sum = Reduce(storage).Sum(x[threadIdx.x]);
  if (threadIdx.x == 0) *out = sum;
}

torch::Tensor total(torch::Tensor x) {
  auto out = torch::empty({}, x.options());
  total_kernel<<<1, 128>>>(x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}
