"""Times a stream of new CUDA kernels whose flags and headers vary, and prints a Markdown table.

Each side starts with an empty cache, and each load runs in a new process, as in kernels.py.
"""

from __future__ import annotations

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from edit_loop import FERRULE, TORCH, environment

import kernels
from kernels import TVM_FFI

MAIN = "#include <torch/extension.h>\n"
# What stands in the place of torch's header, the flags for C++, and those for nvcc.
MIXES = [
    (MAIN, "", "-O3 --use_fast_math"),
    (MAIN, "", ""),
    (MAIN + "#include <ATen/cuda/CUDAContext.h>\n", "-O3", "-O3 -lineinfo"),
    ("", "-O2", "-O2"),
    (MAIN + "#include <cuda_fp16.h>\n", "", "-O3 -U__CUDA_NO_HALF_OPERATORS__"),
    (MAIN + "#include <cub/cub.cuh>\n", "-O3", "-O3"),
    ("constexpr int tile = 16;\n" + MAIN, "-O3 -g", "-O3 -DSTAGES=2"),
]


def stream(side: str, folder: Path) -> list[float]:
    """Two rounds of the mixes. torch builds only one kernel for each of its two main headers."""
    variables = environment(side, "cuda", folder)
    variables.update(TVM_FFI_CACHE_DIR=str(folder / "tvm"), TVM_FFI_CUDA_ARCH_LIST="9.0")
    times: list[float] = []
    by_header: dict[bool, float] = {}
    for number, (start, cflags, nvcc) in enumerate(MIXES * 2):
        if side == TORCH and (MAIN in start) in by_header:
            times.append(by_header[MAIN in start])
            continue
        kernel = kernels.new_kernel(side, number)
        kernel["source"] = kernel["source"].replace(MAIN, start)
        kernel["flags"] = cflags.split(), nvcc.split()
        job = json.dumps([side, str(folder), kernel])
        printed = subprocess.check_output(
            [sys.executable, kernels.__file__, "--one", job], env=variables
        )
        times.append(float(printed.split()[-1]))
        by_header[MAIN in start] = times[-1]
        print(side, number, f"{times[-1]:.2f}", file=sys.stderr)
    return times


def main() -> None:
    sides = sys.argv[1:] or [TORCH, TVM_FFI, FERRULE]
    figures = []
    for side in sides:
        folder = Path(tempfile.mkdtemp())
        try:
            times = stream(side, folder)
        finally:
            # A prelude's maker ends once its cache is gone, and may write there until then.
            shutil.rmtree(folder.rename(folder.with_suffix(".used")), ignore_errors=True)
        figures.append([times[0], max(times), statistics.median(times[len(MIXES) :]), sum(times)])
    print("| Load |", " | ".join(sides), "| Ratio |\n|---|" + "---:|" * (len(sides) + 1))
    labels = "The first", "The slowest", "The median of the second round", "All together"
    for label, row in zip(labels, zip(*figures)):
        cells = [f"{it:.0f} s" for it in row]
        print("|", " | ".join([label, *cells, f"{row[0] / row[-1]:.2g}"]), "|")


if __name__ == "__main__":
    main()
