// run: x = (rand(5000) * 100).int(); got, want = sorted_sums(x), x.sort().values.cumsum(0).int()
// Thrust and CUB launch kernels of their own, which they choose by the device's architecture.
#include <torch/extension.h>
#include <c10/cuda/CUDAException.h>
#include <cub/device/device_scan.cuh>
#include <thrust/execution_policy.h>
#include <thrust/sort.h>

torch::Tensor sorted_sums(torch::Tensor x) {
  auto sorted = x.clone(), out = torch::empty_like(x);
  if (!x.is_cuda()) return out;
  int *values = sorted.data_ptr<int>(), *sums = out.data_ptr<int>();
  const int count = x.numel();
  thrust::sort(thrust::device, values, values + count);
  size_t bytes = 0;
  C10_CUDA_CHECK(cub::DeviceScan::InclusiveSum(nullptr, bytes, values, sums, count));
  auto storage = torch::empty({int64_t(bytes)}, x.options().dtype(torch::kByte));
  C10_CUDA_CHECK(cub::DeviceScan::InclusiveSum(storage.data_ptr(), bytes, values, sums, count));
  return out;
}
