"""Builds every kernel in a folder, and says of each whether it compiles and what it uses.

pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm,cudart]'
python grade.py submissions
"""

import argparse
import warnings
from pathlib import Path

import ferrule


def verdict(result: "ferrule.Build | Exception") -> str:
    if isinstance(result, ferrule.BuildTimeoutError):
        return "too slow to compile"
    if isinstance(result, ferrule.ToolchainError):
        raise result  # This is the machine's fault, and not the submission's.
    if isinstance(result, Exception):
        return f"does not compile: {str(getattr(result, 'diagnostic', result)).splitlines()[0]}"
    kernels = ferrule.kernels(result)
    if not kernels:
        return "has no kernel"
    spilled = sum(it["spill_stores"] or 0 for it in kernels)
    registers = max(it["registers"] for it in kernels)
    return f"{'spills' if spilled else 'passes'}, with {registers} registers"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--timeout", type=float, default=60, help="the seconds that each may take")
parser.add_argument("--architecture", default="9.0")
options = parser.parse_args()

warnings.filterwarnings("ignore", "ferrule: registers spill")
files = sorted(options.folder.glob("*.cu"))
common = {"cuda_archs": options.architecture, "timeout": options.timeout}
requests = [{"name": f"entry_{n}", "sources": file, **common} for n, file in enumerate(files)]
for index, result in ferrule.build_many(requests, as_completed=True):
    print(f"{files[index].name}: {verdict(result)}", flush=True)
