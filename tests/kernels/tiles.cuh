#pragma once

#define TILE_SIDE 32
#define LAUNCH_TILED(kernel, rows, columns, ...)                                      \
  do {                                                                                \
    const dim3 grid(tiles::count(columns), tiles::count(rows));                       \
    kernel<<<grid, dim3(TILE_SIDE, 8)>>>(__VA_ARGS__, rows, columns);                 \
  } while (0)

namespace tiles {
__host__ __device__ inline int count(int size) { return (size + TILE_SIDE - 1) / TILE_SIDE; }

template <class T> struct Tile {
  T values[TILE_SIDE][TILE_SIDE + 1];
  __device__ T& at(int row, int column);
};

template <class T> __device__ T& Tile<T>::at(int row, int column) { return values[row][column]; }
}  // namespace tiles
