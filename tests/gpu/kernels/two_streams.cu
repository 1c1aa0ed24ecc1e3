// run: x = rand(64); got, want = two_streams(x), 2 * x + 2
// launch: "twice_kernel", (1, 1, 1), (64, 1, 1), 0, "PP", (at(x), at(got))
// launch: "increment_kernel", (1, 1, 1), (64, 1, 1), 0, "P", (at(got),)
// A graph captures the second launch only if that launch goes to the stream that it names.
#include <torch/extension.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

__global__ void twice_kernel(const float* x, float* out) { out[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void increment_kernel(float* x) { x[threadIdx.x] += 1; }

torch::Tensor two_streams(torch::Tensor x) {
  auto out = torch::empty_like(x);
  cudaStream_t first = nullptr, second = nullptr;
  cudaEvent_t doubled = nullptr;
  if (x.is_cuda()) {
    c10::cuda::getCurrentCUDAStream().synchronize();
    first = c10::cuda::getStreamFromPool().stream();
    second = c10::cuda::getStreamFromPool().stream();
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&doubled, cudaEventDisableTiming));
  }
  twice_kernel<<<1, 64, 0, first>>>(x.data_ptr<float>(), out.data_ptr<float>());
  if (x.is_cuda()) {
    C10_CUDA_CHECK(cudaEventRecord(doubled, first));
    C10_CUDA_CHECK(cudaStreamWaitEvent(second, doubled, 0));
    C10_CUDA_CHECK(cudaStreamBeginCapture(second, cudaStreamCaptureModeRelaxed));
  }
  increment_kernel<<<1, 64, 0, second>>>(out.data_ptr<float>());
  if (!x.is_cuda()) return out;

  cudaGraph_t graph = nullptr;
  size_t nodes = 0;
  C10_CUDA_CHECK(cudaStreamEndCapture(second, &graph));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  C10_CUDA_CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
  TORCH_CHECK(nodes == 1, "the stream got ", nodes, " launches");

  cudaGraphExec_t replay = nullptr;
  C10_CUDA_CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  for (int i = 0; i < 2; i++) C10_CUDA_CHECK(cudaGraphLaunch(replay, second));
  C10_CUDA_CHECK(cudaStreamSynchronize(second));
  C10_CUDA_CHECK(cudaGraphExecDestroy(replay));
  C10_CUDA_CHECK(cudaGraphDestroy(graph));
  C10_CUDA_CHECK(cudaEventDestroy(doubled));
  return out;
}
