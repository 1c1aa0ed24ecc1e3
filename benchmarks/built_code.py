"""Times code that was built behind a prelude beside the same code from a plain compile.

Both are built at -O3 and run on one thread. Their rounds alternate, and the quickest counts.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import ferrule

FLAGS = "-O3 -mavx2 -mfma -mf16c -DCPU_CAPABILITY_AVX2 -fopenmp -DAT_PARALLEL_OPENMP"
# Alignment is fixed, since the same instructions differ by a tenth in speed from one address to
# another.
FLAGS += " -falign-functions=64 -falign-loops=64"
ROUNDS = 300
ROUND_SECONDS = 0.002
SOURCE = """
#include <torch/extension.h>
#include <ATen/Parallel.h>
#include <ATen/cpu/vec/vec.h>

void accessor(torch::Tensor x) {
  auto values = x.accessor<float, 2>();
  for (int64_t i = 0; i < x.size(0); i++)
    for (int64_t j = 0; j < x.size(1); j++) values[i][j] = values[i][j] * 0.5f + 1;
}
template <class T> void narrow(torch::Tensor x) {
  T* values = x.data_ptr<T>();
  for (int64_t i = 0; i < x.numel(); i++) values[i] = values[i] * T(0.5f) + T(1);
}
void parallel(torch::Tensor x) {
  float* values = x.data_ptr<float>();
  at::parallel_for(0, x.numel(), 1024, [&](int64_t begin, int64_t end) {
    for (auto i : c10::irange(begin, end)) values[i] = values[i] * 0.5f + 1;
  });
}
void vectorized(torch::Tensor x) {
  using Vector = at::vec::Vectorized<float>;
  float* values = x.data_ptr<float>();
  for (int64_t i = 0; i < x.numel(); i += Vector::size())
    at::vec::fmadd(Vector::loadu(values + i), Vector(0.5f), Vector(1.f)).store(values + i);
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("accessor", accessor);
  m.def("half", narrow<at::Half>);
  m.def("bfloat16", narrow<at::BFloat16>);
  m.def("parallel_for", parallel);
  m.def("vectorized", vectorized);
  m.def("empty_call", [](torch::Tensor x) { return x.dim(); });
}
"""


def load(source: Path, is_fast: bool) -> Any:
    os.environ["FERRULE_NO_FAST_PATHS"] = "" if is_fast else "1"
    arguments = "fast" if is_fast else "plain", source
    report = ferrule.build(*arguments, deps="torch", cflags=FLAGS).report
    assert (report["sources"][0]["fast_paths"]["prelude"]["status"] == "applied") == is_fast
    return ferrule.load(*arguments, deps="torch", cflags=FLAGS)


def quickest(functions: list[Any], argument: Any) -> list[float]:
    """Each function's nanoseconds for one call."""
    timers = [timeit.Timer("f(x)", globals={"f": it, "x": argument}) for it in functions]
    calls = int(ROUND_SECONDS / (timers[0].timeit(100) / 100)) + 1
    rounds = [[timer.timeit(calls) for timer in timers] for _ in range(ROUNDS)]
    return [min(times) / calls * 1e9 for times in zip(*rounds)]


def main() -> None:
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FERRULE_CACHE_DIR"] = f"{folder}/cache"
        warm = [sys.executable, "-m", "ferrule", "warm", f"--cflags={FLAGS}"]
        subprocess.run(warm, check=True, stdout=subprocess.DEVNULL)
        source = Path(folder, "loops.cpp")
        source.write_text(SOURCE)
        modules = load(source, is_fast=False), load(source, is_fast=True)
    print("| Function | Plain | Behind a prelude | Prelude / plain |\n|---|---:|---:|---:|")
    for name in "accessor", "half", "bfloat16", "parallel_for", "vectorized", "empty_call":
        values = torch.ones(256, 256, dtype=getattr(torch, name, torch.float))
        plain, fast = quickest([getattr(it, name) for it in modules], values)
        print(f"| `{name}` | {plain:,.0f} ns | {fast:,.0f} ns | {fast / plain:.2f} |")


if __name__ == "__main__":
    main()
