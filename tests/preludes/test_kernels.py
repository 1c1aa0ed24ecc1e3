"""The corpus of kernels with real torch, against plain nvcc and a stand-in runtime."""

import os
import re

import pytest

import corpus
from reports import applied, last_report
from support import REPOSITORY, device_code, need_package, run_python, wheel_toolkit

need_package("torch")

pytestmark = pytest.mark.slow

START = f"""
import pathlib, sys
sys.path.insert(0, {str(REPOSITORY / "tests")!r})
import corpus, reports
runtime = corpus.Runtime(".")
import torch
from ferrule.torch import load, load_inline
"""
DECLARATION = "torch::Tensor axpy(double a, torch::Tensor x, torch::Tensor y);"
AXPY = (corpus.FOLDER / "axpy.cu").read_text()


@pytest.fixture(autouse=True)
def preludes(warm_shared_cache, monkeypatch):
    wheel_toolkit()
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0+PTX")
    assert 0 < sum(map(os.path.getsize, warm_shared_cache("--dep", "cuda"))) < 1.5e9


def build_and_check(names, *flags):
    """Builds these kernels as one source, and gives what the build printed."""
    printed = run_python(f"""{START}
sys.stderr = sys.stdout
source = corpus.with_bindings({names}, pathlib.Path.cwd())
module = load({names[0]!r}, [str(source)], extra_cuda_cflags={list(flags)}, verbose=True)
for name in {names}:
    runtime.check(name, module)
""")
    assert "cuda_split" in applied(last_report(names[0]))["kernels.cu"]
    return printed


@pytest.mark.parametrize(
    "names",
    [corpus.NAMES, *(pytest.param([it], marks=pytest.mark.exhaustive) for it in corpus.NAMES)],
    ids=["all", *corpus.NAMES],
)
def test_the_kernels_are_plain_nvccs_and_are_launched_rightly(names, monkeypatch):
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    printed = build_and_check(names, "-lineinfo")
    count = re.search(r"has the device code of a plain compile, in all (\d+) functions", printed)
    assert int(count[1]) >= 2 * len(names) and "warning" not in printed


def test_generated_bindings_are_pybind11s():
    printed = run_python(f"""{START}
module = load_inline("inline", {DECLARATION!r}, {AXPY!r}, functions={{"axpy": "Adds."}})
runtime.check("axpy", module)
print(module.axpy.__doc__)
for arguments in (1, torch.ones(1), torch.ones(2)), ("a", 1, 2), (1, *torch.ones(2, 2).int()):
    try:
        module.axpy(*arguments)
    except Exception as error:
        print(type(error).__name__, str(error).splitlines()[0])
""")
    signature, *lines = filter(None, printed.splitlines())
    assert re.fullmatch(r"axpy\(arg0: .*, arg2: torch.Tensor\) -> torch.Tensor", signature)
    assert lines == [
        "Adds.",
        "RuntimeError the shapes differ: [1] and [2]",
        "TypeError axpy(): incompatible function arguments. "
        "The following argument types are supported:",
        "RuntimeError expected scalar type Float but found Int",
    ]
    paths = applied(last_report("inline"))
    assert "prelude" in paths["main.cpp"] and "cuda_split" in paths["cuda.cu"]


def test_a_class_template_that_launches_is_split_beside_its_bindings():
    source = """#include <torch/extension.h>
    template <class T> __global__ void fill(T value) {}
    template <class T> struct Filler { T run(T value) { fill<<<1, 1>>>(value); return value; } };
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
      py::class_<Filler<int>>(m, "Filler").def(py::init<>()).def("run", &Filler<int>::run);
    }"""
    printed = run_python(f"""{START}
pathlib.Path("filler.cu").write_text({source!r})
load("filler", ["filler.cu"]).Filler
print(*runtime.names.values())
""")
    assert "_Z4fillIiEvT_" in printed
    assert "cuda_split" in applied(last_report("filler"))["filler.cu"]


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("threadIdx", "thredIdx", "thredIdx"),
        ("empty_like", "emty_like", "emty_like"),
        ("y[i]);", "y[i];", "is not closed"),
    ],
)
def test_a_mistake_is_reported_without_a_plain_compile(right, wrong, named):
    source = AXPY.replace(right, wrong)
    printed = run_python(f"""{START}
try:
    load_inline("wrong", {DECLARATION!r}, {source!r}, functions="axpy", no_implicit_headers=False)
except RuntimeError as error:
    print(error)
""")
    line = source[: source.index(wrong)].count("\n") + 1
    assert re.search(rf"cuda_sources:{line}\b.*error.*{named}", printed), printed
    assert "cuda_split" in applied(last_report("wrong"))["cuda.cu"]


def test_the_cuda_example_with_nothing_set(monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST")
    library = run_python(f"""
        import pytest, runpy, torch
        with pytest.warns(UserWarning, match="no GPU is visible"):
            module = runpy.run_path({str(REPOSITORY / "examples/cuda/run.py")!r})["module"]
        assert module.runtime_version() == 13020
        with pytest.raises(RuntimeError, match="contiguous CUDA tensor"):
            module.square(torch.zeros(1))
        print(module.__file__)
    """).splitlines()[-1]
    paths = applied(last_report("square"))
    assert "prelude" in paths["main.cpp"] and "cuda_split" in paths["cuda.cu"]
    assert device_code(library) == {"sm_80", "compute_80"}
