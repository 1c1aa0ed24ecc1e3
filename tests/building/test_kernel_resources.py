"""What each kernel uses, beside what ptxas says, and its code as text."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest

import ferrule
from support import (
    REPOSITORY,
    ask_ferrule,
    need_package,
    need_tool,
    run,
    run_ferrule,
    wheel_toolkit,
    write,
)

SPILLING = (REPOSITORY / "examples/grader/submissions/spilling.cu").read_text()
OTHERS = """
__constant__ float table[100];
__device__ __noinline__ float pick(const float *x, int n) {
  float held[20];
  for (int i = 0; i < 20; i++) held[i] = x[i];
  return held[n];
}
extern "C" __global__ void calls(float *x, int n) { x[0] = pick(x, n); }
template <int N> __global__ void tile(float *x, int n) {
  __shared__ float shared[N];
  shared[threadIdx.x] = x[n] * table[n];
  __syncthreads();
  x[0] = shared[n];
}
template __global__ void tile<3>(float *, int);
template __global__ void tile<300>(float *, int);
"""
FIGURES = {
    "registers": r"Used (\d+) registers",
    "shared": r"(\d+) bytes smem",
    "stack": r"(\d+) bytes stack frame",
    "spill_stores": r"(\d+) bytes spill stores",
    "spill_loads": r"(\d+) bytes spill loads",
}


@pytest.fixture(autouse=True)
def toolkit():
    return wheel_toolkit()


def printed_by_ptxas(output):
    found = {}
    for part in output.split("Compiling entry function ")[1:]:
        symbol, architecture = re.match(r"'(\w+)' for '(\w+)'", part).groups()
        line = part[: part.index("\n", part.index("Used"))]
        numbers = {key: re.search(it, line) for key, it in FIGURES.items()}
        found[symbol, architecture] = {key: int(it[1]) if it else 0 for key, it in numbers.items()}
    return found


def figures(kernels):
    return {(it["symbol"], it["architecture"]): {key: it[key] for key in FIGURES} for it in kernels}


def test_the_figures_are_ptxass_on_a_build_and_on_a_hit(capsys):
    source = write(Path("k.cu"), SPILLING + SPILLING.replace("double", "float") + OTHERS)
    options = {"cuda_archs": "7.5;9.0;12.0", "cuda_flags": "-Xptxas -v"}
    with pytest.warns(match=r"spill to slower memory in mix\(double\*, int\) on sm_75 .* more"):
        built = ferrule.build("k", source, **options)
    hit = ferrule.build("k", source, verbose=True, **options)
    printed = capsys.readouterr().err
    kernels, expected = ferrule.kernels(built), printed_by_ptxas(printed)
    assert hit.cached and len(expected) == 15 and figures(kernels) == expected
    assert {it["constant"] for it in kernels} == {400} and "400 bytes cmem[3]" in printed
    arguments = {it["arguments"] for it in kernels if it["architecture"] == "sm_75"}
    assert arguments == set(map(int, re.findall(r"(\d+) bytes cmem\[0\]", printed)))

    assert ask_ferrule("inspect", hit.path)["libraries"][0]["kernels"] == kernels
    with zipfile.ZipFile("k.whl", "w") as wheel:
        wheel.write(hit.path, "k.so")
    assert (
        json.loads(run_ferrule("inspect", "k.whl", "--json").stdout)["libraries"][0]["kernels"]
        == kernels
    )
    text = run_ferrule("inspect", hit.path).stdout
    assert re.search(r"sm_90 +\d+ +1200 +400 +0 +0 +0  void tile<300>\(float\*, int\)\n", text)
    assert "warning: registers spill" in text


def test_an_older_toolkits_spills_are_unknown_and_not_zero():
    nvcc = need_tool("cuda-12/bin/nvcc")
    source = write(Path("k.cu"), SPILLING + OTHERS)
    command = f"{nvcc} -I{nvcc.parent}/../targets/x86_64-linux/include -arch=sm_90 -Xptxas -v"
    expected = printed_by_ptxas(run("sh", "-c", f"{command} -c {source} 2>&1"))
    for it in expected.values():
        it.update({"spill_stores": None, "spill_loads": None} if it["stack"] else {})
    assert len(expected) == 4 and figures(ferrule.kernels("k.o")) == expected


def test_an_edit_shows_what_changed(capsys):
    for size in 4, 8:
        text = OTHERS.replace("shared[N]", f"shared[N * {size}]").replace("tile<3>", "tile<300>", 1)
        source = write(Path("k.cu"), text[: text.rindex("template __global__")])
        ferrule.build("k", source, cuda_archs="9.0", cuda_flags="-rdc=true", verbose=True)
    change = "void tile<300>(float*, int) on sm_90: shared 4800 -> 9600"
    assert re.findall(".* -> .*", capsys.readouterr().err) == [change]
    assert ask_ferrule("explain", "k")["kernel_changes"] == [change]
    assert change in run_ferrule("explain", "k").stdout


def test_one_kernels_code_is_given_on_request(tmp_path, monkeypatch):
    need_package("triton")
    source = write(Path("k.cu"), OTHERS)
    built = ferrule.build("k", source, cuda_archs="8.0;9.0+PTX")
    ptx = ferrule.disassemble(built, "tile<3>", ptx=True)
    assert re.findall(r"\.entry (\w+)", ptx) == ["_Z4tileILi3EEvPfi"] and ptx.endswith("}")
    assert run_ferrule("inspect", built.path, "--ptx", "tile<3>").stdout == f"{ptx}\n"
    code = run_ferrule("inspect", built.path, "--sass", "calls").stdout
    assert re.findall(r"^// (sm_\d+)", code, re.MULTILINE) == ["sm_80", "sm_90"]
    assert "EXIT" in code and "BAR.SYNC" not in code
    assert "BAR.SYNC" in ferrule.disassemble(built.path, "_Z4tileILi3EEvPfi")

    with pytest.raises(ValueError, match=r"(?s)several kernels are named `tile`.*tile<300>"):
        ferrule.disassemble(built, "tile")
    with pytest.raises(ValueError, match=r"(?s)no kernel is named `pick`.*calls"):
        ferrule.disassemble(built, "pick")
    with pytest.raises(ValueError, match=r"no CUDA kernel as PTX.*9.0\+PTX"):
        ferrule.disassemble(ferrule.build("k", source, cuda_archs="8.0"), "calls", ptx=True)
    with pytest.raises(OSError, match="is not an ELF library"):
        ferrule.kernels(source)
    monkeypatch.setattr("triton.__path__", [str(tmp_path)])
    if not shutil.which("nvdisasm"):
        with pytest.raises(ferrule.ToolchainError, match="pip install nvidia-cuda-nvdisasm"):
            ferrule.disassemble(built, "calls")
