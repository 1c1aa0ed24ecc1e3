"""Times new and edited CUDA kernels with Ferrule and its peers, and prints a Markdown table.

Each side starts with an empty cache, and each load runs in a new process. The clock runs from the
loader's import to the loaded module. A fresh constant must stand in each library's device code.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edit_loop import FERRULE, OURS, PEER, TORCH, WITH_PCH, environment

FEW_HEADERS, TVM_FFI = "torch, `no_implicit_headers`", "tvm-ffi"
SIDES = TORCH, WITH_PCH, FEW_HEADERS, TVM_FFI, FERRULE
FLAGS = ["--no-compress"]
BATCH = 20
# More flags for C++, and for nvcc.
Flags = tuple[Sequence[str], Sequence[str]]
# Each is the body of an unrelated kernel.
BODIES = [
    "out[i] = x[i] > 0 ? x[i] : by * expm1f(x[i]);",
    "out[i] = x[i] * 0.5f * (1 + erff(x[i] * by));",
    (
        "float sum = x[i];\n"
        "for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);\n"
        "out[i] = sum * by;"
    ),
    (
        "__shared__ float tile[256];\n"
        "tile[threadIdx.x] = x[i];\n"
        "__syncthreads();\n"
        "out[i] = tile[255 - threadIdx.x] + by;"
    ),
    "atomicAdd(out + i % 64, powf(x[i], by));",
    (
        "float sum = 0;\n"
        "for (int j = max(i - 3, 0); j < min(i + 4, size); j++) sum += x[j];\n"
        "out[i] = sum / by;"
    ),
    "out[i] = by * log1pf(expf(x[i] / by));",
    "out[size - 1 - i] = sinf(x[i]) * rsqrtf(by + i);",
]
KERNEL = """
__global__ void FUNCTION_kernel(const float* x, float* out, float by, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size || i == MARK) return;
  BODY
}
"""
DECLARATION = "at::Tensor FUNCTION(at::Tensor x, double by)"
HOST = """ {
  TORCH_CHECK(x.is_contiguous(), "x must be contiguous");
  auto out = at::empty_like(x);
  const int threads = 256;
  FUNCTION_kernel<<<x.numel() / threads + 1, threads>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), by, x.numel());
  return out;
}
"""
TVM_FFI_HOST = """
void FUNCTION(tvm::ffi::TensorView x, tvm::ffi::TensorView out, double by) {
  TVM_FFI_ICHECK(x.IsContiguous()) << "x must be contiguous";
  const int threads = 256;
  FUNCTION_kernel<<<x.numel() / threads + 1, threads>>>(
      (float*)x.data_ptr(), (float*)out.data_ptr(), by, x.numel());
}
"""
MODULE = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("FUNCTION", &FUNCTION); }\n'
# What `no_implicit_headers` needs in place of <torch/extension.h>.
TENSOR_HEADERS = "#include <ATen/core/Tensor.h>\n#include <ATen/ops/empty_like.h>\n"
BINDING_HEADERS = "#include <torch/csrc/utils/pybind.h>\n#include <torch/csrc/Exceptions.h>\n"
EDITS = {
    "An added line": ("  if (i >=", "  __syncwarp();\n  if (i >="),
    "An edit to the host code": ("threads = 256", "threads = 128"),
    "A typo": ("threadIdx", "thredIdx"),
}


def new_kernel(side: str, number: int, is_file: bool = False) -> dict[str, Any]:
    name, mark = f"op_{number}", 0x5E000001 + 2 * random.randrange(1 << 22)
    if side == TVM_FFI:
        source = KERNEL + TVM_FFI_HOST
    else:
        headers = TENSOR_HEADERS + BINDING_HEADERS * is_file
        start = headers if side == FEW_HEADERS else "#include <torch/extension.h>\n"
        source = start + KERNEL + DECLARATION + HOST + MODULE * is_file
    for word, text in ("BODY", BODIES[number % len(BODIES)]), ("MARK", mark), ("FUNCTION", name):
        source = source.replace(word, str(text))
    return {"name": name, "source": source, "mark": mark, "is_file": is_file}


def load_library(
    side: str, name: str, source: str, is_file: bool, folder: Path, flags: Flags
) -> Path:
    given = {"extra_cflags": list(flags[0]), "extra_cuda_cflags": [*FLAGS, *flags[1]]}
    if side == TVM_FFI:
        cpp = importlib.import_module("tvm_ffi.cpp")
        path = cpp.build_inline(name, cuda_sources=source, functions=name, **given)
        importlib.import_module("tvm_ffi").load_module(path)
        return Path(path)
    loader = importlib.import_module(OURS if side == FERRULE else PEER)
    if is_file:
        (folder / f"{name}.cu").write_text(source)
        return Path(loader.load(name, str(folder / f"{name}.cu"), **given).__file__)
    declaration = (
        BINDING_HEADERS * (side == FEW_HEADERS) + DECLARATION.replace("FUNCTION", name) + ";"
    )
    options = {"use_pch": side == WITH_PCH, "no_implicit_headers": side == FEW_HEADERS}
    module = loader.load_inline(name, declaration, source, functions=name, **given, **options)
    return Path(module.__file__)


def check_mark(library: Path, mark: int) -> None:
    if mark.to_bytes(4, "little") not in library.read_bytes():
        sys.exit(f"{library} has stale code")


def time_one_load(
    side: str,
    folder: Path,
    name: str,
    source: str,
    mark: int,
    is_file: bool,
    flags: Flags = ((), ()),
) -> float:
    importlib.import_module("torch")
    start = time.perf_counter()
    try:
        library = load_library(side, name, source, is_file, folder, flags)
    except RuntimeError as error:
        if "thredIdx" not in str(error):
            raise
        return time.perf_counter() - start
    seconds = time.perf_counter() - start
    check_mark(library, mark)
    return seconds


def time_a_batch() -> float:
    importlib.import_module("torch")
    kernels = [new_kernel(FERRULE, 100 + number) for number in range(BATCH)]
    requests = [
        {
            "name": it["name"],
            "cpp_source": DECLARATION.replace("FUNCTION", it["name"]) + ";",
            "cuda_source": it["source"],
            "functions": [it["name"]],
            "deps": ["torch"],
            "cuda_flags": FLAGS,
        }
        for it in kernels
    ]
    start = time.perf_counter()
    builds = importlib.import_module("ferrule").build_many(requests)
    seconds = time.perf_counter() - start
    for build, kernel in zip(builds, kernels):
        if isinstance(build, Exception):
            raise build
        check_mark(build.path, kernel["mark"])
    return seconds


def session(side: str, folder: Path) -> dict[str, float]:
    variables = environment(side, "cuda", folder)
    variables.update(TVM_FFI_CACHE_DIR=str(folder / "tvm"), TVM_FFI_CUDA_ARCH_LIST="9.0")

    def run(kernel: dict[str, Any] | None) -> float:
        command = [sys.executable, __file__, "--one", json.dumps([side, str(folder), kernel])]
        seconds = float(subprocess.check_output(command, env=variables).split()[-1])
        print(side, kernel["name"] if kernel else "batch", f"{seconds:.2f}", file=sys.stderr)
        return seconds

    # Ferrule's first three kernels come before most of what it reuses. torch's all cost the same.
    count = len(BODIES) if side in (FERRULE, TVM_FFI) else 2
    kernels = [new_kernel(side, number) for number in range(count)]
    times = [run(kernel) for kernel in kernels]
    figures = {
        "The first kernel": times[0],
        "The second kernel": times[1],
        "A new kernel": statistics.median(times[3:] or times[1:]),
    }
    edited = kernels[0]
    for label, (old, new) in EDITS.items():
        edited = {**edited, "source": edited["source"].replace(old, new)}
        figures[label] = run(edited)
    if side not in (TVM_FFI, WITH_PCH):
        figures["A new file with its own bindings"] = run(new_kernel(side, count, is_file=True))
    if side == FERRULE:
        print(f"build_many: {BATCH * 60 / run(None):.0f} kernels a minute\n")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    if job := parser.parse_args().one:
        side, folder, kernel = job
        print(time_one_load(side, Path(folder), **kernel) if kernel else time_a_batch())
        return
    if not importlib.util.find_spec("tvm_ffi"):
        sys.exit("this needs tvm-ffi: pip install apache-tvm-ffi")
    figures = {}
    for side in reversed(SIDES):
        try:
            with tempfile.TemporaryDirectory() as folder:
                figures[side] = session(side, Path(folder))
        finally:
            if side == WITH_PCH:  # torch leaves it among its own headers.
                importlib.import_module(PEER).remove_extension_h_precompiler_headers()
    print("| Load |", " | ".join(SIDES), "| Ratio |\n|---|" + "---:|" * (len(SIDES) + 1))
    for label, seconds in figures[FERRULE].items():
        cells = [
            f"{figures[side][label]:.3g} s" if label in figures[side] else "" for side in SIDES
        ]
        print("|", " | ".join([label, *cells, f"{figures[TORCH][label] / seconds:.2g}"]), "|")


if __name__ == "__main__":
    main()
