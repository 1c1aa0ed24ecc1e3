// run: x = rand(64); y = 3 * x + 0.5 + x.new_tensor([1, 2, 4, 8] * 16); got, want = device_data(x, 3, 0.5), y.flip(0) + 2 * y
// launch: "copy to .*affine", struct.pack("2f", 3, 0.5)
// launch: "keep_kernel", (1, 1, 1), (64, 1, 1), 0, "P", (at(x),)
// launch: "recall_kernel", (1, 1, 1), (64, 1, 1), 0, "P", (at(got),)
// The host and two kernels must agree on where each variable is, and on its first value.
#include <torch/extension.h>
#include <c10/cuda/CUDAException.h>

struct Affine { float scale, shift; };

__constant__ Affine affine;
__constant__ float steps[4] = {1, 2, 4, 8};
static __device__ unsigned visits = 5;
namespace state {
__device__ float kept[64];
}

__global__ void keep_kernel(const float* x) {
  state::kept[threadIdx.x] = affine.scale * x[threadIdx.x] + affine.shift + steps[threadIdx.x % 4];
  atomicAdd(&visits, 1);
}

__global__ void recall_kernel(float* out) { out[threadIdx.x] = state::kept[63 - threadIdx.x]; }

torch::Tensor device_data(torch::Tensor x, float scale, float shift) {
  auto out = torch::empty_like(x);
  const Affine given{scale, shift};
  const cudaError_t copied = cudaMemcpyToSymbol(affine, &given, sizeof given);
  keep_kernel<<<1, 64>>>(x.data_ptr<float>());
  recall_kernel<<<1, 64>>>(out.data_ptr<float>());
  if (!x.is_cuda()) return out;
  C10_CUDA_CHECK(copied);
  C10_CUDA_KERNEL_LAUNCH_CHECK();

  static unsigned expected = 5;
  unsigned counted = 0;
  expected += 64;
  C10_CUDA_CHECK(cudaMemcpyFromSymbol(&counted, visits, sizeof counted));
  TORCH_CHECK(counted == expected, "`visits` is ", counted, ", and not ", expected);

  void* address = nullptr;
  size_t size = 0;
  C10_CUDA_CHECK(cudaGetSymbolAddress(&address, state::kept));
  C10_CUDA_CHECK(cudaGetSymbolSize(&size, state::kept));
  TORCH_CHECK(size == 64 * sizeof(float), "`kept` has ", size, " bytes");
  auto copy = torch::empty_like(x);
  C10_CUDA_CHECK(cudaMemcpy(copy.data_ptr(), address, size, cudaMemcpyDeviceToDevice));
  return out + 2 * copy;
}
