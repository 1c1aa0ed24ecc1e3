"""Times an editing session with Ferrule and with torch's loader, and prints a Markdown table.

Each side starts with an empty cache and loads a run of revisions, each in a new process and under
a new name. The clock runs from the import of the loader to the loaded module, so `import torch` is
left out. Every module is checked to hold its own revision.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEER, OURS = "torch.utils.cpp_extension", "ferrule.torch"
SIDES = "torch", "torch, `use_pch`", "torch, ccache", "Ferrule"
TORCH, WITH_PCH, WITH_CCACHE, FERRULE = SIDES
WORKLOADS = {"gcc": "C++, gcc", "clang": "C++, clang", "cuda": "CUDA"}
# kernels.py covers CUDA in more detail.
DEFAULT_WORKLOADS = ["gcc", "clang"]
# Ferrule's edits get quicker once its precompiled header is ready. The others' all cost the same.
REVISIONS = {FERRULE: 8}
EARLY_EDITS = 4
WARM_LOADS = 5

CPP = """
torch::Tensor scale(torch::Tensor x) {
  TORCH_CHECK(x.dim() == 1, "x must be a vector");
  auto out = x.contiguous().clone();
  AT_DISPATCH_FLOATING_TYPES(out.scalar_type(), "scale", [&] {
    for (scalar_t *at = out.data_ptr<scalar_t>(), *end = at + out.numel(); at != end; at++)
      *at *= MARK;
  });
  return out;
}
"""
CUDA = """
__global__ void scale_kernel(int* values, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) values[i] *= MARK;
}
torch::Tensor scale(torch::Tensor x) {
  auto out = x.contiguous().clone();
  scale_kernel<<<out.numel() / 128 + 1, 128>>>(out.data_ptr<int>(), out.numel());
  return out;
}
"""


def memory_in_use(field: str) -> float:
    """In MB."""
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) / 1000


def time_one_load(side: str, workload: str, name: str, revision: int) -> list[float]:
    """The seconds for a load, and the rise in peak memory."""
    torch = importlib.import_module("torch")
    mark, before = 0x6A3B2C11 + revision, memory_in_use("VmRSS:")
    if workload == "cuda":
        sources = ["torch::Tensor scale(torch::Tensor x);", CUDA.replace("MARK", str(mark))]
        options = {"extra_cuda_cflags": ["--no-compress"]}
    else:
        sources, options = [CPP.replace("MARK", str(mark))], {"extra_cflags": ["-O2"]}
    start = time.perf_counter()
    load_inline = importlib.import_module(OURS if side == FERRULE else PEER).load_inline
    module = load_inline(name, *sources, functions="scale", use_pch=side == WITH_PCH, **options)
    seconds = time.perf_counter() - start
    memory = memory_in_use("VmHWM:") - before
    if workload == "cuda":  # With no GPU to run it on, look for the constant in the kernel.
        is_current = mark.to_bytes(4, "little") in Path(module.__file__).read_bytes()
    else:
        is_current = module.scale(torch.ones(1, dtype=torch.float64)).item() == mark
    if not is_current:
        sys.exit(f"{side} gave stale code")
    return [seconds, memory]


def environment(side: str, workload: str, folder: Path) -> dict[str, str]:
    variables = {
        **os.environ,
        "FERRULE_CACHE_DIR": str(folder / "ferrule"),
        "TORCH_EXTENSIONS_DIR": str(folder / "torch"),
        "CCACHE_DIR": str(folder / "ccache"),
        "TORCH_CUDA_ARCH_LIST": "9.0",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CXX": (find_clang() if workload == "clang" else None) or "g++",
    }
    if side == WITH_CCACHE:  # torch finds it by itself. These let it hit across folders.
        variables.update(CCACHE_BASEDIR=str(folder), CCACHE_NOHASHDIR="1")
    else:
        variables.update(TORCH_NO_COMPILER_WRAPPER="1")
    if side != FERRULE and workload == "cuda":
        # torch needs to be shown NVIDIA's wheels, and a name for their runtime.
        home = Path(importlib.import_module(OURS).CUDA_HOME)
        for runtime in sorted(home.glob("lib/libcudart.so.*"))[:1]:
            (folder / "libcudart.so").symlink_to(runtime)
        variables.update(CUDA_HOME=str(home), LIBRARY_PATH=str(folder))
    return variables


def load(side: str, workload: str, name: str, revision: int, variables: dict) -> list[float]:
    command = [sys.executable, __file__, "--one", side, workload, name, str(revision)]
    return json.loads(subprocess.check_output(command, env=variables).splitlines()[-1])


def session(side: str, workload: str) -> dict[str, float]:
    folder = Path(tempfile.mkdtemp())
    variables, count = environment(side, workload, folder), REVISIONS.get(side, 2)
    try:
        loads = [load(side, workload, f"scale_{it}", it, variables) for it in range(count)]
        builds = [seconds for seconds, _ in loads]
        renamed = load(side, workload, "renamed", count - 1, variables)[0]
        warm = [load(side, workload, "renamed", count - 1, variables) for _ in range(WARM_LOADS)]
        memory = f"at most {max(it[1] for it in loads):.0f} MB more memory"
        print(workload, side, *(f"{it:.1f}" for it in builds), memory, file=sys.stderr)
        return {
            "First build": builds[0],
            "Early edit": statistics.median(builds[1 : 1 + EARLY_EDITS]),
            "Edit": builds[-1],
            "New name": renamed,
            "Unchanged": statistics.median(it[0] for it in warm),
        }
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if side == WITH_PCH:  # torch leaves it among its own headers.
            importlib.import_module(PEER).remove_extension_h_precompiler_headers()


def find_clang() -> str | None:
    names = ["clang++", *(f"clang++-{version}" for version in range(30, 13, -1))]
    return next(filter(None, map(shutil.which, names)), None)


def print_table(figures: dict[str, dict[str, dict[str, float]]]) -> None:
    """`figures` are by workload, side and load. The ratio is plain torch's time over Ferrule's."""
    print(f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores\n")
    print("| Workload | Load |", " | ".join(SIDES), "| Ratio |\n|---|---|" + "---:|" * 5)
    for workload, sides in figures.items():
        for kind, seconds in sides[FERRULE].items():
            times = [sides[side][kind] if side in sides else None for side in SIDES]
            cells = [f"{it:.3g} s" if it >= 0.1 else f"{it * 1000:.3g} ms" for it in times if it]
            cells = [cells.pop(0) if it else "" for it in times]
            ratio = sides[TORCH][kind] / seconds
            print("|", " | ".join([workload, kind, *cells, f"{ratio:.{ratio < 10:d}f}"]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS, action="append", help="run just this workload")
    parser.add_argument("--one", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        *names, revision = arguments.one
        print(json.dumps(time_one_load(*names, int(revision))))
        return
    workloads = arguments.only or DEFAULT_WORKLOADS
    if not shutil.which("ccache") or ("clang" in workloads and not find_clang()):
        sys.exit("this needs ccache and clang")
    figures = {}
    for workload in workloads:
        # torch precompiles only with gcc.
        sides = [side for side in SIDES if (side, workload) != (WITH_PCH, "clang")]
        figures[WORKLOADS[workload]] = {side: session(side, workload) for side in sides}
    print_table(figures)


if __name__ == "__main__":
    main()
