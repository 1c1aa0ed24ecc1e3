// run: x = rand(6, 300).half(); got, want = row_max(x), x.amax(1)
// launch: "row_max_kernelIN3c104HalfE", (6, 1, 1), (32, 1, 1), 0, "PPi", (at(x), at(got), 300)
#include <torch/extension.h>
#include <cooperative_groups.h>
#include <algorithm>
#include <limits>

namespace cg = cooperative_groups;

template <class T> __global__ void row_max_kernel(const T* x, T* out, int width) {
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  float top = std::numeric_limits<T>::lowest();
  for (int i = warp.thread_rank(); i < width; i += warp.size())
    top = std::max<float>(top, x[blockIdx.x * width + i]);
  for (int step = 16; step > 0; step /= 2) top = max(top, warp.shfl_xor(top, step));
  if (warp.thread_rank() == 0) out[blockIdx.x] = top;
}

torch::Tensor row_max(torch::Tensor x) {
  auto out = x.new_empty({x.size(0)});
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "row_max", ([&] {
    row_max_kernel<<<x.size(0), 32>>>(x.const_data_ptr<scalar_t>(), out.data_ptr<scalar_t>(),
                                      int(x.size(1)));
  }));
  return out;
}
