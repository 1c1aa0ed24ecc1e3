// run: x = rand(5, 200).bfloat16(); got, want = column_sums(x), x.float().sum(0).bfloat16()
// launch: "sums_kernelIN3c108BFloat16E", (2, 5, 1), (128, 1, 1), 0, "PP", (at(x), at(got))
#include <torch/extension.h>
#include <ATen/AccumulateType.h>
#include <ATen/cuda/Atomic.cuh>

template <typename scalar_t>
__global__ void column_sums_kernel(
    const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x, scalar_t* sums) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= x.size(1)) return;
  const at::acc_type<scalar_t, true> value = x[blockIdx.y][column];
  gpuAtomicAdd(&sums[column], static_cast<scalar_t>(value));
}

torch::Tensor column_sums(torch::Tensor x) {
  auto sums = torch::zeros({x.size(1)}, x.options());
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "column_sums", [&] {
    column_sums_kernel<scalar_t><<<dim3((x.size(1) + 127) / 128, x.size(0)), 128>>>(
        x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), sums.data_ptr<scalar_t>());
  });
  return sums;
}
