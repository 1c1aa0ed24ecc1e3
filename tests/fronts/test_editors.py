"""Stubs beside mypy, and compilation databases beside clangd."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
from support import need_package, need_program, run_ferrule, wheel_toolkit, write

COMMON = """
enum class Colour { red, green };
struct Hidden {};
struct Point { int x; double norm() const { return x; } static int count() { return 0; } };
MODULE(shapes, m) {
  lib::enum_<Colour>(m, "Colour").value("red", Colour::red).value("green", Colour::green);
  lib::class_<Point>(m, "Point").def(lib::init<int>()).FIELD("x", &Point::x)
      .PROPERTY("norm", &Point::norm).def_static("count", &Point::count)
      .def("moved", [](Point a, int) { return a; }, "Its own words (and more).");
  m.def("add", [](int a, int b) { return a + b; }, lib::arg("a"), lib::arg("b") = 2);
  m.def("paint", [](Colour it) { return it; }, lib::arg("colour") = Colour::red);
  m.def("twice", [](std::string it) { return it + it; });
  m.def("twice", [](std::vector<int> it) { return it; });
  m.def("hidden", [](int) { return std::vector<Hidden>(); });
  m.attr("LIMIT") = 5;
}
"""
OPENINGS = {
    "pybind11": """#include <pybind11/stl.h>
        namespace lib = pybind11;
        #define MODULE PYBIND11_MODULE
        #define FIELD def_readwrite
        #define PROPERTY def_property_readonly""",
    "nanobind": """#include <nanobind/stl/string.h>
        #include <nanobind/stl/vector.h>
        namespace lib = nanobind;
        #define MODULE NB_MODULE
        #define FIELD def_rw
        #define PROPERTY def_prop_ro""",
}
USER = """from typing import assert_type
from shapes import LIMIT, Colour, Point, add, hidden, paint, twice
assert_type(add(1) + add(a=1, b=LIMIT) + Point.count() + Point(1).x, int)
assert_type(paint(Colour.green), Colour)
assert_type(Point(1).moved(2).norm, float)
assert_type(twice("a"), str)
assert_type(twice([1]), list[int])
hidden(1)
add(None)  # type: ignore[arg-type]
Point(1).norm = 2  # type: ignore[misc]
"""


@pytest.mark.parametrize(
    "library", ["pybind11", pytest.param("nanobind", marks=pytest.mark.exhaustive)]
)
def test_mypy_checks_a_program_against_the_stub(library, warm_shared_cache):
    need_package(library), need_package("mypy")
    warm_shared_cache("--dep", library, "--cflags=-O0")
    source = write(Path("shapes.cpp"), OPENINGS[library] + COMMON)
    done = run_ferrule("build", "shapes", source, "-d", library, "--cflags", "-O0", "--stub")
    assert done.returncode == 0, done.stderr
    stub = Path("shapes.pyi").read_text()
    command = sys.executable, "-m", "mypy", "--strict", "shapes.pyi", write(Path("user.py"), USER)
    checked = subprocess.run(command, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + stub
    assert ferrule.stub(ferrule.load("shapes", source, deps=library, cflags="-O0")) == stub


KERNEL = """#include <cuda_fp16.h>
#include <cuda/std/array>
#include "factor.h"
static_assert(__cplusplus > 201703 && FIRST + SECOND == 3);
__global__ void scale(__half *x) { x[threadIdx.x] = __shfl_down_sync(~0u, FACTOR, 1); }
void launch(__half *x) { scale<<<1, 32>>>(x); }
"""


def errors_from_clangd(file):
    command = need_program("clangd-19", "clangd"), f"--check={file}", "--check-lines=1"
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "Compile command from CDB" in printed
    return [it for it in printed.splitlines() if it.startswith("E[")]


def test_clangd_reads_cuda_and_cpp_with_the_database():
    wheel_toolkit()
    write(Path("my headers/factor.h"), "#define FACTOR 2.f")
    host = write(Path("host.cpp"), '#include <Python.h>\n#include "factor.h"\nfloat f = FACTOR;')
    sources = [write(Path("scale.cu"), KERNEL), host]
    flags = "-DFIRST=1 --define-macro SECOND=2 -std c++20 --use_fast_math -Xptxas -O3 -lineinfo"
    options = {"cuda_flags": flags, "include_dirs": "my headers", "cuda_archs": "8.0;9.0"}
    database = ferrule.compile_commands("tiny", sources, **options)
    write(Path("compile_commands.json"), database)
    assert [Path(it["file"]).name for it in json.loads(database)] == ["scale.cu", "host.cpp"]
    assert errors_from_clangd("scale.cu") == errors_from_clangd("host.cpp") == []
    write(Path("scale.cu"), "__global__ void k(int *x) { *x = threadIdx.w; }")
    (error,) = errors_from_clangd("scale.cu")
    assert "no member named 'w'" in error
