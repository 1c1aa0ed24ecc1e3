"""Runs a Triton kernel, with Ferrule's C builder or Triton's own. Usage: ferrule|own cuda|cpu

With `cpu`, it compiles the kernel and loads its C modules against a stand-in driver.
"""

import ctypes
import os
import re
import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver

import ferrule
from gpu.saving import save
from support import run, write

BLOCK = 256


@triton.jit
def multiply_add(x, y, out, size, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    inside = at < size
    tl.store(out + at, tl.load(x + at, mask=inside) * tl.load(y + at, mask=inside) + 1, mask=inside)


def load_stand_in_driver():
    """Each of its functions returns CUDA_ERROR_NO_DEVICE."""
    header = Path(driver.__file__).with_name("include") / "cuda.h"
    names = set(re.findall(r"\bcu[A-Z]\w+", header.read_text()))
    source = write(Path("driver.c"), "".join(f"int {it}(void) {{ return 100; }}\n" for it in names))
    run("cc", "-shared", "-fPIC", source, "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1")
    ctypes.CDLL("./libcuda.so.1")
    os.environ["TRITON_LIBCUDA_PATH"] = os.getcwd()


def compile_only():
    types = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "size": "i32", "block": "constexpr"}
    source = triton.compiler.ASTSource(multiply_add, types, {"block": BLOCK})
    kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    driver.CudaUtils()
    triton.runtime.driver.set_active(driver.CudaDriver())
    driver.CudaLauncher(source, kernel.metadata)


def main(way, device):
    if device == "cpu":
        load_stand_in_driver()
    if way == "ferrule":
        ferrule.install()
    torch.manual_seed(0)
    x, y = torch.rand(2, 1000, device=device)
    got = torch.zeros_like(x)
    start = time.perf_counter()
    if device == "cpu":
        compile_only()
    else:
        multiply_add[(triton.cdiv(len(x), BLOCK),)](x, y, got, len(x), block=BLOCK)
        torch.cuda.synchronize()
    save(build_seconds=time.perf_counter() - start, got=got.cpu(), want=(x * y + 1).cpu())
    library = Path(driver.CudaUtils().load_binary.__self__.__file__).resolve()
    save(is_ferrules=library.is_relative_to(Path(os.environ["FERRULE_CACHE_DIR"]).resolve()))


if __name__ == "__main__":
    main(*sys.argv[1:])
