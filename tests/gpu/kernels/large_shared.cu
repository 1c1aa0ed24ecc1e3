// run: x = rand(16384); got, want = large_shared(x), x.flip(0)
// launch: "reverse_kernelIfE", (1, 1, 1), (256, 1, 1), 65536, "PPi", (at(x), at(got), 16384)
// A launch with over 48 KiB of shared memory fails, unless the attribute reached that same kernel.
#include <torch/extension.h>
#include <c10/cuda/CUDAException.h>

template <class T> __global__ void reverse_kernel(const T* x, T* out, int size) {
  extern __shared__ float staged[];
  for (int i = threadIdx.x; i < size; i += blockDim.x) staged[i] = x[i];
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += blockDim.x) out[i] = staged[size - 1 - i];
}

torch::Tensor large_shared(torch::Tensor x) {
  auto out = torch::empty_like(x);
  const int bytes = x.numel() * sizeof(float);
  if (x.is_cuda()) {
    cudaFuncAttributes attributes;
    C10_CUDA_CHECK(cudaFuncSetAttribute(reverse_kernel<float>,
                                        cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    C10_CUDA_CHECK(cudaFuncGetAttributes(&attributes, reverse_kernel<float>));
    TORCH_CHECK(attributes.maxDynamicSharedSizeBytes == bytes, "the attribute was not set");
  }
  reverse_kernel<<<1, 256, bytes>>>(x.data_ptr<float>(), out.data_ptr<float>(), int(x.numel()));
  if (x.is_cuda()) C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
