// run: a, b = rand(16, 16).half(), rand(16, 16).half(); got, want = tile_product(a, b), a.float() @ b.float()
// launch: "wmma_kernel", (1, 1, 1), (32, 1, 1), 0, "PPP", (at(a), at(b), at(got))
#include <cuda_fp16.h>
#include <torch/extension.h>
#include <mma.h>

__global__ void wmma_kernel(const half* a, const half* b, float* out) {
  using namespace nvcuda;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  wmma::fill_fragment(sum, 0.0f);
  wmma::load_matrix_sync(left, a, 16);
  wmma::load_matrix_sync(right, b, 16);
  wmma::mma_sync(sum, left, right, sum);
  wmma::store_matrix_sync(out, sum, 16, wmma::mem_row_major);
}

torch::Tensor tile_product(torch::Tensor a, torch::Tensor b) {
  auto out = torch::empty({16, 16}, a.options().dtype(torch::kFloat));
  const auto halves = [](torch::Tensor& it) { return reinterpret_cast<half*>(it.data_ptr<at::Half>()); };
  wmma_kernel<<<1, 32>>>(halves(a), halves(b), out.data_ptr<float>());
  return out;
}
