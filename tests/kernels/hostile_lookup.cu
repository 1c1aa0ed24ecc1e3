// run: z = rand(32) + 1j * rand(32); got, want = hostile_lookup(z), z.exp().abs() + 65504 + 7
// launch: "lookup_kernelIN3c107complexIfEE", (1, 1, 1), (32, 1, 1), 0, "PP", (at(z), at(got))
// The kernel's meaning rests on overloads, specialisations and macros that it never names.
#include <torch/extension.h>

namespace hidden {
struct Tag {};
__device__ inline int found_by_argument(Tag) { return 1; }
template <class T> __device__ int operator+(Tag, T) { return 2; }
}  // namespace hidden

template <class T, class = void> struct HasScalarType : std::false_type {};
template <class T>
struct HasScalarType<T, std::void_t<decltype(c10::CppTypeToScalarType<T>::value)>> : std::true_type {};

template <class T> __global__ void lookup_kernel(const T* z, float* out) {
  // These are also the names of host functions, here and in torch.
  const auto [hostile_lookup, sum] = std::pair(found_by_argument(hidden::Tag{}), hidden::Tag{} + 0);
  int exp = hostile_lookup + sum + HasScalarType<at::Half>::value + c10::is_complex<T>::value;
  for (int step : {0, 1}) exp += step;
#if defined(C10_WARP_SIZE) && defined(TORCH_CHECK) && __CUDA_ARCH__ >= 500
  exp += 1;
#endif
  out[threadIdx.x] = std::abs(std::exp(z[threadIdx.x])) + std::numeric_limits<at::Half>::max() + exp;
}

torch::Tensor hostile_lookup(torch::Tensor z) {
  auto out = torch::empty(z.sizes(), z.options().dtype(torch::kFloat));
  lookup_kernel<<<1, z.numel()>>>(z.data_ptr<c10::complex<float>>(), out.data_ptr<float>());
  return out;
}
