// run: x = rand(40, 70); got, want = transpose(x), x.t()
// launch: "transpose_kernel", (3, 2, 1), (32, 8, 1), 0, "PPii", (at(x), at(got), 40, 70)
#include <torch/extension.h>
#include "tiles.cuh"

__global__ void __launch_bounds__(TILE_SIDE * 8)
transpose_kernel(const float* x, float* out, int rows, int columns) {
  __shared__ tiles::Tile<float> tile;
  const int left = blockIdx.x * TILE_SIDE, top = blockIdx.y * TILE_SIDE;
#pragma unroll
  for (int y = threadIdx.y; y < TILE_SIDE; y += 8)
    if (top + y < rows && left + threadIdx.x < columns)
      tile.at(y, threadIdx.x) = x[(top + y) * columns + left + threadIdx.x];
  __syncthreads();
  for (int y = threadIdx.y; y < TILE_SIDE; y += 8)
    if (left + y < columns && top + threadIdx.x < rows)
      out[(left + y) * rows + top + threadIdx.x] = tile.at(threadIdx.x, y);
}

torch::Tensor transpose(torch::Tensor x) {
  auto out = x.new_empty({x.size(1), x.size(0)});
  LAUNCH_TILED(transpose_kernel, x.size(0), x.size(1), x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}
