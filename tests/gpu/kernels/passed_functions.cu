// run: x = rand(64); got, want = passed_functions(x, 3), (x * 3 + 1).square()
// launch: "each_index", (1, 1, 1), (64, 1, 1), 0, "i", (64,)
// launch: "each_value.*square", (1, 1, 1), (64, 1, 1), 0, "P", (at(got),)
// flags: --extended-lambda
// The host's and the device's code must agree on the names of a lambda and of a function.
#include <torch/extension.h>

template <class Body> __global__ void each_index(int size, Body body) {
  if (threadIdx.x < size) body(threadIdx.x);
}

template <class T> __device__ T square(const T& value) { return value * value; }

template <class T, T (*Function)(const T&)> __global__ void each_value(T* values) {
  values[threadIdx.x] = Function(values[threadIdx.x]);
}

torch::Tensor passed_functions(torch::Tensor x, float scale) {
  auto out = torch::empty_like(x);
  float *from = x.data_ptr<float>(), *to = out.data_ptr<float>();
  each_index<<<1, 64>>>(int(x.numel()), [=] __device__(int i) { to[i] = from[i] * scale + 1; });
  each_value<float, square<float>><<<1, 64>>>(to);
  return out;
}
