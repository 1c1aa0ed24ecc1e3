// run: x = rand(4); got, want = hostile_syntax(x.clone()), (x + 1) * 2 + 4
// launch: "step_kernelIiE", (1, 1, 1), (4, 1, 1), 0, "Pi", (at(got), 1)
// launch: "step_kernelIfE", (1, 1, 1), (4, 1, 1), 0, "Pff", (at(got), 2, 0)
// launch: "step_kernelIdE", (1, 1, 1), (4, 1, 1), 0, "Pd", (at(got), 4)
// Launches in odd places, text that only looks like one, and a variable with a constructor.
#include <torch/extension.h>
#include <sstream>

struct Counter {
  static inline int made = 0;
  int threads;
  Counter() : threads{4} { made++; }
};
static Counter offset;

template <class T> struct Box { T value; };
template <class T> std::ostream& operator<<(std::ostream& out, Box<T> box) { return out << box.value; }

template <class T> __global__ void step_kernel(float* x, T offset) { x[threadIdx.x] += offset; }
template <class T> __global__ void step_kernel(float* x, T scale, T shift = 0) {
  x[threadIdx.x] = x[threadIdx.x] * scale + shift;
}
template <> __global__ void step_kernel<double>(float* x, double offset) { x[threadIdx.x] += 1.0 * offset; }
__global__ void declared_first(float* x);

torch::Tensor hostile_syntax(torch::Tensor x) {
  std::ostringstream text;
  operator<<<int>(text, Box<int>{1}) << R"(k<<<1, 1>>>("}");)";
  TORCH_CHECK(Counter::made == 1 && text.str() == "1k<<<1, 1>>>(\"}\");", "the host code changed");
  float* data = x.data_ptr<float>();
  void (*table[])(float*, double) = {step_kernel<double>};
  if (x.numel() > 1 >> 1) (*(void (*)(float*, int))step_kernel<int>) << <1, offset.threads >> > (data, 1);
  else declared_first<<<1, 1>>>(data);
  [&] { return step_kernel<float><<<std::max<int>(1, 0), std::integral_constant<int, 4>::value>>>(
            data, 2.f, 0.f); }();
  for (int i = 0; i < 1; i++) table[i]<<<1, 4>>>(data, 4);
  return x;
}

__global__ void declared_first(float* x) { *x = 0; }
