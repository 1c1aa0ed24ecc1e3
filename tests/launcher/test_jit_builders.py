"""Builders that compile while a program runs, each with an empty cache of its own."""

import os
import sys
from pathlib import Path

import pytest

from reports import applied, last_report
from support import (
    counts,
    driver_stub,
    module_text,
    need_package,
    need_tool,
    run,
    wheel_toolkit,
    write,
)

STARTS = {
    "run": ([sys.executable, "-m", "ferrule", "run", "--", sys.executable], ""),
    "install": ([sys.executable], "import ferrule; ferrule.install()\n"),
}
TVM_FFI = """import sys, tvm_ffi.cpp
kernel = '#include "value.h"\\n__global__ void k() {}\\nint value() { return VALUE; }'
options = {"functions": "value", "extra_include_paths": [sys.argv[1]]}
module = tvm_ffi.cpp.load_inline("tiny", cpp_sources="int value();", cuda_sources=kernel, **options)
print(module.value())
"""
# flash-attention 3 replaces the function in this way.
OWN_NINJA_FILE = """import sys, torch.utils.cpp_extension as builder
write = builder._write_ninja_file
builder._write_ninja_file = lambda *arguments, **options: write(*arguments, **options)
print(builder.load("tiny", [f"{sys.argv[1]}/main.cpp"]).value())
"""
FLASHINFER = """from flashinfer.jit.quantization import gen_quantization_module
print(gen_quantization_module().build_and_load().packbits is not None)
"""
OWN_FLASHINFER_MODULE = """import ctypes, pathlib, sys
from flashinfer.jit.core import gen_jit_spec
source = pathlib.Path(sys.argv[1], "tiny.cu")
source.write_text('#include "value.h"\\nextern "C" int value() { return VALUE; }')
spec = gen_jit_spec("tiny", [source])
spec.build(verbose=False)
print(ctypes.CDLL(spec.get_library_path()).value())
"""
# A header on the search path stands in for an edit to one of torch's.
INDUCTOR = """import os, sys, torch
os.environ["TMPDIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = sys.argv[1]
value = open(f"{sys.argv[1]}/value.h").read().split()[-1]
os.environ["CPLUS_INCLUDE_PATH"] = os.getcwd()
with open("omp.h", "w") as header:
    header.write(f"#pragma once\\n#include_next <omp.h>\\nint edited_header = {value};")
torch._inductor.config.cpp.vec_isa_ok = False
result = torch.compile(lambda x: x * 2 + 1)(torch.ones(3))
assert result.tolist() == [3, 3, 3]
import ctypes, glob
assert not glob.glob(f"{sys.argv[1]}/**/*.gch", recursive=True)
(library,) = glob.glob(f"{sys.argv[1]}/*/*.main.so")
print(ctypes.c_int.in_dll(ctypes.CDLL(library), "edited_header").value)
"""


@pytest.fixture
def start_anew(tmp_path, monkeypatch):
    """Runs code in a new folder, and gives its last line with the hits and builds that it took."""
    wheel_toolkit()
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=":")
    for name in "TVM_FFI_CUDA_ARCH_LIST", "FLASHINFER_CUDA_ARCH_LIST":
        monkeypatch.setenv(name, "9.0")

    def start(how, code, name, value=1):
        folder, before = Path(name).absolute(), counts()
        write(folder / "value.h", f"#define VALUE {value}\n")
        write(folder / "main.cpp", module_text())
        for variable in "TVM_FFI_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "FLASHINFER_WORKSPACE_BASE":
            monkeypatch.setenv(variable, f"{folder}-cache")
        command, opening = STARTS[how]
        if how == "install":
            # Only `ferrule run` finds NVIDIA's wheels for other builders.
            nvcc = Path(run(*STARTS["run"][0][:-1], "sh", "-c", "command -v nvcc").strip())
            command = ["env", f"CUDA_HOME={nvcc.parents[1]}", *command]
        printed = run(*command, "-c", opening + code, folder).splitlines()[-1]
        return printed, *(now - old for now, old in zip(counts()[:2], before))

    return start


@pytest.fixture
def builders(start_anew, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(need_tool("jit-builders")), prepend=":")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_stub(tmp_path / "driver")), prepend=":")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_tvm_ffi(start_anew, builders):
    assert start_anew("run", TVM_FFI, "first") == ("1", 0, 2)
    assert start_anew("install", TVM_FFI, "second") == ("1", 2, 0)
    assert start_anew("install", TVM_FFI, "edited", 2) == ("2", 1, 1)


def test_torch_with_a_programs_own_ninja_file(start_anew):
    need_package("torch")
    assert start_anew("run", OWN_NINJA_FILE, "first") == ("1", 0, 1)
    assert start_anew("install", OWN_NINJA_FILE, "second") == ("1", 1, 0)
    assert start_anew("install", OWN_NINJA_FILE, "edited", 2) == ("2", 0, 1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_flashinfer(start_anew, builders):
    printed, _, builds = start_anew("run", FLASHINFER, "first")
    assert printed == "True" and builds > 0
    assert start_anew("install", FLASHINFER, "second") == ("True", builds, 0)
    assert start_anew("run", OWN_FLASHINFER_MODULE, "own") == ("1", 0, 1)
    assert start_anew("run", OWN_FLASHINFER_MODULE, "copy") == ("1", 1, 0)
    assert start_anew("run", OWN_FLASHINFER_MODULE, "edited", 2) == ("2", 0, 1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_torch_compile(start_anew):
    need_package("torch")
    assert start_anew("run", INDUCTOR, "first") == ("1", 0, 1)
    name = next(Path("first").glob("*/*.main.cpp")).name
    assert applied(last_report(name)) == {name: {"precompiled_header"}}
    assert start_anew("install", INDUCTOR, "second") == ("1", 1, 0)
    assert start_anew("install", INDUCTOR, "edited", 2) == ("2", 0, 1)
